// Separates weights that an exporter stored once only because their values were equal.
//
// PyTorch keeps one of them, and makes each other one an Identity of it, under its own name. Left
// so, all the zero biases of a new model would be fine-tuned as one. A weight that the model really
// shares is read directly by each node, and stays one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/onnx/graph.hpp"

namespace tinytensor::detail::onnx {

/// Replaces each such Identity with an initializer. The graph must have passed `check_support`.
inline void untie_equal_weights(Graph& graph, std::uintmax_t max_bytes) {
  std::uintmax_t bytes = 0;
  std::map<std::string, Initializer> weights;
  for (const Initializer& initializer : graph.initializers) {
    const RawTensor& value = initializer.value;
    bytes += value.byte_count();
    if (is_floating(value.dtype) && value.shape.rank() > 0) weights[initializer.name] = initializer;
  }
  // The caller may replace an initializer that is also an input, and its Identity must follow.
  for (const Port& port : graph.inputs) weights.erase(port.name);
  std::set<std::string> outputs;
  for (const Port& port : graph.outputs) outputs.insert(port.name);
  std::map<std::string, std::size_t> readers;
  for (const Operation& operation : graph.operations) {
    for (const std::string& name : operation.inputs) ++readers[name];
  }

  std::vector<Operation> kept;
  for (Operation& operation : graph.operations) {
    // The last reader keeps the weight, which nothing would use otherwise.
    const bool copies = operation.type == "Identity" && !operation.in_branch &&
                        weights.contains(operation.inputs[0]) &&
                        !outputs.contains(operation.outputs[0]) && readers[operation.inputs[0]] > 1;
    if (!copies) {
      kept.push_back(std::move(operation));
      continue;
    }
    const Initializer& original = weights[operation.inputs[0]];
    --readers[operation.inputs[0]];
    bytes += original.value.byte_count();
    check(bytes <= max_bytes, "the tensors need more than the limit of ", max_bytes,
          " bytes, which the option max_bytes sets");
    graph.initializers.push_back({operation.outputs[0], clone(original.value), original.type});
    graph.untied.push_back(operation.outputs[0]);
    graph.untied_from.push_back(operation.inputs[0]);
  }
  graph.operations = std::move(kept);
}

}  // namespace tinytensor::detail::onnx
