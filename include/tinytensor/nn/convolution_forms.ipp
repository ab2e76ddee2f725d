// Defines what convolution_forms.hpp declares.
#pragma once

#include "tinytensor/nn/convolution_forms.hpp"

namespace tinytensor::nn {

template <Floating T>
Conv3d<T>::Conv3d(std::int64_t in_channels, std::int64_t out_channels, Triple kernel_size,
                  const Conv3dOptions& options)
    : ConvBase<T>("Conv3d", in_channels, out_channels, kernel_size.sizes(), options),
      options_(options) {}

template <Floating T>
Variable<T> Conv3d<T>::operator()(const Variable<T>& x) const {
  return this->with_hooks(x, [this](const Variable<T>& in) {
    return conv3d(in, this->weight, this->bias,
                  {.stride = options_.stride,
                   .padding = options_.padding,
                   .dilation = options_.dilation,
                   .groups = options_.groups});
  });
}

template <Floating T>
ConvTranspose1d<T>::ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels,
                                    std::int64_t kernel_size, const ConvTranspose1dOptions& options)
    : ConvBase<T>("ConvTranspose1d", in_channels, out_channels, {kernel_size}, options, true),
      options_(options) {}

template <Floating T>
Variable<T> ConvTranspose1d<T>::operator()(const Variable<T>& x) const {
  return this->with_hooks(x, [this](const Variable<T>& in) {
    return conv_transpose1d(in, this->weight, this->bias,
                            {.stride = options_.stride,
                             .padding = options_.padding,
                             .output_padding = options_.output_padding,
                             .groups = options_.groups,
                             .dilation = options_.dilation});
  });
}

template <Floating T>
ConvTranspose3d<T>::ConvTranspose3d(std::int64_t in_channels, std::int64_t out_channels,
                                    Triple kernel_size, const ConvTranspose3dOptions& options)
    : ConvBase<T>("ConvTranspose3d", in_channels, out_channels, kernel_size.sizes(), options, true),
      options_(options) {}

template <Floating T>
Variable<T> ConvTranspose3d<T>::operator()(const Variable<T>& x) const {
  return this->with_hooks(x, [this](const Variable<T>& in) {
    return conv_transpose3d(in, this->weight, this->bias,
                            {.stride = options_.stride,
                             .padding = options_.padding,
                             .output_padding = options_.output_padding,
                             .groups = options_.groups,
                             .dilation = options_.dilation});
  });
}

}  // namespace tinytensor::nn
