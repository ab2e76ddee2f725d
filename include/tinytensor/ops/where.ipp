// Defines what where.hpp declares.
#pragma once

#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/formulas/functions.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/support/broadcast.hpp"
#include "tinytensor/ops/support/map.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string Where::torch() const {
  return no.spell(yes.spell("torch.where({0}, {1}, {2})", 1, true), 2, true);
}

template <Element T>
Tensor<T> Where::forward(const Tensor<bool>& condition, const Tensor<T>& a,
                         const Tensor<T>& b) const {
  return map("where", Choose{}, yes.value("where", a, condition.device()),
             no.value("where", b, condition.device()), condition);
}

TINYTENSOR_DEFINE void Where::reads(Reads& op) { op.input(0); }

template <Floating T>
void Where::backward(Backward<T>& op) const {
  if (op.needs(1)) give_summed(op, 1, where(op.mask(0), op.grad, 0));
  if (op.needs(2)) give_summed(op, 2, where(op.mask(0), 0, op.grad));
}

TINYTENSOR_COMPILE_OP(Where);

}  // namespace tinytensor::detail
