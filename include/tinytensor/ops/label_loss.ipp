// Defines what label_loss.hpp declares.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/autograd/graph_ops.hpp"
#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/label_loss.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/softmax.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/support/loss.hpp"
#include "tinytensor/ops/support/softmax.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

/// The kernels' view of an input of shape `shape`. The labels and the weight are row-major.
template <class T>
kernel::Labelled<T> labelled_rows(const LabelLoss& loss, const Shape& shape,
                                  const T* log_probabilities, const Tensor<Index>& labels,
                                  const Tensor<T>& weight) {
  return {to_string(loss.type), log_probabilities,
          labels.data(),        weight.data(),
          labels.numel(),       shape[class_dim(shape)],
          loss.ignore_index,    static_cast<T>(loss.smoothing)};
}

TINYTENSOR_DEFINE_COLD std::string LabelLoss::torch() const {
  return text("F.", to_string(type), "({0}, {1}", weighted ? ", weight={2}" : "",
              keyword("ignore_index", ignore_index, -100), reduction.spell(),
              keyword("label_smoothing", smoothing, 0), ')');
}

TINYTENSOR_DEFINE void LabelLoss::check_shapes(const Shape& shape, const Shape& labels,
                                               const RawTensor& weight) const {
  const std::string_view op = to_string(type);
  check(!shape.empty(), op, ": the input needs a dimension of classes");
  const Shape expected = erased(shape, class_dim(shape));
  check(labels == expected, op, ": input ", shape, " needs labels of shape ", expected, ", not ",
        labels);
  check(!weight.defined() || weight.shape == Shape{shape[class_dim(shape)]}, op, ": weight ",
        weight.shape, " must have one element for each class of input ", shape);
  check(smoothing >= 0 && smoothing <= 1, op, ": label_smoothing ", smoothing,
        " must be between 0 and 1");
}

template <Floating T>
Tensor<T> LabelLoss::forward(const Tensor<T>& x, const Tensor<Index>& labels,
                             const Tensor<T>& weight) {
  const Shape& shape = raw(x).shape;
  check_shapes(shape, labels.shape(), raw(weight));
  const Tensor<T> scores = from_logits()
                               ? softmax_along(x, class_dim(shape), true)
                               : with_strides(x, strides_with_innermost(shape, class_dim(shape)));
  const Tensor<T> total_weight = empty<T>({}, x.device());
  Tensor<T> loss = empty<T>(reduction.is_none() ? labels.shape() : Shape{}, x.device());
  launch(x.device(), kernel::LabelLoss<T>{labelled_rows(*this, shape, scores.data(),
                                                        row_major(labels), row_major(weight)),
                                          loss.mutable_data(), total_weight.mutable_data(),
                                          reduction.is_none(), reduction.is_mean()});
  if (from_logits()) log_probabilities = raw(scores);
  divisor = raw(total_weight);
  return loss;
}

template <class T>
Tensor<T> LabelLoss::gradient(const Backward<T>& op, const Tensor<T>& upstream,
                              bool of_logits) const {
  const Shape& shape = op.shape(0);
  Tensor<T> out =
      empty_strided<T>(shape, strides_with_innermost(shape, class_dim(shape)), upstream.device());
  launch(out.device(),
         kernel::LabelLossGradient<T>{
             labelled_rows(*this, shape, elements<T>(log_probabilities),
                           row_major(op.indices(1).value()), row_major(value_of(op.input(2)))),
             out.mutable_data(), row_major(upstream).data(), elements<T>(divisor),
             reduction.is_none(), of_logits});
  return out;
}

TINYTENSOR_DEFINE void LabelLoss::reads(Reads& op) {
  op.input(1);
  op.input(2);
  op.saved(log_probabilities, divisor);
}

template <Floating T>
void LabelLoss::backward(Backward<T>& op) const {
  if (grad_mode()) return give_with_ops(op);
  op.give_fused(0, gradient(op, op.grad.value(), from_logits()));
}

template <class T>
TINYTENSOR_COLD void LabelLoss::give_with_ops(Backward<T>& op) const {
  // The loss is linear in the log-probabilities, so its slopes there are constants.
  const GraphOps<T>& ops = graph_ops<T>();
  const int dim = class_dim(op.shape(0));
  const Variable<T> slopes =
      ops.mul(gradient(op, ones_like(op.grad.value()), false),
              ops.reshape(op.grad, reduction.is_none() ? replaced(op.shape(0), dim, 1) : Shape{}));
  if (!from_logits()) return op.give(0, slopes);
  // The logits are not kept, and what they came from may have changed since.
  const Variable<T> probabilities =
      ops.exp(ops.saved_log_softmax(op.node(), dim, log_probabilities));
  op.give(0, ops.sub(slopes, ops.mul(probabilities, ops.sum(slopes, dim))));
}

TINYTENSOR_COMPILE_OP(LabelLoss);

}  // namespace tinytensor::detail
