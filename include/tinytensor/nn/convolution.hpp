// Convolution layers.
#pragma once

#include <cstdint>
#include <string_view>

#include "tinytensor/nn/module.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor::nn {

/// What the convolution layers have in common.
template <Floating T>
class ConvBase : public Module<T> {
 public:
  /// The kernel's size along each dimension after the channels.
  [[nodiscard]] Shape kernel_size() const { return detail::part(weight.shape(), 2, weight.dim()); }

  /// `bias` is undefined if the layer has none.
  Variable<T> weight, bias;

 protected:
  /// Registers the parameters. `name` is the class's, for errors. `Options` is one of those below.
  template <class Options>
  ConvBase(std::string_view name, std::int64_t in_channels, std::int64_t out_channels,
           const Shape& kernel, const Options& options, bool transposed = false);
};

/// The options of `Conv1d`.
struct Conv1dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// How far the window moves from one result to the next.
  std::int64_t stride = 1;
  /// A number, "valid" or "same".
  Padding padding = 0;
  /// The distance between the elements that the kernel reads; 1 leaves no gaps.
  std::int64_t dilation = 1;
  /// Cuts the input and output channels into this many groups, which do not mix.
  std::int64_t groups = 1;
  /// Whether to add a learnt bias to each output channel.
  bool bias = true;
};

/// A convolution over [batch, channels, length].
template <Floating T = float>
class Conv1d : public ConvBase<T> {
 public:
  /// The weight is [out_channels, in_channels / groups, kernel_size], and starts as in PyTorch.
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
         const Conv1dOptions& options = {});

  /// Applies `conv1d` with the layer's parameters and options.
  Variable<T> operator()(const Variable<T>& x) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// The stride, the padding and the rest, as they were given.
  [[nodiscard]] const Conv1dOptions& options() const { return options_; }

 private:
  Conv1dOptions options_;
};

/// The options of `Conv2d`.
struct Conv2dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// How far the window moves from one result to the next.
  Pair stride = 1;
  /// Sizes, "valid" or "same".
  Padding padding = 0;
  /// The distance between the elements that the kernel reads; 1 leaves no gaps.
  Pair dilation = 1;
  /// Cuts the input and output channels into this many groups, which do not mix.
  std::int64_t groups = 1;
  /// Whether to add a learnt bias to each output channel.
  bool bias = true;
};

/// A convolution over [batch, channels, height, width].
template <Floating T = float>
class Conv2d : public ConvBase<T> {
 public:
  /// The weight is [out_channels, in_channels / groups, height, width], and starts as in PyTorch.
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, Pair kernel_size,
         const Conv2dOptions& options = {});

  /// Applies `conv2d` with the layer's parameters and options.
  Variable<T> operator()(const Variable<T>& x) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// The stride, the padding and the rest, as they were given.
  [[nodiscard]] const Conv2dOptions& options() const { return options_; }

 private:
  Conv2dOptions options_;
};

/// The options of `ConvTranspose2d`.
struct ConvTranspose2dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// How far apart neighbouring input elements land in the result.
  Pair stride = 1;
  /// Rows and columns taken off each side of the result.
  Pair padding = 0;
  /// Adds rows at the bottom and columns at the right of the result.
  Pair output_padding = 0;
  /// Cuts the input and output channels into this many groups, which do not mix.
  std::int64_t groups = 1;
  /// Whether to add a learnt bias to each output channel.
  bool bias = true;
  /// The distance between the elements that the kernel writes; 1 leaves no gaps.
  Pair dilation = 1;
};

/// The transpose of Conv2d, which enlarges an image by its stride.
template <Floating T = float>
class ConvTranspose2d : public ConvBase<T> {
 public:
  /// The weight is [in_channels, out_channels / groups, height, width], and starts as in PyTorch.
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, Pair kernel_size,
                  const ConvTranspose2dOptions& options = {});

  /// Applies `conv_transpose2d` with the layer's parameters and options.
  Variable<T> operator()(const Variable<T>& x) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// The stride, the padding and the rest, as they were given.
  [[nodiscard]] const ConvTranspose2dOptions& options() const { return options_; }

 private:
  ConvTranspose2dOptions options_;
};

}  // namespace tinytensor::nn

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/convolution.ipp"
#endif
