// Sets the first values of parameters, as torch.nn.init does.
#pragma once

#include <algorithm>
#include <cmath>
#include <string_view>

#include "tinytensor/autograd/variable.hpp"
#include "tinytensor/state/loading.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor {
namespace detail {

/// Makes each element of a new row-major tensor `scale * element + shift`.
template <class T>
Tensor<T> rescaled(Tensor<T> fresh, double scale, double shift) {
  T* values = fresh.mutable_data();
  for (Index i = 0, count = fresh.numel(); i < count; ++i) {
    values[i] = static_cast<T>(scale * values[i] + shift);
  }
  return fresh;
}

/// PyTorch's default for most layers: uniform within 1 / sqrt(fan_in).
template <class T>
Tensor<T> default_weights(const Shape& shape, Index fan_in) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return rescaled(rand<T>(shape), 2 * bound, -bound);
}

template <class T>
void initialise(const Variable<T>& parameter, const Tensor<T>& values) {
  overwrite(raw(parameter.value()), raw(values.to(parameter.device())));
}

/// The inputs of one output (`dim` 1) or the outputs of one input (`dim` 0).
inline double fan(std::string_view op, const Shape& weight, int dim) {
  check(weight.rank() >= 2, op, ": shape ", weight, " needs at least two dimensions");
  return static_cast<double>(
      std::max<Index>(1, weight[dim] * part(weight, 2, weight.rank()).numel()));
}

}  // namespace detail

namespace nn::init {

/// Sets every element to `value`.
template <Floating T>
void constant_(const Variable<T>& parameter, double value) {
  detail::initialise(parameter, full<T>(parameter.shape(), value));
}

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
void uniform_(const Variable<T>& parameter, double low = 0, double high = 1) {
  detail::check(low <= high, "uniform_: low ", low, " is above high ", high);
  detail::initialise(parameter, detail::rescaled(rand<T>(parameter.shape()), high - low, low));
}

/// Draws from a normal distribution.
template <Floating T>
void normal_(const Variable<T>& parameter, double mean = 0, double deviation = 1) {
  detail::check(deviation >= 0, "normal_: the deviation ", deviation, " is negative");
  detail::initialise(parameter, detail::rescaled(randn<T>(parameter.shape()), deviation, mean));
}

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
