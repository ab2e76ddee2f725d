// Joins nodes that lose digits when they run one after the other.
#pragma once

#include <map>
#include <string>

#include "tinytensor/onnx/graph.hpp"

namespace tinytensor::detail::onnx {

/// Makes each Log of a ReduceSum a ReduceLogSum, which is how a log-softmax that is written out
/// keeps a result close to zero. The ReduceSum stays, and runs only if something else needs it.
inline void fuse_logarithms_of_sums(Graph& graph) {
  std::map<std::string, const Operation*> sums;
  for (const Operation& operation : graph.operations) {
    if (operation.type == "ReduceSum") sums[operation.outputs[0]] = &operation;
  }
  for (Operation& operation : graph.operations) {
    if (operation.type != "Log" || !sums.contains(operation.inputs[0])) continue;
    const Operation& sum = *sums[operation.inputs[0]];
    operation.type = "ReduceLogSum";
    operation.inputs = sum.inputs;
    operation.attributes = sum.attributes;
  }
}

}  // namespace tinytensor::detail::onnx
