// Sets the first values of parameters, as torch.nn.init does.
#pragma once

#include <cmath>
#include <string_view>

#include "tinytensor/autograd/variable.hpp"

namespace tinytensor {
namespace detail {

/// PyTorch's default for most layers: uniform within 1 / sqrt(fan_in).
template <class T>
Tensor<T> default_weights(const Shape& shape, Index fan_in);

/// The inputs of one output (`dim` 1) or the outputs of one input (`dim` 0).
double fan(std::string_view op, const Shape& weight, int dim);

}  // namespace detail

namespace nn::init {

/// Sets every element to `value`.
template <Floating T>
void constant_(const Variable<T>& parameter, double value);

/// Sets every element to 0.
template <Floating T>
void zeros_(const Variable<T>& parameter) {
  constant_(parameter, 0);
}

/// Sets every element to 1.
template <Floating T>
void ones_(const Variable<T>& parameter) {
  constant_(parameter, 1);
}

/// Draws uniformly between `low` and `high`.
template <Floating T>
void uniform_(const Variable<T>& parameter, double low = 0, double high = 1);

/// Draws from a normal distribution.
template <Floating T>
void normal_(const Variable<T>& parameter, double mean = 0, double deviation = 1);

/// Glorot's rule: uniform, with variance `2 gain^2 / (fan_in + fan_out)`.
template <Floating T>
void xavier_uniform_(const Variable<T>& weight, double gain = 1) {
  const double fans = detail::fan("xavier_uniform_", weight.shape(), 0) +
                      detail::fan("xavier_uniform_", weight.shape(), 1);
  const double bound = gain * std::sqrt(6 / fans);
  uniform_(weight, -bound, bound);
}

/// He's rule before a leaky ReLU of slope `a`: uniform, with variance `2 / ((1 + a^2) fan_in)`.
template <Floating T>
void kaiming_uniform_(const Variable<T>& weight, double a = 0) {
  const double bound =
      std::sqrt(6 / ((1 + a * a) * detail::fan("kaiming_uniform_", weight.shape(), 1)));
  uniform_(weight, -bound, bound);
}

/// As `kaiming_uniform_`, from a normal distribution.
template <Floating T>
void kaiming_normal_(const Variable<T>& weight, double a = 0) {
  normal_(weight, 0,
          std::sqrt(2 / ((1 + a * a) * detail::fan("kaiming_normal_", weight.shape(), 1))));
}

}  // namespace nn::init
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/init.ipp"
#endif
