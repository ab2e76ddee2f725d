// Defines what probability_loss.hpp declares.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/activation.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/probability_loss.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/softmax.hpp"
#include "tinytensor/ops/support/loss.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor::detail {

/// `-log(sigmoid(x))`. Past this threshold, softplus is linear even in double.
template <class X>
X surprise(const X& x) {
  return softplus(-x, {.threshold = 40});
}

/// `x * factor`, where an undefined factor is 1.
template <class X>
X times(const X& x, const X& factor) {
  return factor.defined() ? x * factor : x;
}

TINYTENSOR_DEFINE_COLD std::string BinaryCrossEntropy::torch() const {
  return text("F.", to_string(type), "({0}, {1}", weighted ? ", weight={2}" : "", reduction.spell(),
              balanced ? ", pos_weight={3}" : "", ')');
}

template <Floating T>
Tensor<T> BinaryCrossEntropy::forward(const Tensor<T>& x, const Tensor<T>& target,
                                      const Tensor<T>& weight, const Tensor<T>& pos_weight) const {
  constexpr std::string_view op = to_string(type);
  const Shape& shape = raw(x).shape;
  check_target_shape(op, shape, target.shape());
  for (const Shape& other : {weight.shape(), pos_weight.shape()}) {
    check(broadcast_shapes(op, shape, other) == shape, op, ": weight ", other,
          " does not broadcast to input ", shape);
  }
  const Tensor<T> terms = times(target, pos_weight) * surprise(x) + (1 - target) * surprise(-x);
  return reduction.reduce(times(terms, weight));
}

TINYTENSOR_DEFINE void BinaryCrossEntropy::reads(Reads& op) {
  op.input(0);
  if (op.needs(0)) op.input(1);
  op.input(2);
  op.input(3);
}

template <Floating T>
void BinaryCrossEntropy::backward(Backward<T>& op) const {
  const Variable<T> x = op.input(0);
  const Variable<T> grad = times(reduction.per_term(op.grad, x.numel()), op.input(2));
  if (op.needs(0)) {
    const Variable<T> positive = times(op.input(1), op.input(3));
    op.give(0, ((1 - op.input(1)) * sigmoid(x) - positive * sigmoid(-x)) * grad);
  }
  if (op.needs(1)) op.give(1, (op.has(3) ? op.input(3) * surprise(x) - surprise(-x) : -x) * grad);
}

template <class X>
X by_class(const X& x, const X& weight) {
  if (!weight.defined()) return x;
  return x * reshape(weight, replaced(filled(x.dim(), 1), class_dim(x.shape()), weight.numel()));
}

TINYTENSOR_DEFINE_COLD std::string SoftCrossEntropy::torch() const {
  return text("F.cross_entropy({0}, {1}", weighted ? ", weight={2}" : "", reduction.spell(),
              keyword("label_smoothing", smoothing, 0), ')');
}

template <class X>
X SoftCrossEntropy::mass(const X& target, const X& weight) const {
  const auto classes = static_cast<double>(target.size(class_dim(target.shape())));
  return by_class(smoothing == 0 ? target : target * (1 - smoothing) + smoothing / classes, weight);
}

template <Floating T>
Tensor<T> SoftCrossEntropy::forward(const Tensor<T>& x, const Tensor<T>& target,
                                    const Tensor<T>& weight) const {
  const Shape& shape = raw(x).shape;
  check(!shape.empty(), "cross_entropy: the input needs a dimension of classes");
  const int dim = class_dim(shape);
  check(target.shape() == shape, "cross_entropy: input ", shape, " and probabilities ",
        raw(target).shape, " must have the same shape; labels are int64");
  check(!weight.defined() || weight.shape() == Shape{shape[dim]}, "cross_entropy: weight ",
        raw(weight).shape, " must have one element for each class of input ", shape);
  check(smoothing >= 0 && smoothing <= 1, "cross_entropy: label_smoothing ", smoothing,
        " must be between 0 and 1");
  return reduction.reduce(-sum(log_softmax(x, dim) * mass(target, weight), dim));
}

TINYTENSOR_DEFINE void SoftCrossEntropy::reads(Reads& op) {
  op.input(0);
  if (op.needs(0)) op.input(1);
  op.input(2);
}

template <Floating T>
void SoftCrossEntropy::backward(Backward<T>& op) const {
  const int dim = class_dim(op.shape(0));
  const Variable<T> grad = reduction.is_none()
                               ? unsqueeze(op.grad, dim)
                               : reduction.per_term(op.grad, erased(op.shape(0), dim).numel());
  if (op.needs(0)) {
    const Variable<T> wanted = mass(op.input(1), op.input(2));
    op.give(0, (softmax(op.input(0), dim) * sum(wanted, dim, true) - wanted) * grad);
  }
  if (op.needs(1)) {
    op.give(1, by_class(log_softmax(op.input(0), dim), op.input(2)) * (grad * (smoothing - 1)));
  }
}

TINYTENSOR_COMPILE_OP(BinaryCrossEntropy);
TINYTENSOR_COMPILE_OP(SoftCrossEntropy);

}  // namespace tinytensor::detail
