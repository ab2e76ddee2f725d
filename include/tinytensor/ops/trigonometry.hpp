// Trigonometry beyond `sin`, `cos` and `tanh`. Angles are in radians, and integers give float.
#pragma once

#include <numbers>

#include "tinytensor/formulas/trigonometry.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/elementwise.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/support/floating.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {

/// The tangent.
template <Operand X>
auto tan(const X& input) {
  return detail::unary(detail::Tan{}, detail::as_floating(input));
}

/// The inverse of the sine.
template <Operand X>
auto asin(const X& input) {
  return detail::unary(detail::Asin{}, detail::as_floating(input));
}

/// The inverse of the cosine.
template <Operand X>
auto acos(const X& input) {
  return detail::unary(detail::Acos{}, detail::as_floating(input));
}

/// The inverse of the tangent.
template <Operand X>
auto atan(const X& input) {
  return detail::unary(detail::Atan{}, detail::as_floating(input));
}

/// The hyperbolic sine.
template <Operand X>
auto sinh(const X& input) {
  return detail::unary(detail::Sinh{}, detail::as_floating(input));
}

/// The hyperbolic cosine.
template <Operand X>
auto cosh(const X& input) {
  return detail::unary(detail::Cosh{}, detail::as_floating(input));
}

/// The inverse of `sinh`.
template <Operand X>
auto asinh(const X& input) {
  return detail::unary(detail::Asinh{}, detail::as_floating(input));
}

/// The inverse of `cosh`.
template <Operand X>
auto acosh(const X& input) {
  return detail::unary(detail::Acosh{}, detail::as_floating(input));
}

/// The inverse of `tanh`.
template <Operand X>
auto atanh(const X& input) {
  return detail::unary(detail::Atanh{}, detail::as_floating(input));
}

/// `sin(pi * input) / (pi * input)`, and 1 at zero.
template <Operand X>
auto sinc(const X& input) {
  return detail::unary(detail::Sinc{}, detail::as_floating(input));
}

/// Degrees as radians.
template <Operand X>
auto deg2rad(const X& input) {
  return detail::as_floating(input) * (std::numbers::pi / 180);
}

/// Radians as degrees.
template <Operand X>
auto rad2deg(const X& input) {
  return detail::as_floating(input) * (180 / std::numbers::pi);
}

/// The angle of each point `(x, y)`, from -pi to pi.
template <Operand Y, OperandLike<Y> X>
auto atan2(const Y& y, const X& x) {
  return detail::binary<detail::Atan2>(detail::as_floating(y), detail::as_floating(x));
}

/// `sqrt(a * a + b * b)`, without overflow.
template <FloatingOperand A, OperandLike<A> B>
auto hypot(const A& a, const B& b) {
  return detail::binary<detail::Hypot>(a, b);
}

}  // namespace tinytensor
