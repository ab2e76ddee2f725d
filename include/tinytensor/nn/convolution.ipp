// Defines what convolution.hpp declares.
#pragma once

#include "tinytensor/nn/convolution.hpp"
#include "tinytensor/nn/init.hpp"

namespace tinytensor::nn {

template <Floating T>
template <class Options>
ConvBase<T>::ConvBase(std::string_view name, std::int64_t in_channels, std::int64_t out_channels,
                      const Shape& kernel, const Options& options, bool transposed) {
  const std::int64_t groups = options.groups;
  detail::check(groups > 0 && in_channels % groups == 0 && out_channels % groups == 0, name, ": ",
                groups, " groups do not divide ", in_channels, " input and ", out_channels,
                " output channels");
  const Shape channels = transposed ? Shape{in_channels, out_channels / groups}
                                    : Shape{out_channels, in_channels / groups};
  const Shape shape = detail::joined(channels, kernel);
  detail::check_shape(name, shape);
  const std::int64_t fan_in = shape[1] * kernel.numel();
  weight = this->register_parameter("weight", detail::default_weights<T>(shape, fan_in));
  bias = this->register_parameter(
      "bias", options.bias ? detail::default_weights<T>({out_channels}, fan_in) : Tensor<T>());
  this->set_description(detail::text(in_channels, ", ", out_channels, ", kernel_size=", kernel,
                                     ", stride=", options.stride, ", padding=", options.padding,
                                     detail::no_bias(bias)));
}

template <Floating T>
Conv1d<T>::Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
                  const Conv1dOptions& options)
    : ConvBase<T>("Conv1d", in_channels, out_channels, {kernel_size}, options), options_(options) {}

template <Floating T>
Variable<T> Conv1d<T>::operator()(const Variable<T>& x) const {
  return this->with_hooks(x, [this](const Variable<T>& in) {
    return conv1d(in, this->weight, this->bias,
                  {.stride = options_.stride,
                   .padding = options_.padding,
                   .dilation = options_.dilation,
                   .groups = options_.groups});
  });
}

template <Floating T>
Conv2d<T>::Conv2d(std::int64_t in_channels, std::int64_t out_channels, Pair kernel_size,
                  const Conv2dOptions& options)
    : ConvBase<T>("Conv2d", in_channels, out_channels, {kernel_size.height, kernel_size.width},
                  options),
      options_(options) {}

template <Floating T>
Variable<T> Conv2d<T>::operator()(const Variable<T>& x) const {
  return this->with_hooks(x, [this](const Variable<T>& in) {
    return conv2d(in, this->weight, this->bias,
                  {.stride = options_.stride,
                   .padding = options_.padding,
                   .dilation = options_.dilation,
                   .groups = options_.groups});
  });
}

template <Floating T>
ConvTranspose2d<T>::ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels,
                                    Pair kernel_size, const ConvTranspose2dOptions& options)
    : ConvBase<T>("ConvTranspose2d", in_channels, out_channels,
                  {kernel_size.height, kernel_size.width}, options, true),
      options_(options) {}

template <Floating T>
Variable<T> ConvTranspose2d<T>::operator()(const Variable<T>& x) const {
  return this->with_hooks(x, [this](const Variable<T>& in) {
    return conv_transpose2d(in, this->weight, this->bias,
                            {.stride = options_.stride,
                             .padding = options_.padding,
                             .output_padding = options_.output_padding,
                             .groups = options_.groups,
                             .dilation = options_.dilation});
  });
}

}  // namespace tinytensor::nn
