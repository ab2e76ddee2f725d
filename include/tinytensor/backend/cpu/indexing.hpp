// Gather and scatter on the CPU.
#pragma once

#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/backend/indexing.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Calls `visit(value offset, table offset)` for elements `begin` to `end - 1`.
template <class Visit>
void for_each_indexed(const IndexWalk& walk, Index begin, Index end, Visit visit) {
  const auto steps = walk.loop.steps();
  walk.loop.for_each_row(begin, end, [&](const auto& offsets, Index length) {
    for (Index i = 0; i < length; ++i) {
      const Index position = walk.index[offsets[1] + i * steps[1]];
      if (position < 0 || position >= walk.dim_size) [[unlikely]] {
        fail(walk.op, ": index ", Index{position}, " is out of range for dimension ", walk.dim,
             ", of size ", walk.dim_size);
      }
      visit(offsets[0] + i * steps[0], offsets[2] + i * steps[2] + position * walk.dim_stride);
    }
  });
}

template <class T>
void run(const Gather<T>& gather) {
  parallel_for(gather.walk.count, 2, [&](Index begin, Index end) {
    for_each_indexed(gather.walk, begin, end,
                     [&](Index value, Index entry) { gather.values[value] = gather.table[entry]; });
  });
}

// One thread, so that repeated indices add in a fixed order.
template <class T>
void run(const ScatterAdd<T>& scatter) {
  for_each_indexed(scatter.walk, 0, scatter.walk.count, [&](Index value, Index entry) {
    scatter.table[entry] += scatter.values[value];
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
