// How a recurrent layer goes through its input.
#pragma once

#include <vector>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail {

/// Where the steps of a batch of sequences lie, and in which order they are taken.
struct StepOrder {
  /// The dimension of time.
  int dim = 0;
  /// For packed sequences, how many rows each step has. Otherwise empty.
  std::vector<Index> batch_sizes{};
  bool reverse = false;
};

}  // namespace tinytensor::detail
