// Defines what gather.hpp declares.
#pragma once

#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/support/indexing.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

/// `x` with zeros after it along `dim`, which give it `shape`.
template <class T>
Variable<T> filled_up(const Variable<T>& x, const Shape& shape, int dim) {
  return slice_scatter(expand(zeros<T>({}, x.device()), shape), x, dim, 0, x.size(dim));
}

TINYTENSOR_DEFINE_COLD std::string Gather::torch() const {
  return text("torch.gather({0}, ", dim, ", {1})");
}

template <Element T>
Tensor<T> Gather::forward(const Tensor<T>& x, const Tensor<Index>& index) const {
  const int d = wrap_dim("gather", dim, x.shape());
  Tensor<T> out = empty_as(x, index.shape(), row_major_strides(index.shape()));
  if (index.numel() == 0) return out;
  const auto walk =
      index_walk("gather", raw(at_least_1d(out)), raw(at_least_1d(index)), raw(at_least_1d(x)), d);
  gather_into(out, x, walk);
  return out;
}

TINYTENSOR_DEFINE void Gather::reads(Reads& op) { op.input(1); }

template <Floating T>
void Gather::backward(Backward<T>& op) const {
  op.give(0, scatter_add(zeros<T>(op.shape(0), op.device(0)), dim, op.indices(1), op.grad));
}

TINYTENSOR_DEFINE_COLD std::string ScatterAdd::torch() const {
  return text("torch.scatter_add({0}, ", dim, ", {1}, {2})");
}

template <Numeric T>
Tensor<T> ScatterAdd::forward(const Tensor<T>& x, const Tensor<Index>& index,
                              const Tensor<T>& source) const {
  const int d = wrap_dim("scatter_add", dim, x.shape());
  Tensor<T> out = x.clone();
  if (index.numel() == 0) return out;
  const Tensor<Index> positions = at_least_1d(index);
  const Tensor<T> values = at_least_1d(source);
  bool covers = values.dim() == positions.dim();
  for (int i = 0; covers && i < values.dim(); ++i) covers = positions.size(i) <= values.size(i);
  check(covers, "scatter_add: index ", raw(index).shape, " must fit inside source ",
        raw(source).shape);
  const auto walk =
      index_walk("scatter_add", raw(values), raw(positions), raw(at_least_1d(out)), d);
  launch(x.device(), kernel::ScatterAdd<T>{walk, source.data(), out.mutable_data()});
  return out;
}

TINYTENSOR_DEFINE void ScatterAdd::reads(Reads& op) {
  if (op.needs(2)) op.input(1);
}

template <Floating T>
void ScatterAdd::backward(Backward<T>& op) const {
  if (op.needs(0)) op.give(0, op.grad);
  if (!op.needs(2)) return;
  const Shape& shape = op.shape(2);
  const Variable<Index> index = op.indices(1);
  if (index.numel() == 0) return op.give(2, Variable<T>(zeros<T>(shape, op.device(2))));
  Variable<T> gradient = gather(op.grad, dim, index);
  // The part of the source that the index does not cover was not used.
  for (int d = 0; d < gradient.dim() && d < shape.rank(); ++d) {
    if (gradient.size(d) == shape[d]) continue;
    gradient = filled_up(gradient, replaced(gradient.shape(), d, shape[d]), d);
  }
  if (gradient.dim() < shape.rank()) gradient = filled_up(reshape(gradient, {1}), shape, 0);
  op.give(2, reshape(gradient, shape));
}

TINYTENSOR_COMPILE_OP(Gather);
TINYTENSOR_COMPILE_OP(ScatterAdd);

}  // namespace tinytensor::detail
