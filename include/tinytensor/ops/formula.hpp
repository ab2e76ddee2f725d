// What a header of element-wise formulas needs. It defines neither Tensor nor any CPU kernel, so
// that the CUDA back end can compile the same formulas; ops/elementwise.hpp turns them into ops.
//
// A formula takes `auto`, since it runs on packs inside a CPU kernel, on single numbers on a GPU
// and, for second derivatives, on Variables. It calls `exp`, `where` and the like unqualified, so
// that each kind is found. Its row in core/op_type.hpp gives it a tag and its GPU kernels.
#pragma once

#include <concepts>
#include <type_traits>

#include "tinytensor/core/op_type.hpp"
#include "tinytensor/core/operand.hpp"
#include "tinytensor/core/spelling.hpp"

namespace tinytensor::detail {

template <class Formula>
struct ForwardOf {
  Formula formula;
  TINYTENSOR_INLINE auto operator()(const auto&... x) const { return formula.forward(x...); }
};

/// A unary formula gives its gradient as `backward(grad, x)` or `backward_from_result(grad, y)`.
template <class Formula, class X>
concept FromResult = requires(const Formula& formula, const X& x) {
  formula.backward_from_result(x, x);
};

template <class Formula>
struct BackwardOf {
  Formula formula;

  // The saved value comes first, so that the gradient takes its memory order.
  template <class X>
  TINYTENSOR_INLINE X operator()(const X& saved, const X& grad) const {
    if constexpr (FromResult<Formula, X>) {
      return formula.backward_from_result(grad, saved);
    } else {
      return formula.backward(grad, saved);
    }
  }
};

/// A linear formula is its own backward rule, and reads nothing but the gradient.
template <class Formula>
concept LinearFormula = Formula::linear;

/// A piecewise linear formula's slopes are constants, so its second derivative needs only a
/// product.
template <class Formula>
concept PiecewiseLinearFormula = Formula::piecewise_linear;

/// The base of formulas that give bool, and so need no rules.
struct Comparison {};

/// The function behind `where`.
struct Choose {
  TINYTENSOR_INLINE auto operator()(const auto& a, const auto& b, const auto& condition) const {
    return where(condition != 0, a, b);
  }
};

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
