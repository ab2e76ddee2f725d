// Copies a block of a matrix into panels: a few columns each, with their rows one after another.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "tinytensor/backend/cpu/axis.hpp"
#include "tinytensor/backend/cpu/prefetch.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

// A block of A and the packed block of B stay in the second-level cache, and a panel in the first.
inline constexpr Index most_rows = 96;
inline constexpr Index most_depth = 320;
inline constexpr Index most_columns = 256;

/// Room for `depth` rows of `columns` columns, in panels `width` wide. The last panel may be
/// narrower, but is padded with zeros to whole vectors.
template <class T>
struct Panels {
  T* data;
  Index depth;
  Index columns;
  Index width;
  Index vector_width;

  [[nodiscard]] T* starting_at(Index column) const { return data + column * depth; }
  [[nodiscard]] Index width_at(Index column) const {
    return std::min(width, round_up(columns - column, vector_width));
  }
};

/// Packs the dense rows that start at `from + rows[k]`. It reads each once, from end to end.
template <class T>
TINYTENSOR_NOINLINE void pack_rows(const Panels<T>& panels, const T* from, const Index* rows) {
  const Index padded = round_up(panels.columns, panels.vector_width);
  vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
    for (Index k = 0; k < panels.depth; ++k) {
      const Index later = rows[k] + 4 * (rows[panels.depth > 1] - rows[0]);
      for (Index left = 0; left < panels.columns; left += panels.width) {
        const Index width = std::min(panels.width, padded - left);
        T* const to = panels.starting_at(left) + k * width;
        for (Index j = 0; j < width; j += P::width) {
          prefetch(from, later + left + j);
          P::load(from + rows[k] + left + j, panels.columns - left - j).store(to + j);
        }
      }
    }
  });
}

/// Copies `depth` neighbouring elements of each of four columns into four lanes of a panel.
/// Element `k` goes to the panel's row `rows[k]`.
template <class T>
void pack_four_columns(T* panel, Index width, const Index* rows, const T* b, const Index* columns,
                       Index depth) {
  using P = math::Pack<T, 4 * sizeof(T)>;
  using V = typename P::Vector;
  const std::array<const T*, 4> from{b + columns[0], b + columns[1], b + columns[2],
                                     b + columns[3]};
  Index k = 0;
  for (; k + 4 <= depth; k += 4) {
    // The next four columns, a line of each in turn.
    prefetch(from[k / 4 % 4], k + 4 * (columns[1] - columns[0]));
    const V p = P::load(from[0] + k).v;
    const V q = P::load(from[1] + k).v;
    const V r = P::load(from[2] + k).v;
    const V s = P::load(from[3] + k).v;
    const V pq_low = __builtin_shufflevector(p, q, 0, 4, 1, 5);
    const V pq_high = __builtin_shufflevector(p, q, 2, 6, 3, 7);
    const V rs_low = __builtin_shufflevector(r, s, 0, 4, 1, 5);
    const V rs_high = __builtin_shufflevector(r, s, 2, 6, 3, 7);
    P::of(__builtin_shufflevector(pq_low, rs_low, 0, 1, 4, 5)).store(panel + rows[k] * width);
    P::of(__builtin_shufflevector(pq_low, rs_low, 2, 3, 6, 7)).store(panel + rows[k + 1] * width);
    P::of(__builtin_shufflevector(pq_high, rs_high, 0, 1, 4, 5)).store(panel + rows[k + 2] * width);
    P::of(__builtin_shufflevector(pq_high, rs_high, 2, 3, 6, 7)).store(panel + rows[k + 3] * width);
  }
  for (; k < depth; ++k) {
    for (std::size_t j = 0; j < 4; ++j) panel[rows[k] * width + j] = from[j][k];
  }
}

/// Whether each column fills one stretch of memory, in whatever order, as a convolution's weights
/// do. If so, `order` lists the rows in that order.
inline bool find_memory_order(Index* order, const Index* rows, Index depth) {
  std::fill_n(order, depth, -1);
  for (Index k = 0; k < depth; ++k) {
    const Index place = rows[k] - rows[0];
    if (place < 0 || place >= depth || order[place] >= 0) return false;
    order[place] = k;
  }
  return true;
}

/// Packs the block whose element (k, j) is `from[rows[k] + columns[j]]`.
template <class T>
void pack_columns(const Panels<T>& panels, const T* from, const Index* rows, const Index* columns) {
  const Index depth = panels.depth;
  std::array<Index, most_depth> order;
  const bool dense_columns = find_memory_order(order.data(), rows, depth);
  for (Index left = 0; left < panels.columns; left += panels.width) {
    const Index lanes = std::min(panels.width, panels.columns - left);
    const Index width = panels.width_at(left);
    const Index* const offsets = columns + left;
    T* const panel = panels.starting_at(left);
    if (lanes < width) std::fill_n(panel, depth * width, T{0});
    Index j = 0;
    for (; dense_columns && j + 4 <= lanes; j += 4) {
      pack_four_columns(panel + j, width, order.data(), from + rows[0], offsets + j, depth);
    }
    for (Index k = 0; k < depth && j < lanes; ++k) {
      const T* const row = from + rows[k];
      for (Index rest = j; rest < lanes; ++rest) panel[k * width + rest] = row[offsets[rest]];
    }
  }
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
