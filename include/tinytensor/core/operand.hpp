// The concepts that say what an op accepts.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "tinytensor/core/dtype.hpp"

namespace tinytensor {

template <Element T>
class Tensor;

template <Element T>
class Variable;

/// The element type of a Tensor or Variable.
template <class X>
using ElementOf = typename X::value_type;

namespace detail {

template <class X>
concept IsTensor = std::same_as<X, Tensor<ElementOf<X>>>;

template <class X>
concept IsVariable = std::same_as<X, Variable<ElementOf<X>>>;

/// `Tensor<std::int64_t>`, for use inside a template over `X`. If the template named that type
/// outright, the ops on it would be compiled in every program, and not only in those that call it.
template <class X>
using IndicesFor = std::conditional_t<true, Tensor<std::int64_t>, X>;

}  // namespace detail

/// A Tensor or a Variable. An op returns a Tensor if all its operands are Tensors.
template <class X>
concept Operand = detail::IsTensor<X> || detail::IsVariable<X>;

/// An operand whose elements are `T`.
template <class X, class T>
concept OperandOf = Operand<X> && std::same_as<ElementOf<X>, T>;

/// An operand whose elements are not `T`.
template <class X, class T>
concept OperandNotOf = Operand<X> && !OperandOf<X, T>;

/// An operand with the same element type as `Other`: types never mix silently.
template <class X, class Other>
concept OperandLike = OperandOf<X, ElementOf<Other>>;

/// An operand of float, double, bfloat16 or half.
template <class X>
concept FloatingOperand = Operand<X> && Floating<ElementOf<X>>;

/// An operand of a floating-point type other than `T`, which is one too.
template <class X, class T>
concept OtherFloating = Floating<T> && FloatingOperand<X> && !OperandOf<X, T>;

/// An operand of bfloat16 or half.
template <class X>
concept NarrowFloatOperand = Operand<X> && NarrowFloat<ElementOf<X>>;

/// A bool or integer operand that is cast to the higher type `T` without being asked.
template <class X, class T>
concept WidensTo = OperandNotOf<X, T> && !FloatingOperand<X> && Numeric<T>;

/// An operand of any type but bool.
template <class X>
concept NumericOperand = Operand<X> && Numeric<ElementOf<X>>;

}  // namespace tinytensor
