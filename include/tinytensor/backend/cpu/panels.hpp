// Copies a block of a matrix into panels: a few columns each, with their rows one after another.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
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

/// The multiple of `unit`, at most `most`, that cuts `total` into the fewest and most even steps.
inline Index even_step(Index total, Index most, Index unit) {
  if (total <= most) return total;
  const Index units = ceil_div(total, unit);
  return ceil_div(units, ceil_div(units, most / unit)) * unit;
}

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

/// Packs the dense rows that start at `from + rows[k]`. It takes a few at a time: one alone would
/// put a cache line in each panel, and those lines often compete for one set of the cache.
template <class T>
TINYTENSOR_NOINLINE void pack_rows(const Panels<T>& panels, const T* from, const Index* rows) {
  constexpr Index at_once = 8;
  const Index padded = round_up(panels.columns, panels.vector_width);
  const Index ahead = 2 * at_once * (rows[panels.depth > 1] - rows[0]);
  vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
    for (Index first = 0; first < panels.depth; first += at_once) {
      const Index last = std::min(first + at_once, panels.depth);
      for (Index left = 0; left < panels.columns; left += panels.width) {
        const Index width = std::min(panels.width, padded - left);
        T* to = panels.starting_at(left) + first * width;
        for (Index k = first; k < last; ++k, to += width) {
          const T* const row = from + rows[k] + left;
          for (Index j = 0; j < width; j += P::width) {
            prefetch(row, ahead + j);
            P::load(row + j, panels.columns - left - j).store(to + j);
          }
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

#ifdef TINYTENSOR_X86
/// The same for eight columns of floats, whose two groups of four lie in the halves of a vector.
template <std::same_as<float> T>
TINYTENSOR_AVX2 void pack_eight_columns(T* panel, Index width, const Index* rows, const T* b,
                                        const Index* columns, Index depth) {
  using P = math::Pack<T, 32>;
  using V = typename P::Vector;
  using Half = math::Pack<T, 16>;
  std::array<const T*, 8> from;
#pragma GCC unroll 8
  for (std::size_t j = 0; j < 8; ++j) from[j] = b + columns[j];
  const Index apart = columns[1] - columns[0];
  Index k = 0;
  for (; k + 4 <= depth; k += 4) {
    // The eight columns after the next, a line of two of them in turn.
    const Index ahead = (16 + k / 2 % 8) * apart + k;
    prefetch(from[0], ahead);
    prefetch(from[1], ahead);
    V in[4];
#pragma GCC unroll 4
    for (std::size_t j = 0; j < 4; ++j) {
      in[j] = __builtin_shufflevector(Half::load(from[j] + k).v, Half::load(from[j + 4] + k).v, 0,
                                      1, 2, 3, 4, 5, 6, 7);
    }
    const V low[] = {__builtin_shufflevector(in[0], in[1], 0, 8, 1, 9, 4, 12, 5, 13),
                     __builtin_shufflevector(in[0], in[1], 2, 10, 3, 11, 6, 14, 7, 15)};
    const V high[] = {__builtin_shufflevector(in[2], in[3], 0, 8, 1, 9, 4, 12, 5, 13),
                      __builtin_shufflevector(in[2], in[3], 2, 10, 3, 11, 6, 14, 7, 15)};
#pragma GCC unroll 2
    for (Index j = 0; j < 2; ++j) {
      P::of(__builtin_shufflevector(low[j], high[j], 0, 1, 8, 9, 4, 5, 12, 13))
          .store(panel + rows[k + 2 * j] * width);
      P::of(__builtin_shufflevector(low[j], high[j], 2, 3, 10, 11, 6, 7, 14, 15))
          .store(panel + rows[k + 2 * j + 1] * width);
    }
  }
  for (; k < depth; ++k) {
    for (Index j = 0; j < 8; ++j) panel[rows[k] * width + j] = b[columns[j] + k];
  }
}
#endif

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
#ifdef TINYTENSOR_X86
    if constexpr (std::same_as<T, float>) {
      const bool has_avx2 = active_isa().load(std::memory_order_relaxed) != Isa::portable;
      for (; dense_columns && has_avx2 && j + 8 <= lanes; j += 8) {
        pack_eight_columns(panel + j, width, order.data(), from + rows[0], offsets + j, depth);
      }
    }
#endif
    for (; dense_columns && j + 4 <= lanes; j += 4) {
      pack_four_columns(panel + j, width, order.data(), from + rows[0], offsets + j, depth);
    }
    for (Index k = 0; k < depth && j < lanes; ++k) {
      const T* const row = from + rows[k];
      for (Index rest = j; rest < lanes; ++rest) panel[k * width + rest] = row[offsets[rest]];
    }
  }
}

/// Packs the rows of `from` that start at row `first`. `columns` lists the columns' offsets, and
/// `dense_rows` says that they follow each other.
template <class T>
TINYTENSOR_NOINLINE void pack_block(const Panels<T>& panels, const T* from, const Axis& rows,
                                    Index first, const Index* columns, bool dense_rows) {
  std::array<Index, most_depth> offsets;
  rows.list(first, panels.depth, offsets.data());
  if (dense_rows) return pack_rows(panels, from + columns[0], offsets.data());
  pack_columns(panels, from, offsets.data(), columns);
}

/// What a product without a bias adds to a block's rows.
template <class T>
alignas(64) inline constexpr std::array<T, most_columns> no_bias{};

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
