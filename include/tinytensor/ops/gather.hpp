// Reading and adding at positions given by an index tensor.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/backend/cpu/indexing.hpp"
#include "tinytensor/ops/slice.hpp"

namespace tinytensor {
namespace detail {

template <class T>
Tensor<T> at_least_1d(const Tensor<T>& x) {
  return x.dim() == 0 ? view(x, {1}, {1}) : x;
}

/// `values` covers the shape of `index`, which has the table's rank. None has rank 0.
inline kernel::IndexWalk index_walk(std::string_view op, const RawTensor& values,
                                    const RawTensor& index, const RawTensor& table, int dim) {
  check(index.shape.rank() == table.shape.rank(), op, ": index ", index.shape,
        " must have as many dimensions as input ", table.shape);
  for (int d = 0; d < index.shape.rank(); ++d) {
    check(d == dim || index.shape[d] <= table.shape[d], op, ": index ", index.shape,
          " is larger than input ", table.shape, " in dimension ", d);
  }
  return {op,
          {index.shape, {values.strides, index.strides, replaced(table.strides, dim, 0)}},
          index.numel(),
          static_cast<const Index*>(index.data()),
          dim,
          table.shape[dim],
          table.strides[dim]};
}

struct Gather {
  static constexpr OpType type = OpType::gather;
  Index dim;

  [[nodiscard]] std::string torch() const { return text("torch.gather({0}, ", dim, ", {1})"); }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<Index>& index) const {
    const int d = wrap_dim("gather", dim, x.shape());
    Tensor<T> out = empty<T>(index.shape(), x.device());
    if (index.numel() == 0) return out;
    const auto walk = index_walk("gather", raw(at_least_1d(out)), raw(at_least_1d(index)),
                                 raw(at_least_1d(x)), d);
    launch(x.device(), kernel::Gather<T>{walk, out.mutable_data(), x.data()});
    return out;
  }

  template <class T>
  void backward(Backward<T>& op) const {
    op.give(0, scatter_add(zeros<T>(op.shape(0), op.device(0)), dim, op.indices(1), op.grad));
  }
};

struct ScatterAdd {
  static constexpr OpType type = OpType::scatter_add;
  Index dim;

  [[nodiscard]] std::string torch() const {
    return text("torch.scatter_add({0}, ", dim, ", {1}, {2})");
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<Index>& index, const Tensor<T>& source) const {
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

  template <class T>
  void backward(Backward<T>& op) const {
    if (op.needs(0)) op.give(0, op.grad);
    if (!op.needs(2)) return;
    const Shape& shape = op.shape(2);
    if (op.shape(1).numel() == 0) return op.give(2, Variable<T>(zeros<T>(shape, op.device(2))));
    Variable<T> gradient = gather(op.grad, dim, op.indices(1));
    // The part of the source that the index does not cover was not used.
    for (int d = 0; d < gradient.dim() && d < shape.rank(); ++d) {
      if (gradient.size(d) == shape[d]) continue;
      gradient =
          spread(gradient, replaced(gradient.shape(), d, shape[d]), {d, 0, gradient.size(d), 1});
    }
    if (gradient.dim() < shape.rank()) {
      gradient = spread(reshape(gradient, {1}), shape, {0, 0, 1, 1});
    }
    op.give(2, reshape(gradient, shape));
  }
};

}  // namespace detail

/// `out[i][j] = input[index[i][j]][j]` for `dim` 0, and likewise for the others.
template <Operand X, OperandOf<std::int64_t> Indices>
auto gather(const X& input, Integer dim, const Indices& index) {
  return detail::apply(detail::Gather{dim}, input, index);
}

/// A copy of `input` with `out[index[i][j]][j] += source[i][j]` for `dim` 0, and so on.
template <NumericOperand X, OperandOf<std::int64_t> Indices, OperandLike<X> Source>
auto scatter_add(const X& input, Integer dim, const Indices& index, const Source& source) {
  return detail::apply(detail::ScatterAdd{dim}, input, index, source);
}

}  // namespace tinytensor
