// The per-thread switch that keeps CPU kernels on the thread that calls them.
#pragma once

#include <utility>

#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail {

TINYTENSOR_EXPORT inline bool& inside_parallel_loop() {
  static thread_local bool inside = false;
  return inside;
}

/// While one lives, the kernels that this thread launches leave the thread pool alone.
struct ParallelLoopMark {
  bool before = std::exchange(inside_parallel_loop(), true);
  ~ParallelLoopMark() { inside_parallel_loop() = before; }
};

}  // namespace tinytensor::detail
