// Defines what copy.hpp declares.
#pragma once

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/ops/copy.hpp"

namespace tinytensor::detail {

template <Element T>
Tensor<T> Clone::forward(const Tensor<T>& x) const {
  if (!in_row_major) return x.clone();
  return typed<T>(as_view_of(raw(x), copy_with_strides(raw(x), row_major_strides(x.shape()))));
}

template <Floating T>
void Clone::backward(Backward<T>& op) {
  op.give(0, op.grad);
}

TINYTENSOR_COMPILE_OP(Clone);

}  // namespace tinytensor::detail
