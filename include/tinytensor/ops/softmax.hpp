// Softmax and its logarithm.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/backend/cpu/attention.hpp"
#include "tinytensor/backend/cpu/softmax.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/reduce.hpp"

namespace tinytensor {
namespace detail {

/// Dense strides under which `dim` varies fastest, and the other dimensions keep their order.
inline Shape strides_with_innermost(const Shape& shape, int dim) {
  if (dim >= shape.rank() - 1) return row_major_strides(shape);
  const Shape moved = row_major_strides(joined(erased(shape, dim), {shape[dim]}));
  return inserted(erased(moved, shape.rank() - 1), dim, 1);
}

/// The result lies with `dim` innermost.
template <class T>
Tensor<T> softmax_along(const Tensor<T>& x, int dim, bool logarithm) {
  const Shape& shape = raw(x).shape;
  const Shape strides = strides_with_innermost(shape, dim);
  Tensor<T> out = empty_strided<T>(shape, strides, x.device());
  if (x.numel() == 0) return out;
  const Index classes = shape.empty() ? 1 : shape[dim];
  launch(x.device(), kernel::Softmax<T>{out.mutable_data(), with_strides(x, strides).data(),
                                        x.numel() / classes, classes, logarithm});
  return out;
}

struct Softmax {
  static constexpr OpType type = OpType::softmax;
  Index dim;

  [[nodiscard]] std::string torch() const { return text("torch.softmax({0}, dim=", dim, ')'); }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return softmax_along(x, wrap_dim("softmax", dim, x.shape()), false);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    const Variable<T> y = op.output();
    if (grad_mode() || y.numel() == 0)
      return op.give(0, y * (op.grad - sum(y * op.grad, dim, true)));
    const Tensor<T> weights = y.value();
    const Index classes = y.dim() == 0 ? 1 : y.size(dim);
    const Tensor<T> gradient = empty_like(weights);
    copy_into(gradient, op.grad.value());
    launch(y.device(), kernel::AttentionWeightsGradient<T>{gradient.mutable_data(), weights.data(),
                                                           y.numel() / classes, classes, T{1}});
    op.give_fused(0, gradient);
  }
};

struct LogSoftmax {
  static constexpr OpType type = OpType::log_softmax;
  Index dim;

  [[nodiscard]] std::string torch() const { return text("torch.log_softmax({0}, dim=", dim, ')'); }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return softmax_along(x, wrap_dim("log_softmax", dim, x.shape()), true);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    op.give(0, op.grad - exp(op.output()) * sum(op.grad, dim, true));
  }
};

}  // namespace detail

/// Probabilities along `dim`, computed without overflow.
template <FloatingOperand X>
X softmax(const X& input, Integer dim) {
  return detail::apply(detail::Softmax{dim}, input);
}

/// The logarithm of `softmax`, computed without overflow or underflow.
template <FloatingOperand X>
X log_softmax(const X& input, Integer dim) {
  return detail::apply(detail::LogSoftmax{dim}, input);
}

}  // namespace tinytensor
