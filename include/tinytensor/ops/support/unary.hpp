// The backward rule of a formula of one input.
#pragma once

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

/// The backward rule of an op that maps each element of its only input by `formula`.
template <class Formula, class T>
void give_through_formula(const Formula& formula, Backward<T>& op) {
  const auto gradient = [&](const RawTensor* reusable, const Variable<T>& saved,
                            const Tensor<T>& grad) {
    return map_over(reusable, to_string(Formula::type), BackwardOf<Formula>{formula}, saved.value(),
                    grad);
  };
  const Variable<T> saved = reads_result(formula) ? op.output() : op.input(0);
  if (!grad_mode()) {
    const RawTensor* const reusable = op.reusable_grad();
    return op.give_fused(0, gradient(reusable, saved, op.grad.value()));
  }
  if constexpr (PiecewiseLinearFormula<Formula>) {
    op.give(0, op.grad * Variable<T>(gradient(nullptr, saved, ones<T>({}, op.device(0)))));
  } else {
    op.give(0, BackwardOf<Formula>{formula}(saved, op.grad));
  }
}

}  // namespace tinytensor::detail
