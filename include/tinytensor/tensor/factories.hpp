// Functions that make tensors of constants and ranges.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "tinytensor/tensor/tensor.hpp"

namespace tinytensor {
namespace detail {

/// Sets every element of a dense tensor, and returns the tensor.
template <class T>
TINYTENSOR_NOINLINE Tensor<T> fill(Tensor<T> dense, std::type_identity_t<T> value);

/// How many numbers `arange` gives over a distance, or -1 if the step never gets there.
Index range_length(double distance, double step);

/// Number `i` of the `steps` that `linspace` gives.
double evenly_between(double start, double end, Index i, Index steps);

}  // namespace detail

/// A row-major tensor whose elements are not initialised.
template <Element T = float>
Tensor<T> empty(const Shape& shape, Device device = {}) {
  return detail::Access::wrap<Tensor<T>>(shape, device);
}

/// A tensor with `value` everywhere. An integer tensor refuses a value that it cannot hold.
template <Element T = float>
Tensor<T> full(const Shape& shape, Scalar auto value, Device device = {}) {
  return detail::fill(empty<T>(shape, device), detail::as_element<T>("full", value));
}

/// A tensor of zeros.
template <Element T = float>
Tensor<T> zeros(const Shape& shape, Device device = {}) {
  return full<T>(shape, 0, device);
}

/// A tensor of ones.
template <Element T = float>
Tensor<T> ones(const Shape& shape, Device device = {}) {
  return full<T>(shape, 1, device);
}

/// An uninitialised tensor with the shape, device and memory order of `other`.
template <Element T>
Tensor<T> empty_like(const Tensor<T>& other) {
  detail::check(other.defined(), "empty_like: the tensor is undefined");
  const Tensor<T> fresh = detail::empty_strided<T>(
      other.shape(), detail::dense_strides_like(other.shape(), other.strides()), other.device());
  return detail::typed<T>(detail::with_order_of(detail::raw(other), detail::raw(fresh)));
}

/// A tensor of `value`, with the shape and device of `other`.
template <Element T>
Tensor<T> full_like(const Tensor<T>& other, Scalar auto value) {
  return detail::fill(empty_like(other), detail::as_element<T>("full_like", value));
}

/// Zeros, with the shape and device of `other`.
template <Element T>
Tensor<T> zeros_like(const Tensor<T>& other) {
  return full_like(other, 0);
}

/// Ones, with the shape and device of `other`.
template <Element T>
Tensor<T> ones_like(const Tensor<T>& other) {
  return full_like(other, 1);
}

/// An uninitialised tensor, with the element type and device of `other`.
template <Operand X>
Tensor<ElementOf<X>> new_empty(const X& other, const Shape& shape) {
  return empty<ElementOf<X>>(shape, other.device());
}

/// A tensor of `value`, with the element type and device of `other`.
template <Operand X>
Tensor<ElementOf<X>> new_full(const X& other, const Shape& shape, Scalar auto value) {
  return full<ElementOf<X>>(shape, value, other.device());
}

/// Zeros, with the element type and device of `other`.
template <Operand X>
Tensor<ElementOf<X>> new_zeros(const X& other, const Shape& shape) {
  return new_full(other, shape, 0);
}

/// Ones, with the element type and device of `other`.
template <Operand X>
Tensor<ElementOf<X>> new_ones(const X& other, const Shape& shape) {
  return new_full(other, shape, 1);
}

/// A matrix with ones on its diagonal, and zeros elsewhere.
template <Element T = float>
Tensor<T> eye(Integer rows, Integer columns, Device device = {}) {
  detail::check(rows >= 0 && columns >= 0, "eye: the size ", rows, " by ", columns, " is negative");
  const Tensor<T> out = zeros<T>({rows, columns});
  T* values = out.mutable_data();
  for (std::int64_t i = 0; i < rows && i < columns; ++i) values[i * columns + i] = 1;
  return out.to(device);
}

/// The identity matrix.
template <Element T = float>
Tensor<T> eye(Integer size, Device device = {}) {
  return eye<T>(size, size, device);
}

/// `start`, `start + step`, ... up to but not including `end`. As in PyTorch, the result is int64
/// if all three are integers and float otherwise, unless a type is given.
template <class T = void, Scalar Start, Scalar End, Scalar Step = int>
auto arange(Start start, End end, Step step = 1) {
  constexpr bool whole = std::integral<Start> && std::integral<End> && std::integral<Step>;
  using Wide = std::conditional_t<whole, std::int64_t, double>;
  using Out = std::conditional_t<std::is_void_v<T>, std::conditional_t<whole, Wide, float>, T>;
  const auto first = static_cast<Wide>(start);
  const auto stride = static_cast<Wide>(step);
  const auto distance = static_cast<long double>(end) - static_cast<long double>(first);
  const std::int64_t count =
      detail::range_length(static_cast<double>(distance), static_cast<double>(stride));
  const bool wrong_way =
      stride > 0 ? static_cast<Wide>(end) < first : static_cast<Wide>(end) > first;
  detail::check(count >= 0 && !wrong_way, "arange: cannot go from ", start, " to ", end,
                " in steps of ", step);
  Tensor<Out> out = empty<Out>({count});
  Out* values = out.mutable_data();
  for (std::int64_t i = 0; i < count; ++i) {
    values[i] = detail::as_element<Out>("arange", first + static_cast<Wide>(i) * stride);
  }
  return out;
}

/// 0, 1, 2 and so on, stopping before `end`.
template <class T = void>
auto arange(Scalar auto end) {
  return arange<T>(0, end);
}

/// `steps` evenly spaced numbers from `start` to `end`, both included.
template <Floating T = float>
Tensor<T> linspace(double start, double end, Integer steps, Device device = {}) {
  detail::check(steps >= 0, "linspace: steps ", steps, " is negative");
  const Tensor<T> out = empty<T>({steps});
  T* values = out.mutable_data();
  for (std::int64_t i = 0; i < steps; ++i) {
    values[i] = static_cast<T>(detail::evenly_between(start, end, i, steps));
  }
  return out.to(device);
}

/// `base` to the power of each number of `linspace(start, end, steps)`.
template <Floating T = float>
Tensor<T> logspace(double start, double end, Integer steps, double base = 10, Device device = {}) {
  detail::check(steps >= 0, "logspace: steps ", steps, " is negative");
  const Tensor<T> out = empty<T>({steps});
  T* values = out.mutable_data();
  for (std::int64_t i = 0; i < steps; ++i) {
    values[i] = static_cast<T>(std::pow(base, detail::evenly_between(start, end, i, steps)));
  }
  return out.to(device);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/tensor/factories.ipp"
#endif
