// Defines what parallel.hpp declares.
#pragma once

#include <algorithm>

#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/pool.hpp"
#include "tinytensor/backend/threads.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE Index parts_for(Index work) {
  constexpr Index work_per_part = 15000;
  if (work < 2 * work_per_part || inside_parallel_loop()) return 1;
  return std::min<Index>(get_num_threads(), work / work_per_part);
}

TINYTENSOR_DEFINE void run_ranges(Index count, Index parts, RangeFunction function,
                                  const void* body) {
  if (parts == 1) return function(body, 0, count);
  pool().run({count, parts, function, body});
}

}  // namespace tinytensor::detail
