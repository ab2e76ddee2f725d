// The export of a recurrent layer, one step after another. ONNX's own recurrent operators give only
// the last memory, and ONNX Runtime lacks them for doubles.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "tinytensor/onnx/export/shapes.hpp"

namespace tinytensor::detail::onnx::exporting {

/// The output, and an LSTM's memory.
using CellValues = std::array<Value, 2>;

/// One step, from the projections of the input and of the last output.
inline CellValues cell_step(const std::string& cell, Index width, const Value& input,
                            const Value& hidden, const CellValues& state) {
  const auto gate = [&](const Value& all, Index i) {
    return slice_of(all, 1, i * width, (i + 1) * width);
  };
  const Value total = input + hidden;
  if (cell == "tanh" || cell == "relu") return {node(cell == "tanh" ? "Tanh" : "Relu", {total})};
  const Value first = node("Sigmoid", {gate(total, 0)});
  const Value keep = node("Sigmoid", {gate(total, 1)});
  if (cell == "gru") {
    const Value candidate = node("Tanh", {gate(input, 2) + first * gate(hidden, 2)});
    return {candidate + keep * (state[0] - candidate)};
  }
  const Value memory = keep * state[1] + first * node("Tanh", {gate(total, 2)});
  return {node("Sigmoid", {gate(total, 3)}) * node("Tanh", {memory}), memory};
}

/// Every input is treated as packed rows, with time before the batch.
inline Value unrolled(const Op& op) {
  const Shape shape = op.shape("inputs");
  const Index width = shape[-1];
  const Index columns = shape[-2] * width;
  const Index batch = op.shape("hidden").numel() / width;
  const Index dim = op.integer("dim", 0);
  const Integers sizes =
      op.has("batch_sizes") ? op.integers("batch_sizes") : Integers(shape[dim], batch);
  const Value inputs = in_shape(
      dim == 0 ? op["inputs"] : transposed(op["inputs"], shape.rank(), 0, 1), {-1, columns});
  const Value weight = in_shape(op["weight"], {columns, width});
  const Value bias = op.has("bias") ? in_shape(op["bias"], {columns}) : Value();
  const std::size_t parts = op.has("memory") ? 2 : 1;
  CellValues state{in_shape(op["hidden"], {batch, width})};
  if (parts == 2) state[1] = in_shape(op["memory"], {batch, width});

  Integers starts{0};
  for (const Index size : sizes) starts.push_back(starts.back() + size);
  std::vector<Input> states(parts * sizes.size(), Value());
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const std::size_t time = op.flag("reverse") ? sizes.size() - 1 - i : i;
    const Index rows = sizes[time];
    CellValues active = state;
    for (std::size_t part = 0; part < parts && rows < batch; ++part) {
      active[part] = slice_of(state[part], 0, 0, rows);
    }
    const Value hidden = node("Gemm", {active[0], weight, bias}, {{"transB", Index{1}}});
    active = cell_step(op.word("cell", ""), width,
                       slice_of(inputs, 0, starts[time], starts[time + 1]), hidden, active);
    for (std::size_t part = 0; part < parts; ++part) {
      states[part * sizes.size() + time] = active[part];
      state[part] = rows == batch
                        ? active[part]
                        : node("Concat", {active[part], slice_of(state[part], 0, rows, batch)},
                               {{"axis", Index{0}}});
    }
  }
  const Value all = node("Concat", states, {{"axis", Index{0}}});
  if (dim == 0) return in_shape(all, op.result);
  return transposed(in_shape(all, {op.result[0], shape[1], batch, width}), 4, 1, 2);
}

inline Exports recurrences() {
  return {
      {"recurrence", "cell inputs weight hidden memory bias dim batch_sizes reverse", unrolled}};
}

}  // namespace tinytensor::detail::onnx::exporting
