// Defines what order.hpp declares.
#pragma once

#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/join.hpp"
#include "tinytensor/ops/order.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/support/dimensions.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string Flip::torch() const {
  return text("torch.flip({0}, ", dims, ')');
}

// Only this copy ever sees the negative strides.
template <Element T>
Tensor<T> Flip::forward(const Tensor<T>& x) const {
  const unsigned flipped = dimension_bits("flip", dims, x.shape());
  Shape strides = x.strides();
  Index last = 0;
  for (int d = 0; d < x.dim(); ++d) {
    if (!has_bit(flipped, d)) continue;
    last += (x.size(d) - 1) * strides[d];
    strides[d] = -strides[d];
  }
  Tensor<T> out = empty_as(x);
  copy_into(out, view(x, x.shape(), strides, last));
  return out;
}

template <Floating T>
void Flip::backward(Backward<T>& op) const {
  op.give(0, detail::apply(*this, op.grad));
}

TINYTENSOR_DEFINE_COLD std::string Cumsum::torch() const {
  return text("torch.cumsum({0}, dim=", dim, ')');
}

template <Numeric T>
Tensor<T> Cumsum::forward(const Tensor<T>& x) const {
  const auto extent = kernel::Extent::around(x.shape(), wrap_dim("cumsum", dim, x.shape()));
  Tensor<T> out = empty<T>(x.shape(), x.device());
  launch(x.device(), kernel::RunningSum<T>{out.mutable_data(), row_major(x).data(), extent});
  return out;
}

template <Floating T>
void Cumsum::backward(Backward<T>& op) const {
  op.give(0, flip(cumsum(flip(op.grad, dim), dim), dim));
}

TINYTENSOR_DEFINE_COLD std::string Cumprod::torch() const {
  return text("torch.cumprod({0}, dim=", dim, ')');
}

template <Numeric T>
Tensor<T> Cumprod::forward(const Tensor<T>& x) const {
  const auto extent = kernel::Extent::around(x.shape(), wrap_dim("cumprod", dim, x.shape()));
  Tensor<T> out = empty<T>(x.shape(), x.device());
  launch(x.device(), kernel::RunningProduct<T>{out.mutable_data(), row_major(x).data(), extent});
  return out;
}

TINYTENSOR_DEFINE void Cumprod::reads(Reads& op) {
  op.input(0);
  op.output();
}

// The recurrence of kernel::RunningProductGradient, in log2(count) rounds. Before each, `tail[i]`
// has its first `reach` terms, and `span[i]` is the product of the `reach` inputs after `i`.
template <class T>
TINYTENSOR_COLD void Cumprod::give_with_ops(Backward<T>& op) const {
  const Index count = op.grad.dim() == 0 ? 1 : op.grad.size(dim);
  if (count <= 1) return op.give(0, op.grad);
  const auto cut = [&](const Variable<T>& x, Index start, Index length) {
    return narrow(x, dim, start, length);
  };
  Variable<T> tail = op.grad;
  Variable<T> span = cut(op.input(0), 1, count - 1);
  for (Index reach = 1; reach < count; reach *= 2) {
    const Index open = count - reach;
    tail = cat({cut(tail, 0, open) + span * cut(tail, reach, open), cut(tail, open, reach)}, dim);
    if (open > reach) span = cut(span, 0, open - reach) * cut(span, reach, open - reach);
  }
  op.give(0, cat({cut(tail, 0, 1), cut(op.output(), 0, count - 1) * cut(tail, 1, count - 1)}, dim));
}

template <Floating T>
void Cumprod::backward(Backward<T>& op) const {
  if (grad_mode()) return give_with_ops(op);
  const Tensor<T> x = row_major(op.input(0).value());
  const Tensor<T> y = row_major(op.output().value());
  const Tensor<T> upstream = row_major(op.grad.value());
  const auto extent = kernel::Extent::around(x.shape(), wrap_dim("cumprod", dim, x.shape()));
  Tensor<T> gradient = empty<T>(x.shape(), x.device());
  launch(x.device(), kernel::RunningProductGradient<T>{gradient.mutable_data(), upstream.data(),
                                                       x.data(), y.data(), extent});
  op.give_fused(0, gradient);
}

TINYTENSOR_DEFINE_COLD std::string TopIndices::torch() const {
  return text("torch.topk({0}, ", count, keyword("dim", dim, -1), keyword("largest", largest, true),
              ").indices");
}

template <Numeric T>
Tensor<Index> TopIndices::forward(const Tensor<T>& x) const {
  const Shape& shape = raw(x).shape;
  const int d = wrap_dim("topk", dim, shape);
  const auto extent = kernel::Extent::around(shape, d);
  check(count >= 0 && count <= extent.count, "topk: cannot take ", count,
        " elements along dimension ", dim, " of shape ", shape);
  const bool of_scalar = shape.empty();
  Tensor<Index> out = empty<Index>(of_scalar ? shape : replaced(shape, d, count), x.device());
  launch(x.device(), kernel::TopPositions<T>{out.mutable_data(), row_major(x).data(), extent,
                                             of_scalar ? 1 : count, largest});
  return out;
}

TINYTENSOR_COMPILE_OP(Flip);
TINYTENSOR_COMPILE_OP(Cumsum);
TINYTENSOR_COMPILE_OP(Cumprod);
TINYTENSOR_COMPILE_OP(TopIndices);

}  // namespace tinytensor::detail
