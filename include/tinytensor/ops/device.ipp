// Defines what device.hpp declares.
#pragma once

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/ops/device.hpp"

namespace tinytensor::detail {

template <Element T>
Tensor<T> Move::forward(const Tensor<T>& x) const {
  return x.to(device);
}

template <Floating T>
void Move::backward(Backward<T>& op) {
  op.give(0, detail::apply(Move{op.device(0)}, op.grad));
}

TINYTENSOR_COMPILE_OP(Move);

}  // namespace tinytensor::detail
