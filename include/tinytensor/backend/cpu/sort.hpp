// Sorting, searching and the best so far, on the CPU.
#pragma once

#include <algorithm>
#include <cmath>

#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/scratch.hpp"
#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/backend/sort.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

// Each number is copied beside its position, so that the sort reads one dense array. The NaNs stay
// out of it, and keep their order at one end.
template <class T>
void run(const SortedPositions<T>& job) {
  struct Entry {
    T value;
    Index position;
  };
  const Index count = job.extent.count;
  const Index inner = job.extent.inner;
  const auto before = [descending = job.descending](const Entry& a, const Entry& b) {
    return a.value == b.value ? a.position < b.position : (a.value < b.value) != descending;
  };
  parallel_for(job.extent.outer * inner, 64 * count, [&](Index begin, Index end) {
    const Scratch<Entry> scratch(count);
    Entry* const entries = scratch.data();
    for (Index line = begin; line < end; ++line) {
      const Index first = line / inner * count * inner + line % inner;
      Index numbers = 0;
      Index nans = 0;
      for (Index i = 0; i < count; ++i) {
        const T value = job.in[first + i * inner];
        entries[std::isnan(value) ? count - ++nans : numbers++] = {value, i};
      }
      std::sort(entries, entries + numbers, before);
      std::reverse(entries + numbers, entries + count);
      const Index start = job.descending ? numbers : 0;
      for (Index i = 0; i < count; ++i) {
        const Index at = start + i < count ? start + i : start + i - count;
        job.out[first + i * inner] = entries[at].position;
      }
    }
  });
}

template <class T>
void run(const RunningBest<T>& job) {
  parallel_for(job.extent.outer * job.extent.inner, 4 * job.extent.count,
               [&](Index begin, Index end) {
                 for (Index line = begin; line < end; ++line) job.run_line(line);
               });
}

template <class T>
void run(const Bisect<T>& job) {
  parallel_for(job.extent.outer * job.extent.inner, 64, [&](Index begin, Index end) {
    for (Index line = begin; line < end; ++line) job.run_line(line);
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
