// Defines what neighbours.hpp declares.
#pragma once

#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/neighbours.hpp"
#include "tinytensor/ops/rearrange.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/support/dimensions.hpp"
#include "tinytensor/ops/support/indexing.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string SlidingView::torch() const {
  return text("{0}.unfold(", dim, ", ", size, ", ", step, ')');
}

template <Element T>
Tensor<T> SlidingView::forward(const Tensor<T>& x) const {
  const Index length = length_along("unfold", x.shape(), dim);
  check(size >= 0 && size <= length, "unfold: a window of ", size, " does not fit dimension ", dim,
        " of shape ", raw(x).shape);
  check(step > 0, "unfold: step ", step, " must be positive");
  if (x.dim() == 0) return view(x, {size}, {1});
  const int d = wrap_dim("unfold", dim, x.shape());
  const Index count = (length - size) / step + 1;
  const Index stride = raw(x).strides[d];
  return view(x, joined(replaced(x.shape(), d, count), {size}),
              joined(replaced(x.strides(), d, count > 1 ? stride * step : stride), {stride}));
}

template <Floating T>
void SlidingView::backward(Backward<T>& op) const {
  const Shape& shape = op.shape(0);
  if (shape.empty()) return op.give(0, sum(op.grad));
  const int d = wrap_dim("unfold", dim, shape);
  const Tensor<Index> positions = unfold(arange(shape[d]).to(op.device(0)), 0, size, step);
  const Variable<T> in_a_row = flatten(movedim(op.grad, -1, d + 1), d, d + 1);
  op.give(0, add_slices(in_a_row, d, positions, shape[d]));
}

TINYTENSOR_COMPILE_OP(SlidingView);

}  // namespace tinytensor::detail
