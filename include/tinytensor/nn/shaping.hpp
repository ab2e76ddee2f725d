// Layers that only change the size or shape of their input: pooling, padding and Flatten.
#pragma once

#include <concepts>
#include <cstdint>

#include "tinytensor/nn/module.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor::nn {

/// Merges dimensions; by default, all but the batch.
template <Floating T = float>
class Flatten : public Module<T> {
 public:
  /// Both ends are included, and a negative one counts from the last dimension.
  explicit Flatten(Integer start_dim = 1, Integer end_dim = -1)
      : start_(start_dim), end_(end_dim) {}
  /// Keeps the elements in row-major order.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return flatten(in, start_, end_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  std::int64_t start_;
  std::int64_t end_;
};

/// Applies `unflatten`.
template <Floating T = float>
class Unflatten : public Module<T> {
 public:
  /// Dimension `dim` becomes several of these sizes, of which one may be -1.
  Unflatten(Integer dim, const Shape& sizes) : dim_(dim), sizes_(sizes) {}
  /// Keeps the elements in row-major order.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x,
                            [this](const Variable<T>& in) { return unflatten(in, dim_, sizes_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  std::int64_t dim_;
  Shape sizes_;
};

/// Applies `max_pool2d`.
template <Floating T = float>
class MaxPool2d : public Module<T> {
 public:
  /// The options must give `kernel_size`.
  explicit MaxPool2d(const MaxPool2dOptions& options) : options_(options) {
    this->set_description(to_string(options.kernel_size));
  }
  /// Square windows that lie side by side, without padding.
  explicit MaxPool2d(std::integral auto kernel_size)
      : MaxPool2d(MaxPool2dOptions{.kernel_size = kernel_size}) {}
  /// The largest element of each window, channel by channel.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return max_pool2d(in, options_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  MaxPool2dOptions options_;
};

/// Applies `avg_pool2d`.
template <Floating T = float>
class AvgPool2d : public Module<T> {
 public:
  /// The options must give `kernel_size`.
  explicit AvgPool2d(const AvgPool2dOptions& options) : options_(options) {
    this->set_description(to_string(options.kernel_size));
  }
  /// Square windows that lie side by side, without padding.
  explicit AvgPool2d(std::integral auto kernel_size)
      : AvgPool2d(AvgPool2dOptions{.kernel_size = kernel_size}) {}
  /// The mean of each window, channel by channel.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return avg_pool2d(in, options_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  AvgPool2dOptions options_;
};

/// Applies `adaptive_avg_pool2d`.
template <Floating T = float>
class AdaptiveAvgPool2d : public Module<T> {
 public:
  /// The result's height and width, whatever the input's. With 1 it averages each whole channel.
  explicit AdaptiveAvgPool2d(Pair output_size) : size_(output_size) {
    this->set_description(to_string(output_size));
  }
  /// The means of windows that are sized to cover the image, channel by channel.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(
        x, [this](const Variable<T>& in) { return adaptive_avg_pool2d(in, size_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  Pair size_;
};

/// What the padding layers have in common.
template <Floating T>
class Pad2dBase : public Module<T> {
 public:
  /// Pads the last two dimensions.
  Variable<T> operator()(const Variable<T>& x) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 protected:
  /// `mode` is that of `pad`, as a literal.
  Pad2dBase(const Dims& padding, const char* mode);

 private:
  Shape amounts_;
  const char* mode_;
};

/// Pads images with zeros: one amount for all sides, or left, right, top and bottom.
template <Floating T = float>
struct ZeroPad2d : Pad2dBase<T> {
  /// `padding` is one amount, or {left, right, top, bottom}.
  explicit ZeroPad2d(const Dims& padding) : Pad2dBase<T>(padding, "constant") {}
};

/// As ZeroPad2d, with the image's mirror image.
template <Floating T = float>
struct ReflectionPad2d : Pad2dBase<T> {
  /// The edge is not repeated, so each amount must be less than the image's size.
  explicit ReflectionPad2d(const Dims& padding) : Pad2dBase<T>(padding, "reflect") {}
};

/// As ZeroPad2d, with copies of the image's edge.
template <Floating T = float>
struct ReplicationPad2d : Pad2dBase<T> {
  /// `padding` is one amount, or {left, right, top, bottom}.
  explicit ReplicationPad2d(const Dims& padding) : Pad2dBase<T>(padding, "replicate") {}
};

}  // namespace tinytensor::nn

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/shaping.ipp"
#endif
