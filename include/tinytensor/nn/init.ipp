// Defines what init.hpp declares.
#pragma once

#include "tinytensor/nn/init.hpp"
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

template <class T>
Tensor<T> default_weights(const Shape& shape, Index fan_in) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return rescaled(rand<T>(shape), 2 * bound, -bound);
}

template <class T>
void initialise(const Variable<T>& parameter, const Tensor<T>& values) {
  overwrite(raw(parameter.value()), raw(values.to(parameter.device())));
}

TINYTENSOR_DEFINE_COLD double fan(std::string_view op, const Shape& weight, int dim) {
  check(weight.rank() >= 2, op, ": shape ", weight, " needs at least two dimensions");
  const Index count = weight[dim] * part(weight, 2, weight.rank()).numel();
  return count > 0 ? static_cast<double>(count) : 1;
}

}  // namespace detail

namespace nn::init {

template <Floating T>
void constant_(const Variable<T>& parameter, double value) {
  detail::initialise(parameter, full<T>(parameter.shape(), value));
}

template <Floating T>
void uniform_(const Variable<T>& parameter, double low, double high) {
  detail::check(low <= high, "uniform_: low ", low, " is above high ", high);
  detail::initialise(parameter, detail::rescaled(rand<T>(parameter.shape()), high - low, low));
}

template <Floating T>
void normal_(const Variable<T>& parameter, double mean, double deviation) {
  detail::check(deviation >= 0, "normal_: the deviation ", deviation, " is negative");
  detail::initialise(parameter, detail::rescaled(randn<T>(parameter.shape()), deviation, mean));
}

}  // namespace nn::init
}  // namespace tinytensor
