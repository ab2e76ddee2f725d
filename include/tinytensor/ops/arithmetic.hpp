// Arithmetic with broadcasting. Either side of a binary op may be a plain number.
#pragma once

#include "tinytensor/formulas/arithmetic.hpp"
#include "tinytensor/ops/elementwise.hpp"
#include "tinytensor/ops/operands.hpp"

namespace tinytensor {

/// `-input`.
template <NumericOperand X>
X neg(const X& input) {
  return detail::unary(detail::Neg{}, input);
}

/// `a + b`.
template <class A, class B>
requires NumericPair<A, B>
auto add(const A& a, const B& b) { return detail::binary<detail::Add>(a, b); }

/// `a - b`.
template <class A, class B>
requires NumericPair<A, B>
auto sub(const A& a, const B& b) { return detail::binary<detail::Sub>(a, b); }

/// `a * b`, element by element.
template <class A, class B>
requires NumericPair<A, B>
auto mul(const A& a, const B& b) { return detail::binary<detail::Mul>(a, b); }

/// `a / b`. Cast integers first.
template <class A, class B>
requires FloatingPair<A, B>
auto div(const A& a, const B& b) { return detail::binary<detail::Div>(a, b); }

/// `base` to the power of `exponent`.
template <class A, class B>
requires FloatingPair<A, B>
auto pow(const A& base, const B& exponent) {
  if constexpr (Scalar<B>) {
    const auto rounded = static_cast<ElementOf<A>>(exponent);
    return detail::unary(detail::PowNumber{rounded}, base);
  } else {
    return detail::binary<detail::Pow>(base, exponent);
  }
}

/// The larger of each pair, or NaN if either is. For a bound that is a number, use `clamp`.
template <NumericOperand A, OperandLike<A> B>
auto maximum(const A& a, const B& b) {
  return detail::binary<detail::Maximum>(a, b);
}

/// The smaller of each pair, or NaN if either is.
template <NumericOperand A, OperandLike<A> B>
auto minimum(const A& a, const B& b) {
  return detail::binary<detail::Minimum>(a, b);
}

/// `neg(input)`.
template <NumericOperand X>
X operator-(const X& input) {
  return neg(input);
}

/// `add(a, b)`.
template <class A, class B>
requires NumericPair<A, B>
auto operator+(const A& a, const B& b) { return add(a, b); }

/// `sub(a, b)`.
template <class A, class B>
requires NumericPair<A, B>
auto operator-(const A& a, const B& b) { return sub(a, b); }

/// `mul(a, b)`.
template <class A, class B>
requires NumericPair<A, B>
auto operator*(const A& a, const B& b) { return mul(a, b); }

/// `div(a, b)`.
template <class A, class B>
requires FloatingPair<A, B>
auto operator/(const A& a, const B& b) { return div(a, b); }

}  // namespace tinytensor
