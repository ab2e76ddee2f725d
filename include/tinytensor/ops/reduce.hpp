// Sums and means, and what all reductions share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/backend/cpu/reduce.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/elementwise.hpp"

namespace tinytensor {
namespace detail {

/// The dimensions that a reduction works on. None listed means all, as in PyTorch.
struct Reduction {
  Shape dims;
  bool keepdim = false;

  [[nodiscard]] unsigned bits(std::string_view op, const Shape& shape) const {
    return dims.empty() ? ~0U : dimension_bits(op, dims, shape);
  }

  /// `shape` with the reduced dimensions at size 1, or without them.
  [[nodiscard]] TINYTENSOR_NOINLINE Shape result_shape(std::string_view op, const Shape& shape,
                                                       bool keep) const {
    const unsigned reduced = bits(op, shape);
    Shape out;
    for (int d = 0; d < shape.rank(); ++d) {
      if (!has_bit(reduced, d) || keep) out.push_back(has_bit(reduced, d) ? 1 : shape[d]);
    }
    return out;
  }

  /// How many elements go into each result.
  [[nodiscard]] Index count(std::string_view op, const Shape& shape) const {
    const unsigned reduced = bits(op, shape);
    Index terms = 1;
    for (int d = 0; d < shape.rank(); ++d) terms *= has_bit(reduced, d) ? shape[d] : 1;
    return terms;
  }

  /// A result or its gradient, shaped to broadcast against the input.
  template <Operand X>
  X kept(const X& result, const Shape& shape) const {
    return keepdim || dims.empty() ? result : reshape(result, result_shape({}, shape, true));
  }

  /// The call in PyTorch; `extra` is further keyword arguments.
  [[nodiscard]] TINYTENSOR_COLD std::string spell(std::string_view function,
                                                  std::string_view extra = {}) const {
    const std::string where = dims.empty() && !keepdim ? "" : ", dim=" + dims_literal(dims);
    return text("torch.", function, "({0}", where, extra, keyword("keepdim", keepdim, false), ')');
  }

  /// Works in memory order, where each run of neighbouring reduced dimensions takes one pass.
  template <class Combine, class T>
  TINYTENSOR_NOINLINE Tensor<T> run(std::string_view op, const Tensor<T>& x) const {
    const unsigned reduced = bits(op, x.shape());
    const Shape order = stride_order(x.shape(), x.strides());
    Tensor<T> current = row_major(permuted(x, order));
    for (int last = x.dim(), first = last; last > 0; last = first = first - 1) {
      while (first > 0 && has_bit(reduced, order[first - 1])) --first;
      Shape shape = current.shape();
      const auto extent = kernel::Extent::around(shape, first, last);
      if (extent.count == 1) continue;
      for (int d = first; d < last; ++d) shape[d] = 1;
      const Tensor<T> next = empty<T>(shape, x.device());
      launch(x.device(), kernel::Reduce<T, Combine>{next.mutable_data(), current.data(), extent});
      current = next;
    }
    if (raw(current).storage == raw(x).storage) current = current.clone();
    return reshaped(permuted(current, inverse_permutation(order)),
                    result_shape(op, x.shape(), keepdim));
  }
};

struct Sum {
  static constexpr OpType type = OpType::sum;
  Reduction over;

  [[nodiscard]] std::string torch() const { return over.spell("sum"); }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return over.run<kernel::Plus>("sum", x);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    op.give(0, expand(over.kept(op.grad, op.shape(0)), op.shape(0)));
  }
};

struct Mean {
  static constexpr OpType type = OpType::mean;
  Reduction over;

  [[nodiscard]] std::string torch() const { return over.spell("mean"); }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return over.run<kernel::Plus>("mean", x) / over.count("mean", x.shape());
  }

  template <class T>
  void backward(Backward<T>& op) const {
    const Variable<T> each = op.grad / over.count("mean", op.shape(0));
    op.give(0, expand(over.kept(each, op.shape(0)), op.shape(0)));
  }
};

}  // namespace detail

/// The sum over `dims`, or over everything. Bools are counted, as int64.
template <Operand X>
auto sum(const X& input, const Dims& dims = {}, Flag keepdim = false) {
  if constexpr (OperandOf<X, bool>) {
    return detail::apply(detail::Sum{{dims, keepdim}}, cast<std::int64_t>(input));
  } else {
    return detail::apply(detail::Sum{{dims, keepdim}}, input);
  }
}

/// The mean over `dims`, or over everything.
template <FloatingOperand X>
X mean(const X& input, const Dims& dims = {}, Flag keepdim = false) {
  return detail::apply(detail::Mean{{dims, keepdim}}, input);
}

}  // namespace tinytensor
