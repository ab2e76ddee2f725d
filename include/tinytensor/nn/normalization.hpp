// Normalisation layers.
#pragma once

#include <cstdint>
#include <optional>

#include "tinytensor/nn/module.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor {
namespace nn {

/// The options of `BatchNorm1d` and `BatchNorm2d`.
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

}  // namespace nn

namespace detail {

/// The scale and shift of any norm.
template <Floating T>
class NormLayer : public nn::Module<T> {
 public:
  /// Each is undefined if the layer has none.
  Variable<T> weight, bias;

 protected:
  NormLayer(const Shape& shape, bool has_weight, bool has_bias) {
    weight = this->register_parameter("weight", has_weight ? ones<T>(shape) : Tensor<T>());
    bias = this->register_parameter("bias", has_weight && has_bias ? zeros<T>(shape) : Tensor<T>());
    this->set_description(shape.rank() == 1 ? text(shape[0]) : text(shape));
  }
};

template <Floating T, int Dimensions>
class BatchNormLayer : public NormLayer<T> {
 public:
  /// `num_features` is the number of channels. The running mean starts at 0, and the variance at 1.
  explicit BatchNormLayer(std::int64_t num_features, const nn::BatchNormOptions& options = {})
      : NormLayer<T>({num_features}, options.affine, true), options_(options) {
    const bool tracks = options.track_running_stats;
    running_mean =
        this->register_buffer("running_mean", tracks ? zeros<T>({num_features}) : Tensor<T>());
    running_var =
        this->register_buffer("running_var", tracks ? ones<T>({num_features}) : Tensor<T>());
    num_batches_tracked =
        this->register_buffer("num_batches_tracked", tracks ? zeros<Index>({}) : Tensor<Index>());
  }

  /// In training it also updates the running statistics, even under a `NoGradGuard`.
  Variable<T> operator()(const Variable<T>& x) const {
    check(x.dim() == Dimensions + 2 || (Dimensions == 1 && x.dim() == 2), "BatchNorm", Dimensions,
          "d: input ", x.shape(), " must have ", Dimensions == 1 ? "2 or 3" : "4", " dimensions");
    if (!options_.track_running_stats) return normalize(x, {}, {}, true, 0);
    const Tensor<T> mean = running_mean.value();
    const Tensor<T> variance = running_var.value();
    if (!this->is_training()) return normalize(x, mean, variance, false, 0);
    const Tensor<Index> count = num_batches_tracked.value() + 1;
    const double momentum =
        options_.momentum ? *options_.momentum : 1 / static_cast<double>(count.item());
    Variable<T> y = normalize(x, mean, variance, true, momentum);
    overwrite(raw(num_batches_tracked.value()), raw(count));
    return y;
  }

  /// Undefined unless `track_running_stats`.
  Variable<T> running_mean, running_var;
  /// The number of calls in training. Undefined unless `track_running_stats`.
  Variable<std::int64_t> num_batches_tracked;

 private:
  [[nodiscard]] Variable<T> normalize(const Variable<T>& x, const Tensor<T>& mean,
                                      const Tensor<T>& variance, bool training,
                                      double momentum) const {
    return batch_norm(x, mean, variance, this->weight, this->bias,
                      {.training = training, .momentum = momentum, .eps = options_.eps});
  }

  nn::BatchNormOptions options_;
};

}  // namespace detail

namespace nn {

/// Normalises each channel of [batch, channels] or [batch, channels, length]: by the batch's
/// statistics in training, and by their running means in evaluation.
template <Floating T = float>
class BatchNorm1d : public detail::BatchNormLayer<T, 1> {
 public:
  using detail::BatchNormLayer<T, 1>::BatchNormLayer;
};

/// As BatchNorm1d, for [batch, channels, height, width].
template <Floating T = float>
class BatchNorm2d : public detail::BatchNormLayer<T, 2> {
 public:
  using detail::BatchNormLayer<T, 2>::BatchNormLayer;
};

// Inherited constructors deduce nothing, and every other layer may leave out its <float>.
BatchNorm1d(std::int64_t, BatchNormOptions = {})->BatchNorm1d<float>;
BatchNorm2d(std::int64_t, BatchNormOptions = {})->BatchNorm2d<float>;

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
class LayerNorm : public detail::NormLayer<T> {
 public:
  /// One number stands for the last dimension's size. The scale starts at 1, and the shift at 0.
  explicit LayerNorm(const Dims& normalized_shape, const LayerNormOptions& options = {})
      : detail::NormLayer<T>(normalized_shape, options.elementwise_affine, options.bias),
        shape_(normalized_shape),
        eps_(options.eps) {}

  /// Applies `layer_norm`, the same in training and in evaluation.
  Variable<T> operator()(const Variable<T>& x) const {
    return layer_norm(x, shape_, this->weight, this->bias, {.eps = eps_});
  }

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
class GroupNorm : public detail::NormLayer<T> {
 public:
  /// `num_groups` must divide `num_channels`. The scale starts at 1, and the shift at 0.
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
            const GroupNormOptions& options = {})
      : detail::NormLayer<T>({num_channels}, options.affine, true),
        groups_(num_groups),
        eps_(options.eps) {
    detail::check(num_groups > 0 && num_channels % num_groups == 0, "GroupNorm: ", num_groups,
                  " groups do not divide ", num_channels, " channels");
    this->set_description(detail::text(num_groups, ", ", num_channels));
  }

  /// Applies `group_norm` to [batch, channels, ...], the same in training and in evaluation.
  Variable<T> operator()(const Variable<T>& x) const {
    return group_norm(x, groups_, this->weight, this->bias, {.eps = eps_});
  }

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
class RMSNorm : public detail::NormLayer<T> {
 public:
  /// One number stands for the last dimension's size. The scale starts at 1.
  explicit RMSNorm(const Dims& normalized_shape, const RMSNormOptions& options = {})
      : detail::NormLayer<T>(normalized_shape, options.elementwise_affine, false),
        shape_(normalized_shape),
        eps_(options.eps) {}

  /// Applies `rms_norm`. The shape of `x` must end in `normalized_shape`.
  Variable<T> operator()(const Variable<T>& x) const {
    return rms_norm(x, shape_, this->weight, {.eps = eps_});
  }

 private:
  Shape shape_;
  std::optional<double> eps_;
};

}  // namespace nn
}  // namespace tinytensor
