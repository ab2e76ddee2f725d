// Joins nodes that lose digits when they run one after the other.
#pragma once

#include <map>
#include <string>

#include "tinytensor/onnx/graph.hpp"

namespace tinytensor::detail::onnx {

/// Makes each Log of a ReduceSum a ReduceLogSum, which stays accurate when the sum is close to 1,
/// as in a log-softmax that is written out. The ReduceSum runs only if something else needs it.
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
