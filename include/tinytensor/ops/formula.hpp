// What the public element-wise functions need: which operands combine, and how a formula is
// applied.
#pragma once

#include <concepts>
#include <type_traits>

#include "tinytensor/core/operand.hpp"
#include "tinytensor/formulas/formula.hpp"
#include "tinytensor/formulas/functions.hpp"

namespace tinytensor::detail {

/// A number that can stand beside operand `X` without being truncated.
template <class Number, class X>
concept NumberFor = Operand<X> && Scalar<Number> &&
    (FloatingOperand<X> || (NumericOperand<X> && std::integral<Number>) ||
     std::same_as<Number, bool>);

/// Two operands of one element type, or an operand and a number, in either order.
template <class A, class B>
concept Combinable = (Operand<A> && OperandLike<B, A>) || NumberFor<B, A> || NumberFor<A, B>;

template <class A, class B>
using CommonElement = ElementOf<std::conditional_t<Scalar<A>, B, A>>;

template <class A, class B>
concept NumericPair = Combinable<A, B> && !std::same_as<CommonElement<A, B>, bool>;

template <class A, class B>
concept FloatingPair = Combinable<A, B> && Floating<CommonElement<A, B>>;

template <class Formula, Operand X>
X unary(const Formula& formula, const X& x);

template <class Formula, class A, class B>
auto binary(const A& a, const B& b);

}  // namespace tinytensor::detail
