// Defines what pointwise_loss.hpp declares.
#pragma once

#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/formulas/formula.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/pointwise_loss.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/support/loss.hpp"
#include "tinytensor/ops/support/map.hpp"
#include "tinytensor/ops/support/squares.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor::detail {

template <class Formula>
std::string DifferenceLoss<Formula>::torch() const {
  return text("F.", to_string(type), "({0}, {1}", reduction.spell(), formula.attributes(), ')');
}

template <class Formula>
template <Floating T>
Tensor<T> DifferenceLoss<Formula>::forward(const Tensor<T>& input, const Tensor<T>& target) const {
  check_target_shape(to_string(type), input.shape(), target.shape());
  const auto loss = [this](const Tensor<T>& difference) {
    return reduction.reduce(map(to_string(type), ForwardOf<Formula>{formula}, difference));
  };
  if constexpr (type == OpType::mse_loss) {
    if (reduction.is_mean()) return measure_squares(input - target, Squares::summed, loss);
  }
  return loss(input - target);
}

template <class Formula>
void DifferenceLoss<Formula>::reads(Reads& op) {
  op.all_inputs();
}

template <class Formula>
template <Floating T>
void DifferenceLoss<Formula>::backward(Backward<T>& op) const {
  const Variable<T> gradient =
      formula.slope(op.input(0) - op.input(1)) * reduction.per_term(op.grad, op.shape(0).numel());
  if (op.needs(0)) op.give(0, gradient);
  if (op.needs(1)) op.give(1, -gradient);
}

TINYTENSOR_COMPILE_OP(DifferenceLoss<SquaredError>);
TINYTENSOR_COMPILE_OP(DifferenceLoss<AbsoluteError>);
TINYTENSOR_COMPILE_OP(DifferenceLoss<HuberError>);

}  // namespace tinytensor::detail
