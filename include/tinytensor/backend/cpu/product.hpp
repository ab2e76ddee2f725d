// Cuts a matrix product into blocks that fit the caches, and shares them between threads.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "tinytensor/backend/cpu/axis.hpp"
#include "tinytensor/backend/cpu/panels.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/product_operands.hpp"
#include "tinytensor/backend/cpu/scratch.hpp"
#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/backend/cpu/tile.hpp"
#include "tinytensor/backend/cpu/wide_product.hpp"
#include "tinytensor/backend/cpu/wide_split.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Computes a rectangle of C on one thread. Its top and its height are even, unless it ends C.
/// A is read where it lies, and B is packed into panels.
template <class T>
class BlockedProduct {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the tables are listed before use.
  explicit BlockedProduct(const Product<T>& product) : product_(product) {}

  TINYTENSOR_NOINLINE void run(Index top, Index bottom, Index left, Index right) {
    choose_method(right - left);
    const Index depth = product_.a_depth.size();
    const Index depth_step = choose_depth_step();
    // With no depth there is still the bias, or zeros, to write.
    const Index slice_count = depth == 0 ? 1 : ceil_div(depth, depth_step);
    const Index column_step = most_columns / panel_width_ * panel_width_;
    const Index slice_size =
        depth_step * std::min(column_step, round_up(right - left, tiles_.vector_width));
    const Index at_once = slices_at_once(bottom - top, slice_count, slice_size);
    const Scratch<T> room((pairs_ == Pairs::none ? at_once : 3) * slice_size);
    lookahead_.pace(ceil_div(bottom - top, pairs_ == Pairs::rows ? 16 : 8) *
                    ceil_div(right - left, panel_width_) * slice_count);
    for (Index column = left; column < right; column += column_step) {
      const Index columns = std::min(column_step, right - column);
      product_.b_columns.list(column, columns, b_columns_.data());
      for (Index done = 0; done < slice_count; done += at_once) {
        const Index count = std::min(at_once, slice_count - done);
        for (Index i = 0; i < count; ++i) {
          const Index k = (done + i) * depth_step;
          prepare(slices_[i], k,
                  {room.data() + i * slice_size, std::min(depth_step, depth - k), columns,
                   panel_width_, tiles_.vector_width});
        }
        for (Index row = top; row < bottom; row += most_rows) {
          multiply_block(count, row, std::min(most_rows, bottom - row), column);
        }
      }
    }
  }

 private:
  static constexpr Index most_slices = 4;

  /// A stretch of the depth, ready for the tiles.
  struct Slice {
    Index first;
    Panels<T> panels;
    const T* b;
    Index steps;
    std::array<Index, most_depth> a_depth;
  };

  void choose_method(Index columns) {
    const Index vectors = ceil_div(columns, tiles_.vector_width);
    panel_width_ = even_step(vectors, tiles_.most_vectors, 1) * tiles_.vector_width;
    // Laying B out for pairs takes enough rows to repay it. Pairs sum in another order, so the
    // whole product decides, and equal rows give equal bits.
    if (tiles_.can_pair(product_.b_columns.size()) && product_.a_rows.size() >= 32) {
      const Index unit = product_.depth_unit;
      if (product_.a_rows.has_pairs()) pairs_ = Pairs::rows;
      if (product_.a_depth.has_pairs() && (unit == 1 || unit % 2 == 0)) pairs_ = Pairs::depth;
    }
  }

  [[nodiscard]] Index choose_depth_step() const {
    const bool halved = pairs_ == Pairs::depth;
    const Index unit = std::max<Index>(product_.depth_unit, halved ? 2 : 1);
    return even_step(product_.a_depth.size(), std::max(halved ? most_depth : tiles_.depth, unit),
                     unit);
  }

  /// With several slices of B at hand, a block of C is finished while it is in the cache. A short C
  /// stays there anyway.
  [[nodiscard]] Index slices_at_once(Index rows, Index slice_count, Index slice_size) const {
    if (pairs_ != Pairs::none || slice_count == 1 || rows <= 512) return 1;
    return std::clamp<Index>(most_depth * most_columns / slice_size, 1, most_slices);
  }

  void prepare(Slice& slice, Index first, const Panels<T>& panels) {
    slice.first = first;
    slice.panels = panels;
    slice.b = pack_b(panels, first);
    if (pairs_ != Pairs::none) {
      T* const paired = panels.starting_at(panel_width_);
      tiles_.pair_up(paired, slice.b, panels.depth, panel_width_, pairs_);
      slice.b = paired;
    }
    slice.steps = list(product_.a_depth, first, panels.depth, Pairs::depth, slice.a_depth.data());
  }

  /// Multiplies `height` rows of A by the first `count` slices.
  void multiply_block(Index count, Index row, Index height, Index column) {
    const Index rows = list(product_.a_rows, row, height, Pairs::rows, a_rows_.data());
    product_.c_rows.list(row, height, c_rows_.data());
    for (const Slice& slice : std::span(slices_.data(), count)) {
      const Panels<T>& panels = slice.panels;
      const Ahead ahead = ahead_of(slice);
      const bool adds = product_.accumulate || slice.first > 0;
      for (Index j = 0; j < panels.columns; j += panel_width_) {
        const T* bias = product_.bias == nullptr ? no_bias<T>.data() : product_.bias + column + j;
        tiles_.multiply({rows, std::min(panel_width_, panels.columns - j), slice.steps, product_.a,
                         a_rows_.data(), slice.a_depth.data(), slice.b + j * slice.steps,
                         panels.width_at(j), product_.c + column + j, c_rows_.data(),
                         adds ? nullptr : bias, pairs_, ahead, &lookahead_});
      }
    }
  }

  /// A dense A is fetched a block of rows ahead. Each step through a transposed one meets another
  /// cache line, which is fetched a few steps ahead.
  [[nodiscard]] Ahead ahead_of(const Slice& slice) const {
    const Index depth = product_.a_depth.size();
    if (product_.a_depth.steps_by(1) && product_.a_rows.steps_by(depth)) {
      const Index others = widest_tile_rows - 1;
      return {most_rows * depth + others * slice.first,
              pairs_ == Pairs::none ? others : 2 * others};
    }
    return {slice.steps < 2 ? 0 : 8 * (slice.a_depth[1] - slice.a_depth[0]) + widest_tile_rows - 1,
            0};
  }

  /// Lists a part of one of A's axes, or the firsts of its pairs, and returns the list's length.
  Index list(const Axis& axis, Index begin, Index count, Pairs along, Index* offsets) const {
    if (pairs_ != along) {
      axis.list(begin, count, offsets);
      return count;
    }
    axis.halved().list(begin / 2, count / 2, offsets);
    return count / 2;
  }

  /// Fills the panels and returns them, unless B is one panel as it lies.
  const T* pack_b(const Panels<T>& panels, Index first) {
    if (panels.depth == 0) return panels.data;
    if (product_.b_columns.steps_by(1) && panels.columns == panel_width_ &&
        product_.b_depth.steps_by(panel_width_)) {
      return product_.b + b_columns_[0] + first * panel_width_;
    }
    pack_block(panels, product_.b, product_.b_depth, first, b_columns_.data(),
               product_.b_columns.steps_by(1));
    return panels.data;
  }

  const Product<T>& product_;
  Tiles<T> tiles_ = active_tiles<T>();
  Index panel_width_ = 0;
  Pairs pairs_ = Pairs::none;
  Lookahead lookahead_ = product_.upcoming;
  std::array<Index, most_rows> a_rows_;
  std::array<Index, most_rows> c_rows_;
  std::array<Slice, most_slices> slices_;
  std::array<Index, most_columns> b_columns_;
};

/// About how many cycles a product takes.
constexpr Index product_cost(Index rows, Index columns, Index depth) {
  return (rows + 8) * (columns + 8) * (depth + 8) / 16;
}

template <class T>
void multiply(const Product<T>& product) {
  const Index rows = product.a_rows.size();
  const Index columns = product.b_columns.size();
  if (rows == 0 || columns == 0) return;
  const Index cost = product_cost(rows, columns, product.a_depth.size());
  // Threads could race on overlapping rows.
  const Index parts = product.overlaps ? 1 : parts_for(cost);
  const Tiles<T> tiles = active_tiles<T>();
  if (WideProduct<T>::suits(product, tiles)) return multiply_wide(product, tiles, parts);
  if (parts == 1) return BlockedProduct<T>(product).run(0, rows, 0, columns);

  // Threads that share out the rows each pack all of B, so the columns go first if there are
  // enough.
  const bool by_columns = columns >= 32 * parts && 4 * columns >= rows;
  const Index unit = by_columns ? 2 * tiles.vector_width : tiles.rows;
  const Index extent = by_columns ? columns : rows;
  const Index units = ceil_div(extent, unit);
  parallel_for(units, ceil_div(cost, units), [&](Index first, Index last) {
    const Index begin = first * unit;
    const Index end = std::min(last * unit, extent);
    if (by_columns) return BlockedProduct<T>(product).run(0, rows, begin, end);
    BlockedProduct<T>(product).run(begin, end, 0, columns);
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
