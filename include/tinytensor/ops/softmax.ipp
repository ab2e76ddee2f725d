// Defines what softmax.hpp declares.
#pragma once

#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/softmax.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/support/softmax.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string Softmax::torch() const {
  return text("torch.softmax({0}, dim=", dim, ')');
}

template <Floating T>
Tensor<T> Softmax::forward(const Tensor<T>& x) const {
  return softmax_along(x, wrap_dim("softmax", dim, x.shape()), false);
}

TINYTENSOR_DEFINE void Softmax::reads(Reads& op) { op.output(); }

template <class T>
TINYTENSOR_COLD void Softmax::give_with_ops(Backward<T>& op) const {
  const Variable<T> y = op.output();
  op.give(0, y * (op.grad - sum(y * op.grad, dim, true)));
}

template <Floating T>
void Softmax::backward(Backward<T>& op) const {
  if (grad_mode() || op.grad.numel() == 0) return give_with_ops(op);
  const Tensor<T> y = op.output().value();
  const Index classes = y.dim() == 0 ? 1 : y.size(dim);
  const Tensor<T> gradient = empty_like(y);
  Tensor<T> upstream = op.grad.value();
  if (!same_layout(upstream.shape(), upstream.strides(), gradient.strides())) {
    copy_into(gradient, upstream);
    upstream = gradient;
  }
  launch(y.device(), kernel::SoftmaxGradient<T>{gradient.mutable_data(), upstream.data(), y.data(),
                                                y.numel() / classes, classes});
  op.give_fused(0, gradient);
}

TINYTENSOR_DEFINE_COLD std::string LogSoftmax::torch() const {
  return text("torch.log_softmax({0}, dim=", dim, ')');
}

template <Floating T>
Tensor<T> LogSoftmax::forward(const Tensor<T>& x) const {
  return softmax_along(x, wrap_dim("log_softmax", dim, x.shape()), true);
}

TINYTENSOR_DEFINE void LogSoftmax::reads(Reads& op) { op.output(); }

template <Floating T>
void LogSoftmax::backward(Backward<T>& op) const {
  op.give(0, op.grad - exp(op.output()) * sum(op.grad, dim, true));
}

template <Floating T>
Variable<T> saved_log_softmax(const Node& op, int dim, const RawTensor& saved) {
  return variable<T>(OpNode::from_saved(new NodeOf<LogSoftmax, T>({dim}), op, saved));
}

TINYTENSOR_COMPILE_OP(Softmax);
TINYTENSOR_COMPILE_OP(LogSoftmax);

#ifdef TINYTENSOR_COMPILED
#define TINYTENSOR_ROW(T, ...) \
  template Variable<T> saved_log_softmax<T>(const Node&, int, const RawTensor&);
TINYTENSOR_FLOATING_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW
#endif

}  // namespace tinytensor::detail
