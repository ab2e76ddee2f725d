// Defines what adaptive_max_pool.hpp declares.
#pragma once

#include <algorithm>
#include <vector>

#include "tinytensor/ops/adaptive_max_pool.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE Tensor<Index> equal_windows(Index size, Index count) {
  const auto first = [&](Index window) { return window * size / count; };
  const auto last = [&](Index window) { return ceil_div((window + 1) * size, count) - 1; };
  Index longest = 0;
  for (Index window = 0; window < count; ++window) {
    longest = std::max(longest, last(window) - first(window) + 1);
  }
  std::vector<Index> positions;
  for (Index window = 0; window < count; ++window) {
    for (Index i = 0; i < longest; ++i)
      positions.push_back(std::min(first(window) + i, last(window)));
  }
  return {{count * longest}, positions};
}

}  // namespace tinytensor::detail
