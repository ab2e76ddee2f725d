// Ops that depend on the order along a dimension: flip, cumsum and topk.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/backend/cpu/scan.hpp"
#include "tinytensor/ops/extremes.hpp"

namespace tinytensor {
namespace detail {

struct Flip {
  static constexpr OpType type = OpType::flip;
  Shape dims;

  [[nodiscard]] std::string torch() const { return text("torch.flip({0}, ", dims, ')'); }

  // Only this copy ever sees the negative strides.
  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    const unsigned flipped = dimension_bits("flip", dims, x.shape());
    Shape strides = x.strides();
    Index last = 0;
    for (int d = 0; d < x.dim(); ++d) {
      if (!has_bit(flipped, d)) continue;
      last += (x.size(d) - 1) * strides[d];
      strides[d] = -strides[d];
    }
    Tensor<T> out = empty_like(x);
    copy_into(out, view(x, x.shape(), strides, last));
    return out;
  }

  template <class T>
  void backward(Backward<T>& op) const {
    op.give(0, detail::apply(*this, op.grad));
  }
};

struct Cumsum {
  static constexpr OpType type = OpType::cumsum;
  Index dim;

  [[nodiscard]] std::string torch() const { return text("torch.cumsum({0}, dim=", dim, ')'); }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    const auto extent = kernel::Extent::around(x.shape(), wrap_dim("cumsum", dim, x.shape()));
    Tensor<T> out = empty<T>(x.shape(), x.device());
    launch(x.device(), kernel::RunningSum<T>{out.mutable_data(), row_major(x).data(), extent});
    return out;
  }

  template <class T>
  void backward(Backward<T>& op) const {
    op.give(0, flip(cumsum(flip(op.grad, dim), dim), dim));
  }
};

/// The indices of `topk`.
struct TopIndices {
  static constexpr OpType type = OpType::topk;
  Index count;
  Index dim;
  bool largest;

  [[nodiscard]] std::string torch() const {
    return text("torch.topk({0}, ", count, keyword("dim", dim, -1),
                keyword("largest", largest, true), ").indices");
  }

  template <class T>
  Tensor<Index> forward(const Tensor<T>& x) const {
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
};

}  // namespace detail

/// A copy with the order reversed along `dims`.
template <Operand X>
X flip(const X& input, const Dims& dims) {
  return detail::apply(detail::Flip{dims}, input);
}

/// The running sum along `dim`. Bools are counted, as int64.
template <Operand X>
auto cumsum(const X& input, Integer dim) {
  if constexpr (OperandOf<X, bool>) {
    return detail::apply(detail::Cumsum{dim}, cast<std::int64_t>(input));
  } else {
    return detail::apply(detail::Cumsum{dim}, input);
  }
}

/// The `k` largest or smallest elements along `dim`, best first, and their positions. NaN is the
/// largest, and ties go to the first.
template <NumericOperand X>
ValuesAndIndices<X> topk(const X& input, Integer k, Integer dim = -1, Flag largest = true) {
  const auto indices = detail::apply(detail::TopIndices{k, dim, largest}, input);
  return {gather(input, dim, indices), indices};
}

}  // namespace tinytensor
