// Defines what backward.hpp declares.
#pragma once

#include <cstdint>

#include "tinytensor/autograd/backward.hpp"
#include "tinytensor/autograd/engine.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void backward(const NodePtr& root, const RawTensor& seed, bool default_seed) {
  check(root->requires_grad(),
        "backward: nothing here needs a gradient; was the graph built under a NoGradGuard, or "
        "without a leaf that has requires_grad?");
  const std::uint64_t root_serial = default_seed ? root->serial : 0;
  if (backward_hook != nullptr && backward_hook(root, seed, root_serial)) return;
  LeafAccumulator accumulator;
  observe_backward(root, seed, accumulator);
  accumulator.store(root_serial, root->value);
}

}  // namespace tinytensor::detail
