// Tests of each element, and of whole tensors against each other.
#pragma once

#include <cmath>
#include <limits>
#include <optional>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/rounding.hpp"
#include "tinytensor/ops/support/floating.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {
namespace detail {

/// For checks of arguments: whether every element is true. On a GPU, this waits for them.
template <OperandOf<bool> Mask>
bool holds_everywhere(const Mask& mask) {
  return item_to_check(sum(value_of(mask))) == mask.numel();
}

}  // namespace detail

/// Where the input is NaN.
template <Operand X>
auto isnan(const X& input) {
  return ne(input, input);
}

/// Where the input is infinite, with either sign.
template <Operand X>
auto isinf(const X& input) {
  return abs(detail::as_floating(input)) == INFINITY;
}

/// Where the input is plus infinity.
template <Operand X>
auto isposinf(const X& input) {
  return detail::as_floating(input) == INFINITY;
}

/// Where the input is minus infinity.
template <Operand X>
auto isneginf(const X& input) {
  return detail::as_floating(input) == -INFINITY;
}

/// Where the input is neither infinite nor NaN.
template <Operand X>
auto isfinite(const X& input) {
  return abs(detail::as_floating(input)) < INFINITY;
}

/// Where the input's sign bit is set, as it is in -0.
template <Operand X>
auto signbit(const X& input) {
  const auto x = detail::as_floating(input);
  return copysign(ones_like(x), x) < 0;
}

/// Where exactly one of the two is not zero. For masks, also `a ^ b`.
template <Operand A, Operand B>
auto logical_xor(const A& a, const B& b) {
  return cast<bool>(a) != cast<bool>(b);
}

/// `logical_xor(a, b)`.
template <OperandOf<bool> A, OperandOf<bool> B>
auto operator^(const A& a, const B& b) {
  return logical_xor(a, b);
}

/// The options of `isclose` and `allclose`.
struct CloseOptions {
  /// The difference allowed, as a share of the second operand's size.
  double rtol = 1e-5;
  /// The difference allowed on top of that.
  double atol = 1e-8;
  /// Whether NaN is close to NaN.
  bool equal_nan = false;
};

/// Where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself.
template <Operand A, OperandLike<A> B>
auto isclose(const A& a, const B& b, const CloseOptions& options = {}) {
  detail::check(options.rtol >= 0 && options.atol >= 0, "isclose: rtol ", options.rtol,
                " and atol ", options.atol, " cannot be negative");
  auto equal = options.equal_nan ? (a == b) | (isnan(a) & isnan(b)) : a == b;
  if (options.rtol == 0 && options.atol == 0) return equal;
  const auto wanted = detail::as_floating(b);
  const auto gap = abs(detail::as_floating(a) - wanted);
  return equal | ((gap < INFINITY) & (gap <= abs(wanted) * options.rtol + options.atol));
}

/// Whether `isclose` holds everywhere.
template <Operand A, OperandLike<A> B>
bool allclose(const A& a, const B& b, const CloseOptions& options = {}) {
  return sum(~isclose(detail::value_of(a), detail::value_of(b), options)).item() == 0;
}

/// Whether the two have the same shape and the same elements. NaN equals nothing.
template <Operand A, OperandLike<A> B>
bool equal(const A& a, const B& b) {
  detail::check(a.defined() && b.defined(), "equal: an input is undefined");
  return a.shape() == b.shape() && sum(detail::value_of(a) != detail::value_of(b)).item() == 0;
}

/// The options of `nan_to_num`.
struct NanToNumOptions {
  /// Replaces NaN.
  double nan = 0;
  /// Replaces plus infinity. The default is the type's largest number.
  std::optional<double> posinf{};
  /// Replaces minus infinity. The default is the type's lowest number.
  std::optional<double> neginf{};
};

/// Replaces NaN and the infinities by numbers.
template <FloatingOperand X>
X nan_to_num(const X& input, const NanToNumOptions& options = {}) {
  constexpr double largest = std::numeric_limits<ElementOf<X>>::max();
  const X capped = where(isposinf(input), options.posinf.value_or(largest), input);
  const X bounded = where(isneginf(input), options.neginf.value_or(-largest), capped);
  return where(isnan(input), options.nan, bounded);
}

/// The same, with the replacement of NaN as a number.
template <FloatingOperand X>
X nan_to_num(const X& input, Scalar auto nan) {
  return nan_to_num(input, NanToNumOptions{static_cast<double>(nan)});
}

}  // namespace tinytensor
