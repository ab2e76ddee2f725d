// Ops that pick whole slices by their numbers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tinytensor/ops/gather.hpp"

namespace tinytensor {

/// The options of `embedding`.
struct EmbeddingOptions {
  /// A row that gets no gradient.
  std::optional<std::int64_t> padding_idx = {};
  /// Divides each row's gradient by the number of times that it was used.
  bool scale_grad_by_freq = false;
};

namespace detail {

/// A list of positions along `dim`, repeated along the other dimensions of `shape`.
template <class Indices>
Indices along(const Indices& positions, int dim, const Shape& shape) {
  return expand(reshape(positions, replaced(filled(shape.rank(), 1), dim, shape[dim])), shape);
}

/// The slices of `x` at `positions` along `dim`, in the memory order of `x`.
template <class T>
Tensor<T> take_slices(std::string_view op, const Tensor<T>& x, int dim,
                      const Tensor<Index>& positions, bool keep_order = false) {
  const Shape shape = replaced(x.shape(), dim, positions.numel());
  check_shape(op, shape);
  const Shape order = stride_order(x.shape(), keep_order ? x.strides() : filled(x.dim(), 0));
  Tensor<T> out = empty_strided<T>(shape, strides_in_order(shape, order), x.device());
  const Tensor<Index> index = along(positions, dim, shape);
  launch(x.device(), kernel::Gather<T>{index_walk(op, raw(out), raw(index), raw(x), dim),
                                       out.mutable_data(), x.data()});
  return out;
}

/// The gradient of `take_slices`, for an input with `size` slices.
template <class T>
Variable<T> add_slices(const Variable<T>& grad, int dim, const Tensor<Index>& positions,
                       Index size) {
  return scatter_add(zeros<T>(replaced(grad.shape(), dim, size), grad.device()), dim,
                     along(positions, dim, grad.shape()), grad);
}

struct IndexSelect {
  static constexpr OpType type = OpType::index_select;
  Index dim;

  [[nodiscard]] std::string torch() const {
    return text("torch.index_select({0}, ", dim, ", {1})");
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<Index>& index) const {
    const int d = wrap_dim("index_select", dim, x.shape());
    check(index.dim() <= 1, "index_select: index ", raw(index).shape, " must be a vector");
    if (x.dim() > 0) return take_slices("index_select", x, d, index);
    check(index.numel() == 1, "index_select: a tensor with no dimensions takes one index");
    return reshaped(take_slices("index_select", at_least_1d(x), 0, index), {});
  }

  template <class T>
  void backward(Backward<T>& op) const {
    const Shape& shape = op.shape(0);
    if (shape.empty()) return op.give(0, op.grad);
    const int d = wrap_dim("index_select", dim, shape);
    op.give(0, add_slices(op.grad, d, op.indices(1).value(), shape[d]));
  }
};

struct Embedding {
  static constexpr OpType type = OpType::embedding;
  EmbeddingOptions options;

  [[nodiscard]] std::string torch() const {
    return text("F.embedding({0}, {1}",
                options.padding_idx ? text(", padding_idx=", *options.padding_idx) : "",
                keyword("scale_grad_by_freq", options.scale_grad_by_freq, false), ')');
  }

  template <class T>
  Tensor<T> forward(const Tensor<Index>& indices, const Tensor<T>& weight) const {
    const Shape& table = raw(weight).shape;
    check(table.rank() == 2, "embedding: weight ", table, " must be [rows, features]");
    if (const auto& row = options.padding_idx) {
      check(*row >= -table[0] && *row < table[0], "embedding: padding_idx ", *row,
            " is out of range for weight ", table);
    }
    return reshaped(take_slices("embedding", weight, 0, indices),
                    joined(indices.shape(), {table[1]}));
  }

  template <class T>
  void backward(Backward<T>& op) const {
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
      gradient =
          slice_scatter(gradient, zeros<T>({1, table[1]}, gradient.device()), 0, row, row + 1);
    }
    op.give(1, gradient);
  }
};

}  // namespace detail

/// The slices of `input` at the positions that the vector `index` lists along `dim`.
template <Operand X, OperandOf<std::int64_t> Indices>
auto index_select(const X& input, Integer dim, const Indices& index) {
  return detail::apply(detail::IndexSelect{dim}, input, index);
}

/// The rows of `weight` that `indices` names, in the shape of `indices`.
template <OperandOf<std::int64_t> Indices, FloatingOperand Weight>
auto embedding(const Indices& indices, const Weight& weight, const EmbeddingOptions& options = {}) {
  return detail::apply(detail::Embedding{options}, indices, weight);
}

}  // namespace tinytensor
