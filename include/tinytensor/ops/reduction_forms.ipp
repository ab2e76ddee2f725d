// Defines what reduction_forms.hpp declares.
#pragma once

#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/ops/reduction_forms.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string Nansum::torch() const { return over.spell("nansum"); }

template <Floating T>
Tensor<T> Nansum::forward(const Tensor<T>& x) const {
  return sum(where(eq(x, x), x, 0), over.dims, over.keepdim);
}

TINYTENSOR_DEFINE void Nansum::reads(Reads& op) { op.input(0); }

// A product and not a choice, as in PyTorch: where `nanmean` has nothing to average, its gradient
// is NaN like its value.
template <Floating T>
void Nansum::backward(Backward<T>& op) const {
  const Tensor<T> x = op.input(0).value();
  op.give(0, over.kept(op.grad, x.shape()) * cast<T>(eq(x, x)));
}

TINYTENSOR_COMPILE_OP(Nansum);

}  // namespace tinytensor::detail
