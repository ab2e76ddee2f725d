// Gather and scatter on the CPU.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/backend/indexing.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Calls `visit(value offset, table offset)` for elements `begin` to `end - 1`.
template <class Visit>
void for_each_indexed(const IndexWalk& walk, Index begin, Index end, Visit visit) {
  const auto steps = walk.loop.steps();
  const auto entry_for = [&](Index at) {
    const Index position = walk.index[at];
    if (position < 0 || position >= walk.dim_size) [[unlikely]] {
      fail(walk.op, ": index ", Index{position}, " is out of range for dimension ", walk.dim,
           ", of size ", walk.dim_size);
    }
    return position * walk.dim_stride;
  };
  // One index for a whole dense row, as over a node's features: a loop that compilers vectorise.
  const bool whole_rows = steps[0] == 1 && steps[1] == 0 && steps[2] == 1;
  walk.loop.for_each_row(begin, end, [&](const auto& offsets, Index length) {
    const Index value = offsets[0];
    if (whole_rows) {
      const Index entry = offsets[2] + entry_for(offsets[1]);
      for (Index i = 0; i < length; ++i) visit(value + i, entry + i);
      return;
    }
    for (Index i = 0; i < length; ++i) {
      visit(value + i * steps[0], offsets[2] + i * steps[2] + entry_for(offsets[1] + i * steps[1]));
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

/// `Combine` on plain numbers. NaN wins a comparison, and integers wrap around.
template <class Combine, class T>
T combined(T held, T value) {
  if constexpr (requires { Combine::beats(value, held); }) {
    const T best = Combine::beats(value, held) ? value : held;
    return std::isnan(value) ? value : best;
  } else {
    using Ring = std::conditional_t<Floating<T>, T, std::uint64_t>;
    return static_cast<T>(Combine{}(static_cast<Ring>(held), static_cast<Ring>(value)));
  }
}

// One thread, so that repeated indices combine in a fixed order.
template <class T, class Combine>
void run(const Scatter<T, Combine>& scatter) {
  for_each_indexed(scatter.walk, 0, scatter.walk.count, [&](Index value, Index entry) {
    scatter.table[entry] = combined<Combine>(scatter.table[entry], scatter.values[value]);
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
