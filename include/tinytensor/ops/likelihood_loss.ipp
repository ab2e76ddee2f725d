// Defines what likelihood_loss.hpp declares.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/likelihood_loss.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string BernoulliLoss::torch() const {
  return text("F.binary_cross_entropy({0}, {1}", weighted ? ", weight={2}" : "", reduction.spell(),
              ')');
}

template <Floating T>
Tensor<T> BernoulliLoss::forward(const Tensor<T>& x, const Tensor<T>& target,
                                 const Tensor<T>& weight) const {
  constexpr std::string_view op = to_string(type);
  const Shape& shape = raw(x).shape;
  check_target_shape(op, shape, target.shape());
  check(broadcast_shapes(op, shape, weight.shape()) == shape, op, ": weight ", raw(weight).shape,
        " does not broadcast to input ", shape);
  check(holds_everywhere((x >= 0) & (x <= 1)), op,
        ": the input must be between 0 and 1; for logits, use binary_cross_entropy_with_logits");
  check(holds_everywhere((target >= 0) & (target <= 1)), op,
        ": the target must be between 0 and 1");
  const Tensor<T> terms = (target - 1) * clamp(log1p(-x), -100) - target * clamp(log(x), -100);
  return reduction.reduce(weighted ? terms * weight : terms);
}

TINYTENSOR_DEFINE void BernoulliLoss::reads(Reads& op) {
  op.input(0);
  if (op.needs(0)) op.input(1);
  op.input(2);
}

template <Floating T>
void BernoulliLoss::backward(Backward<T>& op) const {
  const Variable<T> x = op.input(0);
  const Variable<T> each = reduction.per_term(op.grad, x.numel());
  const Variable<T> grad = weighted ? each * op.input(2) : each;
  // PyTorch's floor, which is a float in double too, keeps the gradient finite at 0 and at 1.
  if (op.needs(0)) op.give(0, grad * (x - op.input(1)) / clamp((1 - x) * x, 1e-12F));
  if (op.needs(1)) op.give(1, -grad * logit(x));
}

TINYTENSOR_DEFINE Shape shape_of_variance(const Shape& input, const Shape& var) {
  if (!input.empty() && var == erased(input, input.rank() - 1)) return joined(var, {1});
  bool fits = var == input;
  for (int d = 0; d < input.rank(); ++d) fits = fits || var == replaced(input, d, 1);
  check(fits, "gaussian_nll_loss: var ", var, " must have the shape of input ", input,
        ", except that one size may be 1, or the last may be missing");
  return var;
}

TINYTENSOR_COMPILE_OP(BernoulliLoss);

}  // namespace tinytensor::detail
