// Defines what recurrence.hpp declares.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/autograd/grad.hpp"
#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/copy.hpp"
#include "tinytensor/ops/graph_ops.hpp"
#include "tinytensor/ops/join.hpp"
#include "tinytensor/ops/matmul.hpp"
#include "tinytensor/ops/recurrence.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/support/steps.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

inline kernel::Cell cell_named(std::string_view name) {
  using kernel::Cell;
  if (name == "lstm") return Cell::lstm;
  if (name == "gru") return Cell::gru;
  check(name == "tanh" || name == "relu", "recurrence: there is no cell \"", name, '"');
  return name == "tanh" ? Cell::tanh : Cell::relu;
}

/// The operands that both kernels read, checked and dense.
template <class T>
class RecurrentOperands {
 public:
  RecurrentOperands(const Recurrence& op, const Shape& inputs, const Tensor<T>& weight,
                    const Tensor<T>& hidden, const Tensor<T>& memory)
      : weight_(row_major(weight)), hidden_(row_major(hidden)), memory_(row_major(memory)) {
    const kernel::Cell cell = cell_named(op.cell);
    const Index width = inputs[-1];
    const Shape rows = part(inputs, 0, inputs.rank() - 2);
    const std::vector<Index>& sizes = op.order.batch_sizes;
    const Shape batch = sizes.empty() ? erased(rows, op.order.dim) : Shape{sizes[0]};
    const Index length = sizes.empty() ? rows[op.order.dim] : static_cast<Index>(sizes.size());
    if (!sizes.empty()) starts_.push_back(0);
    for (const Index size : sizes) starts_.push_back(starts_.back() + size);
    const bool batch_first = op.order.dim == 1;
    layer = {cell,
             {length, batch.numel(), batch_first ? 1 : batch.numel(), batch_first ? length : 1,
              sizes.empty() ? nullptr : starts_.data(), op.order.reverse},
             width,
             weight_.data(),
             hidden_.data(),
             memory_.data()};
    const Index gates = kernel::gates_of(cell);
    const Shape state = joined(batch, {width});
    check(inputs[-2] == gates && layer.sequences.rows() == rows.numel() &&
              weight.shape() == Shape{gates, width, width} && hidden.shape() == state &&
              (cell != kernel::Cell::lstm || raw(memory).shape == state),
          "recurrence: inputs ", inputs, " do not fit weight ", raw(weight).shape, " and state ",
          raw(hidden).shape);
  }
  RecurrentOperands(const RecurrentOperands&) = delete;
  RecurrentOperands& operator=(const RecurrentOperands&) = delete;
  ~RecurrentOperands() = default;

  kernel::RecurrentLayer<T> layer{};

 private:
  Tensor<T> weight_, hidden_, memory_;
  std::vector<Index> starts_;
};

// The checker defines this function, from PyTorch's ops.
TINYTENSOR_DEFINE_COLD std::string Recurrence::torch() const {
  const std::vector<Index>& sizes = order.batch_sizes;
  return text("recurrence(\"", cell, "\", {0}, {1}, {2}, {3}, {4}", keyword("dim", order.dim, 0),
              sizes.empty() ? "" : ", batch_sizes=" + list_literal(sizes),
              keyword("reverse", order.reverse, false), ')');
}

template <Floating T>
Tensor<T> Recurrence::forward(const Tensor<T>& inputs, const Tensor<T>& weight,
                              const Tensor<T>& hidden, const Tensor<T>& memory,
                              const Tensor<T>& bias) {
  const Shape shape = inputs.shape();
  const RecurrentOperands<T> operands(*this, shape, weight, hidden, memory);
  const kernel::Cell kind = operands.layer.cell;
  check(!bias.defined() || bias.shape() == Shape{shape[-2], shape[-1]}, "recurrence: bias ",
        raw(bias).shape, " does not fit inputs ", shape);
  const Index parts = kind == kernel::Cell::lstm ? 2 : 1;
  Tensor<T> states = empty<T>(joined({parts}, erased(shape, shape.rank() - 2)), inputs.device());
  const Tensor<T> noted =
      takes_notes ? empty<T>(replaced(shape, -2, kernel::notes_of(kind)), inputs.device())
                  : Tensor<T>();
  launch(inputs.device(),
         kernel::Recurrence<T>{operands.layer, row_major(inputs).data(), row_major(bias).data(),
                               states.mutable_data(), noted.mutable_data()});
  notes = raw(noted);
  return states;
}

TINYTENSOR_DEFINE void Recurrence::reads(Reads& op) {
  for (std::size_t i = 1; i <= 3; ++i) op.input(i);
  op.output();
  op.saved(notes);
}

/// Takes the steps again with ordinary ops, and differentiates those.
template <class T>
TINYTENSOR_COLD void Recurrence::give_with_ops(Backward<T>& op) const {
  const bool create_graph = grad_mode();
  const GradModeGuard with_graph(true);
  // One operand may have been computed from another. Copies keep their gradients apart.
  std::array<Variable<T>, 5> own;
  std::vector<Variable<T>> learning;
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (op.has(i)) own[i] = clone(op.input(i));
    if (op.needs(i)) learning.push_back(own[i]);
  }
  CellState<T> state{own[2], own[3]};
  const auto steps = take_steps(step_of<T>(cell), order, flatten(own[0], -2), flatten(own[1], 0, 1),
                                op.has(4) ? flatten(own[4]) : own[4], state);
  std::vector<Variable<T>> parts{joined_steps(steps[0], order)};
  if (op.has(3)) parts.push_back(joined_steps(steps[1], order));
  const std::vector<Variable<T>> gradients = gradients_of<T>(
      stack(parts, 0), learning, {.grad_outputs = op.grad, .create_graph = create_graph});
  for (std::size_t i = 0, next = 0; i < own.size(); ++i) {
    if (op.needs(i)) op.give(i, gradients[next++]);
  }
}

template <Floating T>
void Recurrence::backward(Backward<T>& op) const {
  if (grad_mode() || !takes_notes) return give_with_ops(op);
  const Shape shape = op.shape(0);
  const RecurrentOperands<T> operands(*this, shape, op.input(1).value(), op.input(2).value(),
                                      value_of(op.input(3)));
  const Index rows = operands.layer.sequences.rows();
  const Device device = op.device(0);
  const auto room = [&](bool wanted, const Shape& sizes) {
    return wanted ? empty<T>(sizes, device) : Tensor<T>();
  };
  const Tensor<T> to_inputs = room(true, shape);
  const Tensor<T> to_products = room(operands.layer.cell == kernel::Cell::gru, shape);
  const Tensor<T> multiplied = room(op.needs(1), {rows, shape[-1]});
  const Tensor<T> to_hidden = room(op.needs(2), op.shape(2));
  const Tensor<T> to_memory = room(op.needs(3), op.shape(2));
  launch(device, kernel::RecurrenceGradient<T>{
                     operands.layer, op.output().value().data(), elements<T>(notes),
                     row_major(op.grad.value()).data(), to_inputs.mutable_data(),
                     to_products.mutable_data(), multiplied.mutable_data(),
                     to_hidden.mutable_data(), to_memory.mutable_data()});
  // The weight and the bias get the gradients of all steps at once.
  const Tensor<T> each =
      reshaped(to_products.defined() ? to_products : to_inputs, {rows, shape[-2] * shape[-1]});
  if (op.needs(0)) op.give_fused(0, to_inputs);
  if (op.needs(1)) {
    op.give_fused(1, reshaped(matmul(permuted(each, {1, 0}), multiplied), op.shape(1)));
  }
  if (op.needs(2)) op.give_fused(2, to_hidden);
  if (op.needs(3)) op.give_fused(3, to_memory);
  if (op.needs(4)) op.give_fused(4, reshaped(sum(each, 0), op.shape(4)));
}

TINYTENSOR_COMPILE_OP(Recurrence);

}  // namespace tinytensor::detail
