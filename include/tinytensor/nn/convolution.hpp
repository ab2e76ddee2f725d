// Convolution layers.
#pragma once

#include <cstdint>
#include <string_view>

#include "tinytensor/nn/init.hpp"
#include "tinytensor/nn/module.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor {
namespace detail {

/// The parameters of any convolution.
template <Floating T>
class ConvolutionLayer : public nn::Module<T> {
 public:
  /// `bias` is undefined if the layer has none.
  Variable<T> weight, bias;

 protected:
  template <class Options>
  TINYTENSOR_NOINLINE ConvolutionLayer(std::string_view name, Index in, Index out,
                                       const Shape& kernel, const Options& options,
                                       bool transposed = false) {
    const Index groups = options.groups;
    check(groups > 0 && in % groups == 0 && out % groups == 0, name, ": ", groups,
          " groups do not divide ", in, " input and ", out, " output channels");
    const Shape shape =
        joined(transposed ? Shape{in, out / groups} : Shape{out, in / groups}, kernel);
    check_shape(name, shape);
    const Index fan_in = shape[1] * kernel.numel();
    weight = this->register_parameter("weight", default_weights<T>(shape, fan_in));
    bias = this->register_parameter("bias",
                                    options.bias ? default_weights<T>({out}, fan_in) : Tensor<T>());
    this->set_description(text(in, ", ", out, ", kernel_size=", kernel, ", stride=", options.stride,
                               ", padding=", options.padding, no_bias(bias)));
  }
};

}  // namespace detail

namespace nn {

/// The options of `Conv1d`.
struct Conv1dOptions {
  /// The other fields are given by name.
  detail::ByName by_name{};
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
class Conv1d : public detail::ConvolutionLayer<T> {
 public:
  /// The weight is [out_channels, in_channels / groups, kernel_size], and starts as in PyTorch.
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
         const Conv1dOptions& options = {})
      : detail::ConvolutionLayer<T>("Conv1d", in_channels, out_channels, {kernel_size}, options),
        options_(options) {}

  /// Applies `conv1d` with the layer's parameters and options.
  Variable<T> operator()(const Variable<T>& x) const {
    return conv1d(x, this->weight, this->bias,
                  {.stride = options_.stride,
                   .padding = options_.padding,
                   .dilation = options_.dilation,
                   .groups = options_.groups});
  }

 private:
  Conv1dOptions options_;
};

/// The options of `Conv2d`.
struct Conv2dOptions {
  /// The other fields are given by name.
  detail::ByName by_name{};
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
class Conv2d : public detail::ConvolutionLayer<T> {
 public:
  /// The weight is [out_channels, in_channels / groups, height, width], and starts as in PyTorch.
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, Pair kernel_size,
         const Conv2dOptions& options = {})
      : detail::ConvolutionLayer<T>("Conv2d", in_channels, out_channels,
                                    {kernel_size.height, kernel_size.width}, options),
        options_(options) {}

  /// Applies `conv2d` with the layer's parameters and options.
  Variable<T> operator()(const Variable<T>& x) const {
    return conv2d(x, this->weight, this->bias,
                  {.stride = options_.stride,
                   .padding = options_.padding,
                   .dilation = options_.dilation,
                   .groups = options_.groups});
  }

 private:
  Conv2dOptions options_;
};

/// The options of `ConvTranspose2d`.
struct ConvTranspose2dOptions {
  /// The other fields are given by name.
  detail::ByName by_name{};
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
class ConvTranspose2d : public detail::ConvolutionLayer<T> {
 public:
  /// The weight is [in_channels, out_channels / groups, height, width], and starts as in PyTorch.
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, Pair kernel_size,
                  const ConvTranspose2dOptions& options = {})
      : detail::ConvolutionLayer<T>("ConvTranspose2d", in_channels, out_channels,
                                    {kernel_size.height, kernel_size.width}, options, true),
        options_(options) {}

  /// Applies `conv_transpose2d` with the layer's parameters and options.
  Variable<T> operator()(const Variable<T>& x) const {
    return conv_transpose2d(x, this->weight, this->bias,
                            {.stride = options_.stride,
                             .padding = options_.padding,
                             .output_padding = options_.output_padding,
                             .groups = options_.groups,
                             .dilation = options_.dilation});
  }

 private:
  ConvTranspose2dOptions options_;
};

}  // namespace nn
}  // namespace tinytensor
