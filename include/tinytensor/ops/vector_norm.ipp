// Defines what vector_norm.hpp declares.
#pragma once

#include <cmath>
#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/extremes.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/support/squares.hpp"
#include "tinytensor/ops/vector_norm.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string VectorNorm::torch() const {
  return over.spell("linalg.vector_norm", keyword("ord", order, 2));
}

template <class T>
Tensor<T> VectorNorm::measure(const Tensor<T>& x) const {
  const auto total = [&](const Tensor<T>& terms) { return sum(terms, over.dims, true); };
  if (order == 2) {
    return measure_squares(x, Squares::rooted, [&](const auto& y) { return sqrt(total(y * y)); });
  }
  if (order == 0) return total(cast<T>(x != 0));
  if (order == 1) return total(abs(x));
  if (std::isinf(order)) {
    return order > 0 ? amax(abs(x), over.dims, true) : amin(abs(x), over.dims, true);
  }
  // Powers of floats are taken in double, where they are far from overflowing.
  return cast<T>(pow(sum(pow(cast<double>(abs(x)), order), over.dims, true), 1 / order));
}

template <Floating T>
Tensor<T> VectorNorm::forward(const Tensor<T>& x) const {
  check(!std::isnan(order), "vector_norm: the order is NaN");
  const Shape shape = over.result_shape("vector_norm", x.shape(), over.keepdim);
  check(over.count("vector_norm", x.shape()) > 0 || (order >= 0 && !std::isinf(order)),
        "vector_norm: order ", order, " has no value for the empty vectors of ", x.shape());
  return reshaped(measure(x), shape);
}

TINYTENSOR_DEFINE void VectorNorm::reads(Reads& op) const {
  if (order != 0) op.input(0);
  if (order != 0 && order != 1) op.output();
}

template <Floating T>
void VectorNorm::backward(Backward<T>& op) const {
  const Shape& shape = op.shape(0);
  if (order == 0) return op.give(0, Variable<T>(zeros<T>(shape, op.device(0))));
  const Variable<T> grad = over.kept(op.grad, shape);
  const Variable<T> x = op.input(0);
  const auto sign = [&] { return cast<T>(x.value() > 0) - cast<T>(x.value() < 0); };
  if (order == 1) return op.give(0, grad * sign());
  const Variable<T> norm = over.kept(op.output(), shape);
  if (order == 2) return op.give(0, grad * where(norm == 0, 0, x / norm));
  if (std::isinf(order)) {
    const Tensor<T> size = abs(x.value());
    const Tensor<T> chosen = cast<T>((size == norm.value()) | (size != size));
    return op.give(0, grad * (sign() * chosen / sum(chosen, over.dims, true)));
  }
  const auto power = [](const Variable<T>& base, double to) { return pow(cast<double>(base), to); };
  const auto slope = order < 1
                         ? cast<double>(sign()) * where(x == 0, 0, power(x * sign(), order - 1))
                     : order < 2 ? cast<double>(sign()) * power(x * sign(), order - 1)
                                 : cast<double>(x) * power(abs(x), order - 2);
  const auto share = order < 1 ? cast<double>(grad) * power(norm, 1 - order)
                               : where(norm == 0, 0, cast<double>(grad) / power(norm, order - 1));
  op.give(0, cast<T>(slope * share));
}

TINYTENSOR_COMPILE_OP(VectorNorm);

}  // namespace tinytensor::detail
