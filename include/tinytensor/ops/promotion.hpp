// The overloads that promote bool and integer operands, as PyTorch does. Each casts its operands,
// and calls the op's ordinary form.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "tinytensor/ops/activation.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/rounding.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {
namespace detail {

/// The element type that `X` asks for. A number asks only for its kind, so 0.5 asks for float.
template <class X>
struct AskedBy {
  using Type = std::conditional_t<Floating<X> || std::floating_point<X>, float,
                                  std::conditional_t<std::same_as<X, bool>, bool, std::int64_t>>;
};
template <Operand X>
struct AskedBy<X> {
  using Type = ElementOf<X>;
};

/// The higher of two element types, in the order bool, integers by size, floating-point.
template <class T, class U>
using Higher = std::conditional_t<
    Floating<T> || std::same_as<U, bool> || (!Floating<U> && sizeof(T) > sizeof(U)), T, U>;

template <class A, class B>
using Promoted = Higher<typename AskedBy<A>::Type, typename AskedBy<B>::Type>;

/// An operand cast to `T`, and stored as the `other` side is; a number as it is.
template <class T, class X, class Other = int>
auto promoted(const X& x, [[maybe_unused]] const Other& other = {}) {
  if constexpr (Scalar<X> || OperandOf<X, T>) {
    return x;
  } else if constexpr (std::same_as<Other, Variable<float>>) {
    return stored_like<Other>(cast<T>(x), other);
  } else {
    return cast<T>(x);
  }
}

}  // namespace detail

/// An operand of integers or bools.
template <class X>
concept IntegralOperand = Operand<X> && !FloatingOperand<X>;

/// Operands of uint8 and int8, which PyTorch promotes to int16. There is no such type here.
template <class A, class B>
concept BytesOfBothSigns = (OperandOf<A, std::uint8_t> && OperandOf<B, std::int8_t>) ||
                           (OperandOf<A, std::int8_t> && OperandOf<B, std::uint8_t>);

/// An `IntegralOperand` and any other operand or number that it can meet, in either order.
template <class A, class B>
concept HasIntegral = ((IntegralOperand<A> && (Operand<B> || Scalar<B>)) ||
                       (IntegralOperand<B> && (Operand<A> || Scalar<A>))) &&
                      !BytesOfBothSigns<A, B>;

/// Such a pair whose types differ, so that one side is cast to the other's.
template <class A, class B>
concept Promotable = HasIntegral<A, B> && !Combinable<A, B>;

/// Such a pair with no number.
template <class A, class B>
concept PromotableOperands = Promotable<A, B> && Operand<A> && Operand<B>;

/// Two masks, or a mask and a bool.
template <class A, class B>
concept BoolPair = Combinable<A, B> && !NumericPair<A, B>;

/// What has a sum and a product only once it is cast.
template <class A, class B>
concept PromotedToAdd = Promotable<A, B> || BoolPair<A, B>;

/// What has a difference only once it is cast. As in PyTorch, masks have none.
template <class A, class B>
concept PromotedToSubtract = Promotable<A, B> && !OperandOf<A, bool> && !OperandOf<B, bool>;

/// What has a power only once it is cast to the other side's floating-point type.
template <class A, class B>
concept PromotedToFloating = Promotable<A, B> && Floating<detail::Promoted<A, B>>;

// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define TINYTENSOR_PROMOTING(Pair, name)                         \
  template <class A, class B>                                    \
  requires Pair<A, B>                                            \
  auto name(const A& a, const B& b) {                            \
    using T = detail::Promoted<A, B>;                            \
    return name(detail::promoted<T>(a, b), detail::promoted<T>(b, a)); \
  }

#define TINYTENSOR_OPERATOR(Pair, name, symbol) \
  template <class A, class B>                   \
  requires Pair<A, B>                           \
  auto operator symbol(const A& a, const B& b) { return name(a, b); }

#define TINYTENSOR_IN_FLOAT(name) \
  template <IntegralOperand X>    \
  auto name(const X& input) { return name(cast<float>(input)); }
// NOLINTEND(bugprone-macro-parentheses)

/// A bool or integer operand takes the other side's type, if that is higher: `x * (x > 0)` has the
/// type of `x`, `mask * 2` is int64, and `ids * 0.5` is float.
TINYTENSOR_PROMOTING(Promotable, add)
TINYTENSOR_PROMOTING(PromotedToSubtract, sub)
TINYTENSOR_PROMOTING(Promotable, mul)
TINYTENSOR_PROMOTING(PromotedToFloating, pow)
TINYTENSOR_PROMOTING(Promotable, floor_divide)
TINYTENSOR_PROMOTING(Promotable, remainder)
TINYTENSOR_PROMOTING(Promotable, fmod)
TINYTENSOR_PROMOTING(PromotableOperands, maximum)
TINYTENSOR_PROMOTING(PromotableOperands, minimum)
TINYTENSOR_PROMOTING(Promotable, eq)
TINYTENSOR_PROMOTING(Promotable, ne)
TINYTENSOR_PROMOTING(Promotable, lt)
TINYTENSOR_PROMOTING(Promotable, le)
TINYTENSOR_PROMOTING(Promotable, gt)
TINYTENSOR_PROMOTING(Promotable, ge)
// clang-format on

/// The sum of masks holds where either does.
template <class A, class B>
requires BoolPair<A, B>
auto add(const A& a, const B& b) {
  return cast<bool>(add(detail::promoted<std::int64_t>(a), detail::promoted<std::int64_t>(b)));
}

/// The product of masks holds where both do.
template <class A, class B>
requires BoolPair<A, B>
auto mul(const A& a, const B& b) {
  return cast<bool>(mul(detail::promoted<std::int64_t>(a), detail::promoted<std::int64_t>(b)));
}

/// True division: integers and bools give float. For whole quotients, pass a `rounding_mode`.
template <class A, class B>
requires HasIntegral<A, B>
auto div(const A& a, const B& b) {
  using T = detail::Higher<detail::Promoted<A, B>, float>;
  return div(detail::promoted<T>(a, b), detail::promoted<T>(b, a));
}

// clang-format off
/// The operators promote as their functions do.
TINYTENSOR_OPERATOR(PromotedToAdd, add, +)
TINYTENSOR_OPERATOR(PromotedToSubtract, sub, -)
TINYTENSOR_OPERATOR(PromotedToAdd, mul, *)
TINYTENSOR_OPERATOR(HasIntegral, div, /)
TINYTENSOR_OPERATOR(Promotable, remainder, %)
TINYTENSOR_OPERATOR(Promotable, eq, ==)
TINYTENSOR_OPERATOR(Promotable, ne, !=)
TINYTENSOR_OPERATOR(Promotable, lt, <)
TINYTENSOR_OPERATOR(Promotable, le, <=)
TINYTENSOR_OPERATOR(Promotable, gt, >)
TINYTENSOR_OPERATOR(Promotable, ge, >=)

/// These give float for integers and bools.
TINYTENSOR_IN_FLOAT(exp)
TINYTENSOR_IN_FLOAT(log)
TINYTENSOR_IN_FLOAT(log1p)
TINYTENSOR_IN_FLOAT(sqrt)
TINYTENSOR_IN_FLOAT(rsqrt)
TINYTENSOR_IN_FLOAT(sin)
TINYTENSOR_IN_FLOAT(cos)
TINYTENSOR_IN_FLOAT(erf)
TINYTENSOR_IN_FLOAT(tanh)
TINYTENSOR_IN_FLOAT(sigmoid)
// clang-format on

#undef TINYTENSOR_IN_FLOAT
#undef TINYTENSOR_OPERATOR
#undef TINYTENSOR_PROMOTING

/// `where` between sides of different types.
template <OperandOf<bool> Condition, class A, class B>
requires Promotable<A, B>
auto where(const Condition& condition, const A& a, const B& b) {
  using T = detail::Promoted<A, B>;
  return where(condition, detail::promoted<T>(a, b), detail::promoted<T>(b, a));
}

/// `where` between two numbers. The result is float if either is floating-point.
template <OperandOf<bool> Condition, Scalar A, Scalar B>
auto where(const Condition& condition, const A& a, const B& b) {
  detail::check(condition.defined(), "where: input 0 is undefined");
  return where(condition, full<detail::Promoted<A, B>>({}, a, condition.device()), b);
}

}  // namespace tinytensor
