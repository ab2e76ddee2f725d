// Normalisation layers.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "tinytensor/nn/module.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor::nn {

/// The options of `BatchNorm1d`, `BatchNorm2d` and `BatchNorm3d`.
struct BatchNormOptions {
  /// Added to the variance before its square root is taken.
  double eps = 1e-5;
  /// With `std::nullopt`, the running statistics are the plain mean over all batches.
  std::optional<double> momentum = 0.1;
  /// Whether to learn a scale and a shift for each channel.
  bool affine = true;
  /// If false, no statistics are kept, and evaluation uses the batch's too.
  bool track_running_stats = true;
};

/// What the normalisation layers have in common.
template <Floating T>
class NormBase : public Module<T> {
 public:
  /// The scale and the shift. Each is undefined if the layer has none.
  Variable<T> weight, bias;

 protected:
  /// Registers the parameters. There is no bias without a weight.
  NormBase(const Shape& shape, bool has_weight, bool has_bias);
};

/// What the batch norms have in common.
template <Floating T>
class BatchNormBase : public NormBase<T> {
 public:
  /// In training it also updates the running statistics, even under a `NoGradGuard`.
  Variable<T> operator()(const Variable<T>& x) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// Undefined unless `track_running_stats`.
  Variable<T> running_mean, running_var;
  /// The number of calls in training. Undefined unless `track_running_stats`.
  Variable<std::int64_t> num_batches_tracked;

 protected:
  /// `dimensions` counts those after the batch and the channels.
  BatchNormBase(int dimensions, std::int64_t num_features, const BatchNormOptions& options);

 private:
  [[nodiscard]] Variable<T> forward(const Variable<T>& x) const;

  int dimensions_;
  BatchNormOptions options_;
};

/// Normalises each channel of [batch, channels] or [batch, channels, length]: by the batch's
/// statistics in training, and by their running means in evaluation.
template <Floating T = float>
class BatchNorm1d : public BatchNormBase<T> {
 public:
  /// `num_features` is the number of channels. The running mean starts at 0, and the variance at 1.
  explicit BatchNorm1d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNormBase<T>(1, num_features, options) {}
};

/// As BatchNorm1d, for [batch, channels, height, width].
template <Floating T = float>
class BatchNorm2d : public BatchNormBase<T> {
 public:
  /// `num_features` is the number of channels. The running mean starts at 0, and the variance at 1.
  explicit BatchNorm2d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNormBase<T>(2, num_features, options) {}
};

/// As BatchNorm1d, for [batch, channels, depth, height, width].
template <Floating T = float>
class BatchNorm3d : public BatchNormBase<T> {
 public:
  /// `num_features` is the number of channels. The running mean starts at 0, and the variance at 1.
  explicit BatchNorm3d(std::int64_t num_features, const BatchNormOptions& options = {})
      : BatchNormBase<T>(3, num_features, options) {}
};

/// The options of `LayerNorm`.
struct LayerNormOptions {
  /// Added to the variance before its square root is taken.
  double eps = 1e-5;
  /// Whether to learn a scale and a shift for each element of `normalized_shape`.
  bool elementwise_affine = true;
  /// If false, only the scale is learnt.
  bool bias = true;
};

/// Normalises over the last dimensions, whose sizes are `normalized_shape`.
template <Floating T = float>
class LayerNorm : public NormBase<T> {
 public:
  /// One number stands for the last dimension's size. The scale starts at 1, and the shift at 0.
  explicit LayerNorm(const Dims& normalized_shape, const LayerNormOptions& options = {});
  // Without this, `LayerNorm({4})` could also mean a copy of `LayerNorm(4)`.
  explicit LayerNorm(std::initializer_list<std::int64_t> normalized_shape,
                     const LayerNormOptions& options = {})
      : LayerNorm(Dims(normalized_shape), options) {}

  /// Applies `layer_norm`, the same in training and in evaluation.
  Variable<T> operator()(const Variable<T>& x) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  Shape shape_;
  double eps_;
};

/// The options of `GroupNorm`.
struct GroupNormOptions {
  /// Added to the variance before its square root is taken.
  double eps = 1e-5;
  /// Whether to learn a scale and a shift for each channel.
  bool affine = true;
};

/// Normalises each sample over groups of its channels.
template <Floating T = float>
class GroupNorm : public NormBase<T> {
 public:
  /// `num_groups` must divide `num_channels`. The scale starts at 1, and the shift at 0.
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
            const GroupNormOptions& options = {});

  /// Applies `group_norm` to [batch, channels, ...], the same in training and in evaluation.
  Variable<T> operator()(const Variable<T>& x) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  std::int64_t groups_;
  double eps_;
};

/// The options of `RMSNorm`.
struct RMSNormOptions {
  /// By default, the machine epsilon of the element type.
  std::optional<double> eps = {};
  /// Whether to learn a scale for each element of `normalized_shape`. There is never a shift.
  bool elementwise_affine = true;
};

/// Divides by the root mean square over the last dimensions.
template <Floating T = float>
class RMSNorm : public NormBase<T> {
 public:
  /// One number stands for the last dimension's size. The scale starts at 1.
  explicit RMSNorm(const Dims& normalized_shape, const RMSNormOptions& options = {});
  // Without this, `RMSNorm({4})` could also mean a copy of `RMSNorm(4)`.
  explicit RMSNorm(std::initializer_list<std::int64_t> normalized_shape,
                   const RMSNormOptions& options = {})
      : RMSNorm(Dims(normalized_shape), options) {}

  /// Applies `rms_norm`. The shape of `x` must end in `normalized_shape`.
  Variable<T> operator()(const Variable<T>& x) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  Shape shape_;
  std::optional<double> eps_;
};

}  // namespace tinytensor::nn

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/normalization.ipp"
#endif
