// Defines what statistics.hpp declares.
#pragma once

#include <algorithm>
#include <limits>
#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/statistics.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/support/reduce.hpp"
#include "tinytensor/ops/support/squares.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string Variance::torch() const {
  return over.spell(to_string(type), keyword("correction", correction, 1));
}

TINYTENSOR_DEFINE double Variance::degrees_of_freedom(const Shape& shape) const {
  return std::max(static_cast<double>(over.count(to_string(type), shape)) - correction, 0.0);
}

template <Floating T>
Tensor<T> Variance::forward(const Tensor<T>& x) const {
  const double freedom = degrees_of_freedom(x.shape());
  const Squares kind = type == OpType::var ? Squares::summed : Squares::rooted;
  const auto measure = [&](const Tensor<T>& distance) {
    const Tensor<T> variance = sum(distance * distance, over.dims, true) / freedom;
    return kind == Squares::summed ? variance : sqrt(variance);
  };
  const Tensor<T> distance = x - mean(x, over.dims, true);
  const Tensor<T> spread =
      freedom > 0 ? measure_squares(distance, kind, measure) : measure(distance);
  return reshaped(spread, over.result_shape(to_string(type), x.shape(), over.keepdim));
}

TINYTENSOR_DEFINE void Variance::reads(Reads& op) const {
  op.input(0);
  if (type == OpType::std) op.output();
}

template <Floating T>
void Variance::backward(Backward<T>& op) const {
  const Variable<T> x = op.input(0);
  // Where the deviation is zero, so is its gradient, as in PyTorch.
  const Variable<T> twice =
      type == OpType::var ? 2 * op.grad : where(op.output() == 0, 0, op.grad / op.output());
  const Variable<T> slope = over.kept(twice, x.shape()) / degrees_of_freedom(x.shape());
  op.give(0, (x - mean(x, over.dims, true)) * slope);
}

// PyTorch wants the dimensions listed.
TINYTENSOR_DEFINE_COLD std::string LogSumExp::torch() const {
  Reduction listed = over;
  for (int d = 0; d < std::max(rank, 1) && over.dims.empty(); ++d) listed.dims.push_back(d);
  return listed.spell("logsumexp");
}

template <Floating T>
Tensor<T> LogSumExp::forward(const Tensor<T>& x) {
  rank = x.dim();
  const Tensor<T> largest = reduce<kernel::Largest>(over, "logsumexp", x);
  const Tensor<T> shift = where(abs(largest) == std::numeric_limits<T>::infinity(), 0, largest);
  return log(sum(exp(x - over.kept(shift, x.shape())), over.dims, over.keepdim)) + shift;
}

TINYTENSOR_DEFINE void LogSumExp::reads(Reads& op) {
  op.input(0);
  op.output();
}

template <Floating T>
void LogSumExp::backward(Backward<T>& op) const {
  const Shape& shape = op.shape(0);
  op.give(0, exp(op.input(0) - over.kept(op.output(), shape)) * over.kept(op.grad, shape));
}

TINYTENSOR_COMPILE_OP(Variance);
TINYTENSOR_COMPILE_OP(LogSumExp);

}  // namespace tinytensor::detail
