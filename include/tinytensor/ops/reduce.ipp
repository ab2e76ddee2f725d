// Defines what reduce.hpp declares.
#pragma once

#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/support/reduce.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string Sum::torch() const { return over.spell("sum"); }

template <Numeric T>
Tensor<T> Sum::forward(const Tensor<T>& x) const {
  return reduce<kernel::Plus>(over, "sum", x);
}

template <Floating T>
void Sum::backward(Backward<T>& op) const {
  op.give(0, expand(over.kept(op.grad, op.shape(0)), op.shape(0)));
}

TINYTENSOR_DEFINE_COLD std::string Mean::torch() const { return over.spell("mean"); }

template <Floating T>
Tensor<T> Mean::forward(const Tensor<T>& x) const {
  return reduce<kernel::Plus>(over, "mean", x) / over.count("mean", x.shape());
}

template <Floating T>
void Mean::backward(Backward<T>& op) const {
  const Variable<T> each = op.grad / over.count("mean", op.shape(0));
  op.give(0, expand(over.kept(each, op.shape(0)), op.shape(0)));
}

TINYTENSOR_COMPILE_OP(Sum);
TINYTENSOR_COMPILE_OP(Mean);

}  // namespace tinytensor::detail
