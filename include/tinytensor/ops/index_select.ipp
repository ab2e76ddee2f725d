// Defines what index_select.hpp declares.
#pragma once

#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/index_select.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/support/indexing.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string IndexSelect::torch() const {
  return text("torch.index_select({0}, ", dim, ", {1})");
}

template <Element T>
Tensor<T> IndexSelect::forward(const Tensor<T>& x, const Tensor<Index>& index) const {
  const int d = wrap_dim("index_select", dim, x.shape());
  check(index.dim() <= 1, "index_select: index ", raw(index).shape, " must be a vector");
  if (x.dim() > 0) return take_slices("index_select", x, d, index);
  check(index.numel() == 1, "index_select: a tensor with no dimensions takes one index");
  return reshaped(take_slices("index_select", at_least_1d(x), 0, index), {});
}

TINYTENSOR_DEFINE void IndexSelect::reads(Reads& op) { op.input(1); }

template <Floating T>
void IndexSelect::backward(Backward<T>& op) const {
  const Shape& shape = op.shape(0);
  const Tensor<Index> index = op.indices(1).value();
  if (shape.empty()) return op.give(0, op.grad);
  const int d = wrap_dim("index_select", dim, shape);
  op.give(0, add_slices(op.grad, d, index, shape[d]));
}

TINYTENSOR_DEFINE_COLD std::string Embedding::torch() const {
  return text("F.embedding({0}, {1}",
              options.padding_idx ? text(", padding_idx=", *options.padding_idx) : "",
              keyword("scale_grad_by_freq", options.scale_grad_by_freq, false), ')');
}

template <Floating T>
Tensor<T> Embedding::forward(const Tensor<Index>& indices, const Tensor<T>& weight) const {
  const Shape& table = raw(weight).shape;
  check(table.rank() == 2, "embedding: weight ", table, " must be [rows, features]");
  if (const auto& row = options.padding_idx) {
    check(*row >= -table[0] && *row < table[0], "embedding: padding_idx ", *row,
          " is out of range for weight ", table);
  }
  return reshaped(take_slices("embedding", weight, 0, indices),
                  joined(indices.shape(), {table[1]}));
}

TINYTENSOR_DEFINE void Embedding::reads(Reads& op) { op.input(0); }

template <Floating T>
void Embedding::backward(Backward<T>& op) const {
  const Shape& table = op.shape(1);
  const Tensor<Index> indices = op.indices(0).value();
  const Index count = indices.numel();
  Variable<T> gradient = add_slices(reshape(op.grad, {count, table[1]}), 0, indices, table[0]);
  if (options.scale_grad_by_freq) {
    const Variable<T> once = ones<T>({count, 1}, gradient.device());
    const Tensor<T> uses = add_slices(once, 0, indices, table[0]).value();
    gradient = gradient / clamp(uses, 1);
  }
  if (options.padding_idx) {
    const Index row = (*options.padding_idx + table[0]) % table[0];
    gradient = slice_scatter(gradient, zeros<T>({1, table[1]}, gradient.device()), 0, row, row + 1);
  }
  op.give(1, gradient);
}

TINYTENSOR_COMPILE_OP(IndexSelect);
TINYTENSOR_COMPILE_OP(Embedding);

}  // namespace tinytensor::detail
