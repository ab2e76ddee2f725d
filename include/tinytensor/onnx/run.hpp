// The state of one run of a graph.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <vector>

#include "tinytensor/onnx/call.hpp"
#include "tinytensor/onnx/patterns.hpp"
#include "tinytensor/onnx/spare_memory.hpp"

namespace tinytensor::detail::onnx {

/// Tensors, each with ONNX's number for its element type in the file.
struct Slots {
  std::vector<AnyVariable> values;
  std::vector<Index> types;
};

template <class T>
struct Run {
  const Graph& graph;
  Slots slots;
  /// For each slot, how many reads of it are still to come. Being wanted counts as one.
  std::vector<std::size_t> readers;
  /// For each operation, whether it was computed together with an earlier one.
  std::vector<bool> done;
  SpareMemory spare{};

  /// Null unless the slot holds `T` on the CPU, and is not empty.
  [[nodiscard]] const RawTensor* real(std::size_t slot) const {
    if (slot == Wiring::none || !slots.values[slot].template holds<T>()) return nullptr;
    const RawTensor& value = node_of(slots.values[slot])->value;
    return value.device().is_cpu() && value.numel() > 0 ? &value : nullptr;
  }

  /// The slot's only element, if broadcasting it would add no dimension to `rank`.
  [[nodiscard]] std::optional<T> number(std::size_t slot, int rank) const {
    const RawTensor* const value = real(slot);
    if (value == nullptr || value->numel() != 1 || value->shape.rank() > rank) return {};
    return *static_cast<const T*>(value->data());
  }

  /// Whether the pattern is still to be computed, only its result is needed, and its numbers are
  /// right. `rank` is that of its `x`.
  [[nodiscard]] bool allows(const Pattern& pattern, int rank) const {
    for (const Wiring::Step* step : pattern.steps) {
      if (done[step->operation]) return false;
    }
    for (const auto& [slot, expected] : pattern.numbers) {
      const std::optional<T> found = number(slot, rank);
      const double rounding = std::numeric_limits<T>::epsilon() * expected;
      if (!found || !(std::abs(*found - expected) <= rounding)) return false;
    }
    return readers[pattern.result()] > 0 && pattern.is_closed(readers);
  }

  /// The step's inputs as they are now, narrow or missing.
  [[nodiscard]] Slots inputs_of(const Wiring::Step& step) const {
    Slots inputs;
    const std::size_t count = graph.operations[step.operation].inputs.size();
    inputs.values.reserve(count);
    inputs.types.reserve(count);
    for (std::size_t i = 0; i < count; ++i) {
      const std::size_t slot = step.inputs[i];
      inputs.values.push_back(slot == Wiring::none ? AnyVariable() : slots.values[slot]);
      inputs.types.push_back(slot == Wiring::none ? 0 : slots.types[slot]);
    }
    return inputs;
  }

  /// The call refers to `inputs`. Without any, it serves to read attributes.
  [[nodiscard]] Call<T> call(const Wiring::Step& step, const Slots& inputs = {}) const {
    return {graph.operations[step.operation], graph.opset, inputs.values, inputs.types};
  }

  /// Records what these steps computed together. It has the file's type of the slot `like`.
  void finish(const std::vector<const Wiring::Step*>& steps, const RawTensor& result,
              std::size_t like) {
    for (const Wiring::Step* step : steps) {
      done[step->operation] = true;
      for (const std::size_t slot : step->inputs) {
        if (const RawTensor* const input = real(slot)) note_update(result, *input);
      }
    }
    const std::size_t slot = steps.back()->outputs[0];
    slots.types[slot] = slots.types[like];
    slots.values[slot] = any_leaf(result);
    node_of(slots.values[slot])->name = graph.operations[steps.back()->operation].outputs[0];
  }
};

}  // namespace tinytensor::detail::onnx
