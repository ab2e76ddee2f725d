// Defines what masking.hpp declares.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/formulas/functions.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/masking.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/support/broadcast.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/support/map.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/ops/where.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string MaskedFill::torch() const {
  return filler.spell("{0}.masked_fill({1}, {2})", 2, true);
}

template <Element T>
Tensor<T> MaskedFill::forward(const Tensor<T>& x, const Tensor<bool>& mask,
                              const Tensor<T>& given) const {
  const Tensor<T> value = filler.value("masked_fill", given, x.device());
  check(value.dim() == 0, "masked_fill: value ", raw(value).shape, " must have no dimensions");
  return map("masked_fill", Choose{}, value, x, mask);
}

TINYTENSOR_DEFINE void MaskedFill::reads(Reads& op) { op.input(1); }

template <Floating T>
void MaskedFill::backward(Backward<T>& op) const {
  if (op.needs(0)) give_summed(op, 0, where(op.mask(1), 0, op.grad));
  if (op.needs(2)) op.give(2, sum_to(where(op.mask(1), op.grad, 0), {}));
}

TINYTENSOR_DEFINE_COLD std::string Triangle::torch() const {
  return text("torch.", to_string(type), "({0}", keyword("diagonal", diagonal, 0), ')');
}

template <Element T>
Tensor<T> Triangle::forward(const Tensor<T>& x) const {
  check(x.dim() >= 2, to_string(type), ": input ", raw(x).shape, " needs two dimensions");
  const Index rows = x.size(-2);
  const Index columns = x.size(-1);
  // The mask is constant along each diagonal, so one line of it serves, read at a slant.
  Tensor<bool> line = zeros<bool>({rows + columns}, x.device());
  const Index edge = rows + std::clamp(diagonal, -rows, columns);
  const Index first = type == OpType::tril ? 0 : edge;
  const Index end = type == OpType::tril ? std::min(edge + 1, rows + columns) : rows + columns;
  fill(view(line, {end - first}, {1}, first), true);
  const Tensor<bool> kept = row_major(view(line, {rows, columns}, {-1, 1}, rows));
  return where(kept, x, T{0});
}

template <Floating T>
void Triangle::backward(Backward<T>& op) const {
  op.give(0, detail::apply(*this, op.grad));
}

/// The shape under which the weight broadcasts against the input.
TINYTENSOR_DEFINE Shape slopes_shape(const Shape& input, const Shape& weight) {
  const Index channels = input.rank() < 2 ? 1 : input[1];
  check(weight.rank() <= 1 && (weight.numel() == 1 || weight.numel() == channels), "prelu: weight ",
        weight, " must be one number, or one for each channel of input ", input);
  return weight.numel() == 1 ? Shape{} : replaced(filled(input.rank() - 1, 1), 0, channels);
}

template <Floating T>
Tensor<T> Prelu::forward(const Tensor<T>& x, const Tensor<T>& weight) {
  return where(x > 0, x, x * reshaped(weight, slopes_shape(x.shape(), weight.shape())));
}

TINYTENSOR_DEFINE void Prelu::reads(Reads& op) {
  op.input(0);
  if (op.needs(0)) op.input(1);
}

template <Floating T>
void Prelu::backward(Backward<T>& op) {
  const Shape shape = slopes_shape(op.shape(0), op.shape(1));
  const Variable<bool> positive = op.input(0) > 0;
  if (op.needs(0)) op.give(0, where(positive, op.grad, op.grad * in_shape(op.input(1), shape)));
  if (op.needs(1)) {
    op.give(1, in_shape(sum_to(where(positive, 0, op.input(0) * op.grad), shape), op.shape(1)));
  }
}

template <Numeric T>
Tensor<T> ClampBetween::forward(const Tensor<T>& x, const Tensor<T>& low, const Tensor<T>& high) {
  check(low.defined() || high.defined(), "clamp: at least one of min and max must be given");
  const Tensor<T> raised = low.defined() ? maximum(x, low) : x;
  return high.defined() ? minimum(raised, high) : raised;
}

TINYTENSOR_DEFINE void ClampBetween::reads(Reads& op) { op.all_inputs(); }

template <Floating T>
void ClampBetween::backward(Backward<T>& op) {
  const Tensor<T> x = op.input(0).value();
  const Tensor<T> low = value_of(op.input(1));
  const Tensor<T> high = value_of(op.input(2));
  const auto give = [&](std::size_t operand, const Tensor<bool>& chosen) {
    give_summed(op, operand, where(chosen, op.grad, 0));
  };
  const bool both = op.has(1) && op.has(2);
  if (op.needs(0)) give(0, both ? (x >= low) & (x <= high) : op.has(1) ? x >= low : x <= high);
  if (op.needs(1)) give(1, both ? (x < low) & (low < high) : x < low);
  if (op.needs(2)) give(2, both ? (x > high) | (high < low) : x > high);
}

TINYTENSOR_COMPILE_OP(MaskedFill);
TINYTENSOR_COMPILE_OP(Triangle);
TINYTENSOR_COMPILE_OP(Prelu);
TINYTENSOR_COMPILE_OP(ClampBetween);

}  // namespace tinytensor::detail
