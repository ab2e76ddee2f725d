// Splits loops between threads.
#pragma once

#include <algorithm>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail {

/// How many parts to cut a job into. `work` is roughly in processor cycles.
Index parts_for(Index work);

using RangeFunction = void (*)(const void* body, Index begin, Index end);

/// Cuts `count` items into `parts` even ranges, and calls `function` on each. A range goes to the
/// same thread in every call, unless that thread is late. So a range must not wait for one that
/// has not begun.
void run_ranges(Index count, Index parts, RangeFunction function, const void* body);

/// Calls `body(begin, end)` on ranges that cover `count` items, each of about `cost` cycles. Loops
/// started inside it run serially. The ranges depend only on the arguments and the number of
/// threads, so results repeat.
template <class Body>
void parallel_for(Index count, Index cost, const Body& body) {
  if (count <= 0) return;
  const auto run = [](const void* erased, Index begin, Index end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  run_ranges(count, std::min(count, parts_for(count * cost)), run, &body);
}

/// Calls `body(part)` for each part, on any thread.
template <class Body>
void for_each_part(Index parts, const Body& body) {
  const auto run = [](const void* erased, Index part, Index /*end*/) {
    (*static_cast<const Body*>(erased))(part);
  };
  if (parts > 0) run_ranges(parts, parts, run, &body);
}

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/backend/cpu/parallel.ipp"
#endif
