// Layers that normalise within each channel of a sample, or across neighbouring channels.
#pragma once

#include <cstdint>

#include "tinytensor/nn/module.hpp"
#include "tinytensor/nn/normalization.hpp"
#include "tinytensor/ops/channel_norms.hpp"
#include "tinytensor/ops/support/spatial.hpp"

namespace tinytensor::nn {

/// The options of `InstanceNorm1d`, `InstanceNorm2d` and `InstanceNorm3d`.
struct InstanceNormOptions {
  /// Added to the variance before its square root is taken.
  double eps = 1e-5;
  /// The batch's share in the new running statistics.
  double momentum = 0.1;
  /// Whether to learn a scale and a shift for each channel.
  bool affine = false;
  /// Whether to keep running statistics, which evaluation then uses in place of each sample's own.
  bool track_running_stats = false;
};

/// What the instance norms have in common.
template <Floating T>
class InstanceNormBase : public NormBase<T> {
 public:
  /// Applies `instance_norm` to a batch, or to one sample.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) {
      detail::check_spatial(detail::text("InstanceNorm", dimensions_, 'd'), in.shape(),
                            dimensions_);
      return in.dim() == dimensions_ + 2 ? of_batch(in) : squeeze(of_batch(unsqueeze(in, 0)), 0);
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// Undefined unless `track_running_stats`.
  Variable<T> running_mean, running_var;
  /// Undefined unless `track_running_stats`. As in PyTorch, it is saved but stays 0.
  Variable<std::int64_t> num_batches_tracked;

 protected:
  /// `dimensions` counts those after the batch and the channels.
  InstanceNormBase(int dimensions, std::int64_t num_features, const InstanceNormOptions& options)
      : NormBase<T>({num_features}, options.affine, true),
        dimensions_(dimensions),
        options_(options) {
    const bool tracks = options.track_running_stats;
    running_mean =
        this->register_buffer("running_mean", tracks ? zeros<T>({num_features}) : Tensor<T>());
    running_var =
        this->register_buffer("running_var", tracks ? ones<T>({num_features}) : Tensor<T>());
    num_batches_tracked = this->register_buffer(
        "num_batches_tracked", tracks ? zeros<std::int64_t>({}) : Tensor<std::int64_t>());
  }

 private:
  Variable<T> of_batch(const Variable<T>& x) const {
    return instance_norm(x, detail::value_of(running_mean), detail::value_of(running_var),
                         this->weight, this->bias,
                         {.use_input_stats = this->is_training() || !options_.track_running_stats,
                          .momentum = options_.momentum,
                          .eps = options_.eps});
  }

  int dimensions_;
  InstanceNormOptions options_;
};

/// Normalises each channel of each sample of [batch, channels, length].
template <Floating T = float>
struct InstanceNorm1d : InstanceNormBase<T> {
  /// `num_features` is the number of channels.
  explicit InstanceNorm1d(std::int64_t num_features, const InstanceNormOptions& options = {})
      : InstanceNormBase<T>(1, num_features, options) {}
};

/// As InstanceNorm1d, for [batch, channels, height, width].
template <Floating T = float>
struct InstanceNorm2d : InstanceNormBase<T> {
  /// `num_features` is the number of channels.
  explicit InstanceNorm2d(std::int64_t num_features, const InstanceNormOptions& options = {})
      : InstanceNormBase<T>(2, num_features, options) {}
};

/// As InstanceNorm1d, for [batch, channels, depth, height, width].
template <Floating T = float>
struct InstanceNorm3d : InstanceNormBase<T> {
  /// `num_features` is the number of channels.
  explicit InstanceNorm3d(std::int64_t num_features, const InstanceNormOptions& options = {})
      : InstanceNormBase<T>(3, num_features, options) {}
};

/// Applies `local_response_norm`.
template <Floating T = float>
class LocalResponseNorm : public Module<T> {
 public:
  /// `size` is the number of neighbouring channels that count.
  explicit LocalResponseNorm(Integer size, const LocalResponseNormOptions& options = {})
      : size_(size), options_(options) {
    this->set_description(to_string(size));
  }
  /// The same in training and in evaluation.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(
        x, [this](const Variable<T>& in) { return local_response_norm(in, size_, options_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  Integer size_;
  LocalResponseNormOptions options_;
};

}  // namespace tinytensor::nn
