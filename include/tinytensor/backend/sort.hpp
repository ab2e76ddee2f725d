// The kernels that rank the elements of lines: sorting, searching, and the best so far.
#pragma once

#include <cmath>

#include "tinytensor/backend/reduce.hpp"

namespace tinytensor::detail::kernel {

/// Writes the positions that sort the middle dimension of a dense [outer, count, inner] array. NaN
/// is larger than any number, and equal elements keep their order.
template <class T>
struct SortedPositions {
  Index* out;
  const T* in;
  Extent extent;
  bool descending;
};

/// Each element of a dense [outer, count, inner] array becomes the position of the largest or
/// smallest up to it. Ties go to the last, and NaN beats every number.
template <class T>
struct RunningBest {
  Index* out;
  const T* in;
  Extent extent;
  bool largest;

  /// Does one of the `outer * inner` lines.
  TINYTENSOR_INLINE void run_line(Index line) const {
    const auto [outer, count, inner] = extent;
    const Index first = line / inner * count * inner + line % inner;
    for (Index i = 0, best = 0; i < count; ++i) {
      const T value = in[first + i * inner];
      const T held = in[first + best * inner];
      const bool wins = largest ? value >= held : value <= held;
      if (wins || std::isnan(static_cast<double>(value))) best = i;
      out[first + i * inner] = best;
    }
  }
};

/// Finds where each of the dense [outer, inner] `values` belongs in its row of the dense
/// [outer, count] `sorted`: before the elements that equal it, or with `right` after them.
template <class T>
struct Bisect {
  Index* out;
  const T* sorted;
  const T* values;
  Extent extent;
  bool right;

  /// Does one of the `outer * inner` values. A NaN compares as it does in PyTorch's search.
  TINYTENSOR_INLINE void run_line(Index line) const {
    const T* const row = sorted + line / extent.inner * extent.count;
    const T value = values[line];
    Index low = 0;
    for (Index high = extent.count; low < high;) {
      const Index middle = low + (high - low) / 2;
      const bool comes_before = right ? row[middle] > value : row[middle] >= value;
      low = comes_before ? low : middle + 1;
      high = comes_before ? middle : high;
    }
    out[line] = low;
  }
};

}  // namespace tinytensor::detail::kernel
