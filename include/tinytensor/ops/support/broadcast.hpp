// Gives a gradient the shape of an op's input.
#pragma once

#include <cstddef>

#include "tinytensor/autograd/rule.hpp"
#include "tinytensor/core/operand.hpp"
#include "tinytensor/ops/support/layout.hpp"

namespace tinytensor::detail {

/// Sums a gradient over the dimensions along which `shape` was broadcast.
template <class T>
Variable<T> sum_to(const Variable<T>& gradient, const Shape& shape) {
  const Shape full = gradient.shape();
  if (full == shape) return gradient;
  const int extra = full.rank() - shape.rank();
  Dims dims;
  for (int d = 0; d < full.rank(); ++d) {
    if (full[d] != (d < extra ? 1 : shape[d - extra])) dims.push_back(d);
  }
  const Variable<T> total = dims.empty() ? gradient : sum(gradient, dims);
  if (grad_mode()) return reshape(total, shape);
  return reshaped(total.value(), shape);
}

/// Gives an operand that was broadcast its gradient.
template <class T>
void give_summed(Backward<T>& op, std::size_t operand, const Variable<T>& gradient) {
  op.give(operand, sum_to(gradient, op.shape(operand)));
}

/// `reshape`, but it adds no node to the graph if the shape is right already.
template <Operand X>
X in_shape(const X& x, const Shape& shape) {
  return x.shape() == shape ? x : reshape(x, shape);
}

}  // namespace tinytensor::detail
