// Cuts a matrix product into blocks that fit the caches, and shares them between threads.
#pragma once

#include <algorithm>
#include <array>

#include "tinytensor/backend/cpu/axis.hpp"
#include "tinytensor/backend/cpu/panels.hpp"
#include "tinytensor/backend/cpu/scratch.hpp"
#include "tinytensor/backend/cpu/threads.hpp"
#include "tinytensor/backend/cpu/tile.hpp"

namespace tinytensor::detail::kernel {

/// `C = A B + bias`, or `C += A B`. A is read where it lies; B is packed into panels.
template <class T>
struct Product {
  const T* a;
  Axis a_rows;
  Axis a_depth;
  const T* b;
  Axis b_depth;
  Axis b_columns;
  /// The columns of C are neighbours in memory.
  T* c;
  Axis c_rows;
  const T* bias = nullptr;
  /// Rows of C may then overlap.
  bool accumulate = false;
  /// Blocks of the depth are whole multiples of this, which is at most `most_depth`.
  Index depth_unit = 1;
  /// What the caller will read next.
  Lookahead upcoming{};
};

/// The multiple of `unit`, at most `most`, that cuts `total` into the fewest and most even steps.
inline Index even_step(Index total, Index most, Index unit) {
  if (total <= most) return total;
  const Index units = ceil_div(total, unit);
  return ceil_div(units, ceil_div(units, most / unit)) * unit;
}

/// Computes a rectangle of C on one thread. Its top and its height are even, unless it ends C.
template <class T>
class BlockedProduct {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the tables are listed before use.
  explicit BlockedProduct(const Product<T>& product) : product_(product) {}

  TINYTENSOR_NOINLINE void run(Index top, Index bottom, Index left, Index right) {
    choose_method(bottom - top, right - left);
    const Index depth = product_.a_depth.size();
    const Index depth_step = choose_depth_step();
    const Index column_step = most_columns / panel_width_ * panel_width_;
    const Index b_size =
        depth_step * std::min(column_step, round_up(right - left, tiles_.vector_width));
    const Scratch<T> room(pairs_ == Pairs::none ? b_size : 3 * b_size);
    paired_ = room.data() + b_size;
    // With no depth there is still the bias, or zeros, to write.
    const Index depth_blocks = depth == 0 ? 1 : ceil_div(depth, depth_step);
    lookahead_.pace(ceil_div(bottom - top, pairs_ == Pairs::rows ? 16 : 8) *
                    ceil_div(right - left, panel_width_) * depth_blocks);
    for (Index column = left; column < right; column += column_step) {
      const Index columns = std::min(column_step, right - column);
      product_.b_columns.list(column, columns, b_columns_.data());
      for (Index block = 0, k = 0; block < depth_blocks; ++block, k += depth_step) {
        const Panels<T> panels{room.data(), std::min(depth_step, depth - k), columns, panel_width_,
                               tiles_.vector_width};
        multiply_block(panels, k, top, bottom, column);
      }
    }
  }

 private:
  void choose_method(Index rows, Index columns) {
    const Index vectors = ceil_div(columns, tiles_.vector_width);
    panel_width_ = even_step(vectors, tiles_.most_vectors, 1) * tiles_.vector_width;
    // Laying B out for pairs takes enough rows to repay it.
    if (tiles_.can_pair(columns) && rows >= 32) {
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

  /// Multiplies by the block of B that starts at (`first`, `column`).
  void multiply_block(const Panels<T>& panels, Index first, Index top, Index bottom, Index column) {
    const T* b = pack_b(panels, first);
    if (pairs_ != Pairs::none) {
      tiles_.pair_up(paired_, b, panels.depth, panel_width_, pairs_);
      b = paired_;
    }
    const Index depth = list(product_.a_depth, first, panels.depth, Pairs::depth, a_depth_.data());
    for (Index row = top; row < bottom; row += most_rows) {
      const Index height = std::min(most_rows, bottom - row);
      const Index rows = list(product_.a_rows, row, height, Pairs::rows, a_rows_.data());
      product_.c_rows.list(row, height, c_rows_.data());
      for (Index j = 0; j < panels.columns; j += panel_width_) {
        const T* bias = product_.bias == nullptr ? nullptr : product_.bias + column + j;
        tiles_.multiply({rows, std::min(panel_width_, panels.columns - j), depth, product_.a,
                         a_rows_.data(), a_depth_.data(), b + j * depth, panels.width_at(j),
                         product_.c + column + j, c_rows_.data(), bias,
                         product_.accumulate || first > 0, pairs_, &lookahead_});
      }
    }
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
    const bool dense_rows = product_.b_columns.steps_by(1);
    if (panels.depth == 0) return panels.data;
    if (dense_rows && panels.columns == panel_width_ && product_.b_depth.steps_by(panel_width_)) {
      return product_.b + b_columns_[0] + first * panel_width_;
    }
    product_.b_depth.list(first, panels.depth, b_depth_.data());
    if (dense_rows) {
      pack_rows(panels, product_.b + b_columns_[0], b_depth_.data());
    } else {
      pack_columns(panels, product_.b, b_depth_.data(), b_columns_.data());
    }
    return panels.data;
  }

  const Product<T>& product_;
  Tiles<T> tiles_ = active_tiles<T>();
  Index panel_width_ = 0;
  Pairs pairs_ = Pairs::none;
  /// Room for B's panel laid out for pairs.
  T* paired_ = nullptr;
  Lookahead lookahead_ = product_.upcoming;
  std::array<Index, most_rows> a_rows_;
  std::array<Index, most_rows> c_rows_;
  std::array<Index, most_depth> a_depth_;
  std::array<Index, most_depth> b_depth_;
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
  const Index parts = product.accumulate ? 1 : parts_for(cost);
  if (parts == 1) return BlockedProduct<T>(product).run(0, rows, 0, columns);

  // Threads that share out the rows each pack all of B, so the columns go first if there are
  // enough.
  const Tiles<T> tiles = active_tiles<T>();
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

}  // namespace tinytensor::detail::kernel
