// The less common exponentials and logarithms, and the special functions. Integers give float.
#pragma once

#include <optional>

#include "tinytensor/formulas/special.hpp"
#include "tinytensor/ops/activation.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/elementwise.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/support/floating.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {

/// `exp(input) - 1`, accurate near zero.
template <Operand X>
auto expm1(const X& input) {
  return detail::unary(detail::Expm1{}, detail::as_floating(input));
}

/// 2 to the power of each element.
template <Operand X>
auto exp2(const X& input) {
  return pow(2, detail::as_floating(input));
}

/// The logarithm to base 2.
template <Operand X>
auto log2(const X& input) {
  return detail::unary(detail::Log2{}, detail::as_floating(input));
}

/// The logarithm to base 10.
template <Operand X>
auto log10(const X& input) {
  return detail::unary(detail::Log10{}, detail::as_floating(input));
}

/// `1 - erf(input)`, accurate for large inputs.
template <Operand X>
auto erfc(const X& input) {
  return detail::unary(detail::Erfc{}, detail::as_floating(input));
}

/// The inverse of `erf`.
template <Operand X>
auto erfinv(const X& input) {
  return detail::unary(detail::Erfinv{}, detail::as_floating(input));
}

/// The logarithm of the absolute value of the gamma function.
template <Operand X>
auto lgamma(const X& input) {
  return detail::unary(detail::Lgamma{}, detail::as_floating(input));
}

/// The derivative of `digamma` of order `n`.
template <Operand X>
auto polygamma(Integer n, const X& input) {
  // From there on the factorial of `n`, which multiplies the result, overflows in double.
  detail::check(n >= 0 && n <= 170, "polygamma: n ", n, " must be between 0 and 170");
  return detail::unary(detail::Polygamma{{}, static_cast<int>(n)}, detail::as_floating(input));
}

/// The derivative of `lgamma`.
template <Operand X>
auto digamma(const X& input) {
  return polygamma(0, input);
}

/// The options of `logit`.
struct LogitOptions {
  /// If given, the input is first held between `eps` and `1 - eps`.
  std::optional<double> eps{};
};

/// `log(input / (1 - input))`, the inverse of `sigmoid`.
template <Operand X>
auto logit(const X& input, const LogitOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(logit, input, options);
  const auto x = detail::as_floating(input);
  return detail::unary(detail::Logit{}, options.eps ? clamp(x, *options.eps, 1 - *options.eps) : x);
}

/// The same, with eps as a number.
template <Operand X>
auto logit(const X& input, Scalar auto eps) {
  return logit(input, LogitOptions{static_cast<double>(eps)});
}

/// `log(exp(a) + exp(b))`, without overflow.
template <FloatingOperand A, OperandLike<A> B>
auto logaddexp(const A& a, const B& b) {
  return detail::binary<detail::Logaddexp>(a, b);
}

/// `x * log(y)`, but zero where `x` is zero and `y` is not NaN. Either may be a number.
template <class X, class Y>
requires FloatingPair<X, Y>
auto xlogy(const X& x, const Y& y) { return detail::binary<detail::Xlogy>(x, y); }

}  // namespace tinytensor
