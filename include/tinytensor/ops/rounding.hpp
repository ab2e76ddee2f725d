// Rounding, remainders and signs. A result that changes only in steps has a gradient of zero.
#pragma once

#include <cmath>
#include <cstdint>

#include "tinytensor/formulas/rounding.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/arithmetic_options.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/copy.hpp"
#include "tinytensor/ops/elementwise.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {
namespace detail {

template <class Formula, class X>
X to_whole([[maybe_unused]] Formula formula, const X& x) {
  if constexpr (FloatingOperand<X>) {
    return unary(formula, x);
  } else {
    return tinytensor::clone(x);
  }
}

}  // namespace detail

/// Rounds down.
template <NumericOperand X>
X floor(const X& input) {
  return detail::to_whole(detail::Floor{}, input);
}

/// Rounds up.
template <NumericOperand X>
X ceil(const X& input) {
  return detail::to_whole(detail::Ceil{}, input);
}

/// Rounds towards zero.
template <NumericOperand X>
X trunc(const X& input) {
  return detail::to_whole(detail::Trunc{}, input);
}

/// Rounds to the nearest whole number. Halves go to the even one, unlike in `std::round`.
template <NumericOperand X>
X round(const X& input) {
  return detail::to_whole(detail::Round{}, input);
}

/// The options of `round`.
struct RoundOptions {
  /// The digits to keep after the point. With -2 the results are multiples of 100.
  std::int64_t decimals = 0;
};

/// Rounds to a number of decimal digits.
template <FloatingOperand X>
X round(const X& input, const RoundOptions& options) {
  TINYTENSOR_AS_ONE_OP(round, input, options);
  const double unit = std::pow(10.0, std::abs(static_cast<double>(options.decimals)));
  return options.decimals < 0 ? round(input / unit) * unit : round(input * unit) / unit;
}

/// `input - trunc(input)`.
template <FloatingOperand X>
X frac(const X& input) {
  return input - trunc(input);
}

/// 1 where the input is positive, -1 where it is negative, and 0 elsewhere, also for NaN.
template <NumericOperand X>
X sign(const X& input) {
  return detail::unary(detail::Sign{}, input);
}

/// `sign`. In PyTorch the two differ only for complex numbers.
template <NumericOperand X>
X sgn(const X& input) {
  return sign(input);
}

/// The size of `input` with the sign of `other`, which may be a number. -0 counts as negative.
template <FloatingOperand X, class Other>
requires Combinable<X, Other>
auto copysign(const X& input, const Other& other) {
  return detail::binary<detail::Copysign>(input, other);
}

/// 0 where the input is negative, `values` where it is zero, and 1 where it is positive.
template <NumericOperand X, OperandLike<X> Values>
auto heaviside(const X& input, const Values& values) {
  return where(input == 0, values, type_as(input > 0, input));
}

/// `a / b`, rounded down.
template <class A, class B>
requires NumericPair<A, B>
auto floor_divide(const A& a, const B& b) { return div(a, b, DivOptions{"floor"}); }

/// What `floor_divide` leaves. It has the sign of `b`, as in Python. Also `a % b`.
template <Operand A, class B>
requires NumericPair<A, B>
auto remainder(const A& a, const B& b) {
  if constexpr (FloatingOperand<A>) {
    return detail::binary<detail::Remainder>(a, b);
  } else {
    return a - floor_divide(a, b) * b;
  }
}

/// `remainder(a, b)`, so unlike the `%` of C++ it has the sign of `b`.
template <Operand A, class B>
requires NumericPair<A, B>
auto operator%(const A& a, const B& b) { return remainder(a, b); }

/// What a division that rounds towards zero leaves. It has the sign of `a`, as in C++.
template <Operand A, class B>
requires NumericPair<A, B>
auto fmod(const A& a, const B& b) {
  if constexpr (FloatingOperand<A>) {
    return detail::binary<detail::Fmod>(a, b);
  } else {
    return a - div(a, b, DivOptions{"trunc"}) * b;
  }
}

}  // namespace tinytensor
