// What element-wise formulas share. Every back end compiles the same formulas into its kernels,
// and ops/elementwise.hpp turns them into ops.
//
// A formula takes `auto`, since it runs on packs inside a CPU kernel, on single numbers on a GPU
// and, for second derivatives, on Variables. It calls `exp`, `where` and the like unqualified, so
// that each kind is found. Its row in core/op_type.hpp gives it a tag and its kernels.
#pragma once

#include "tinytensor/core/macros.hpp"
#include "tinytensor/core/op_type.hpp"
#include "tinytensor/core/spelling.hpp"

namespace tinytensor::detail {

template <class Formula>
struct ForwardOf {
  Formula formula;
  TINYTENSOR_INLINE auto operator()(const auto&... x) const { return formula.forward(x...); }
};

/// A formula of one input gives its gradient as `backward(grad, x)`. If its `from_result()` is
/// true, it gets the result in place of `x`. That saves memory, since the next op tends to keep it
/// anyway.
template <class Formula>
struct BackwardOf {
  Formula formula;

  // The saved value comes first, so that the gradient takes its memory order.
  template <class X>
  TINYTENSOR_INLINE X operator()(const X& saved, const X& grad) const {
    return formula.backward(grad, saved);
  }
};

/// A formula of two inputs gives their gradients as `left(grad, at)` and `right(grad, at)`. Its
/// `left_reads` and `right_reads` say which of `at.a()`, `at.b()` and `at.result()` each one calls.
struct SidesRead {
  bool a = false;
  bool b = false;
  bool result = false;
};

/// Such a formula and its gradients do not round small whole numbers, so `generate_test` can check
/// the sums over a broadcast exactly.
template <class Formula>
concept ExactOnIntegers = Formula::exact_on_integers;

/// A linear formula is its own backward rule, and reads nothing but the gradient.
template <class Formula>
concept LinearFormula = Formula::linear;

/// A piecewise linear formula's slopes are constants, so its second derivative needs only a
/// product.
template <class Formula>
concept PiecewiseLinearFormula = Formula::piecewise_linear;

/// The base of formulas of one input that change only in steps. Their gradient is zero.
struct Staircase {};

/// The base of formulas of one input that are too rare to be worth a gradient kernel. Their
/// `backward` runs only on Variables, so it may call any op.
struct GradientByOps {};

/// The base of formulas that give bool, and so need no rules.
struct Comparison {};

}  // namespace tinytensor::detail
