// The backward rule of a formula of one input.
#pragma once

#include "tinytensor/autograd/graph_ops.hpp"
#include "tinytensor/autograd/rule.hpp"
#include "tinytensor/formulas/formula.hpp"
#include "tinytensor/ops/support/map.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

/// Whether the formula's `backward` is given the result, and not the input.
template <class Formula>
bool reads_result([[maybe_unused]] const Formula& formula) {
  if constexpr (requires { formula.from_result(); }) return formula.from_result();
  return false;
}

/// `saved` is the input or the result. The gradient may take the place of `reusable`.
template <class Formula, class T>
Tensor<T> formula_gradient(const Formula& formula, const Variable<T>& saved, const Tensor<T>& grad,
                           const RawTensor* reusable) {
  return map_over(reusable, to_string(Formula::type), BackwardOf<Formula>{formula}, saved.value(),
                  grad);
}

/// The rule for when its result is to be differentiated.
template <class Formula, class T>
TINYTENSOR_COLD void give_with_ops(const Formula& formula, const Variable<T>& saved,
                                   Backward<T>& op) {
  if constexpr (PiecewiseLinearFormula<Formula>) {
    const Variable<T> slopes = formula_gradient(formula, saved, ones<T>({}, op.device(0)), nullptr);
    op.give(0, graph_ops<T>().mul(op.grad, slopes));
  } else {
    op.give(0, BackwardOf<Formula>{formula}(saved, op.grad));
  }
}

/// The backward rule of an op that maps each element of its only input by `formula`.
template <class Formula, class T>
void give_through_formula(const Formula& formula, Backward<T>& op) {
  const Variable<T> saved = reads_result(formula) ? op.output() : op.input(0);
  if (grad_mode()) return give_with_ops(formula, saved, op);
  const RawTensor* const reusable = op.reusable_grad();
  op.give_fused(0, formula_gradient(formula, saved, op.grad.value(), reusable));
}

}  // namespace tinytensor::detail
