// The concepts that say which operands and numbers an op can combine.
#pragma once

#include <concepts>
#include <type_traits>

#include "tinytensor/core/operand.hpp"

namespace tinytensor {

/// A number that can stand beside operand `X` without being truncated.
template <class Number, class X>
concept NumberFor = Operand<X> && Scalar<Number> &&
    (FloatingOperand<X> || (NumericOperand<X> && std::integral<Number>) ||
     std::same_as<Number, bool>);

/// A number that can be written into `X`. A mask also takes an integer, as in `mask[i] = 1`.
template <class Number, class X>
concept WritableTo = NumberFor<Number, X> ||(Operand<X>&& std::integral<Number>);

/// Such a number, or an operand of the element type of `X`.
template <class Value, class X>
concept ValueInto = OperandLike<Value, X> || WritableTo<Value, X>;

/// Two operands of one element type, or an operand and a number, in either order.
template <class A, class B>
concept Combinable = (Operand<A> && OperandLike<B, A>) || NumberFor<B, A> || NumberFor<A, B>;

/// The element type of a `Combinable` pair.
template <class A, class B>
using CommonElement = ElementOf<std::conditional_t<Scalar<A>, B, A>>;

/// A `Combinable` pair of any type but bool.
template <class A, class B>
concept NumericPair = Combinable<A, B> && Numeric<CommonElement<A, B>>;

/// A `Combinable` pair of a floating-point type.
template <class A, class B>
concept FloatingPair = Combinable<A, B> && Floating<CommonElement<A, B>>;

}  // namespace tinytensor
