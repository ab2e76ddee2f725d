// Element-wise mathematical functions.
#pragma once

#include <optional>

#include "tinytensor/formulas/math.hpp"
#include "tinytensor/ops/formula.hpp"

namespace tinytensor {
namespace detail {

/// One side of `clamp`: nothing, or a number that can stand beside `T` without being truncated.
template <class T>
struct ClampBound {
  std::optional<T> number;

  ClampBound() = default;
  ClampBound(std::nullopt_t /*open*/) {}
  template <NumberFor<Tensor<T>> Number>
  ClampBound(Number given) : number(as_element<T>("clamp", given)) {}
  template <NumberFor<Tensor<T>> Number>
  ClampBound(std::optional<Number> given) {
    if (given) number = as_element<T>("clamp", *given);
  }
};

}  // namespace detail

/// e to the power of each element.
template <FloatingOperand X>
X exp(const X& input) {
  return detail::unary(detail::Exp{}, input);
}

/// The natural logarithm.
template <FloatingOperand X>
X log(const X& input) {
  return detail::unary(detail::Log{}, input);
}

/// `log(1 + input)`, accurate near zero.
template <FloatingOperand X>
X log1p(const X& input) {
  return detail::unary(detail::Log1p{}, input);
}

/// The square root.
template <FloatingOperand X>
X sqrt(const X& input) {
  return detail::unary(detail::Sqrt{}, input);
}

/// One over the square root.
template <FloatingOperand X>
X rsqrt(const X& input) {
  return detail::unary(detail::Rsqrt{}, input);
}

/// The absolute value, whose gradient at zero is zero.
template <NumericOperand X>
X abs(const X& input) {
  return detail::unary(detail::Abs{}, input);
}

/// The sine.
template <FloatingOperand X>
X sin(const X& input) {
  return detail::unary(detail::Sin{}, input);
}

/// The cosine.
template <FloatingOperand X>
X cos(const X& input) {
  return detail::unary(detail::Cos{}, input);
}

/// The error function.
template <FloatingOperand X>
X erf(const X& input) {
  return detail::unary(detail::Erf{}, input);
}

/// Holds each element between two numbers; `{}` leaves a side open. Integers take whole numbers
/// only: `cast` them to float for any other bound.
template <NumericOperand X>
X clamp(const X& input, detail::ClampBound<detail::ElementOf<X>> min,
        detail::ClampBound<detail::ElementOf<X>> max = {}) {
  detail::check(min.number || max.number, "clamp: at least one of min and max must be given");
  return detail::unary(detail::Clamp<detail::ElementOf<X>>{min.number, max.number}, input);
}

}  // namespace tinytensor
