// A matrix product whose right matrix was packed beforehand, with stages on each block of results.
#pragma once

#include <algorithm>
#include <array>

#include "tinytensor/backend/cpu/axis.hpp"
#include "tinytensor/backend/cpu/band.hpp"
#include "tinytensor/backend/cpu/lookahead.hpp"
#include "tinytensor/backend/cpu/panels.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/product.hpp"
#include "tinytensor/backend/cpu/scratch.hpp"
#include "tinytensor/backend/cpu/stages.hpp"
#include "tinytensor/backend/cpu/tile.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// A whole matrix in panels, for the instruction set in use when it is made. Its rows are cut into
/// slabs, and the panels of each slab follow each other.
template <class T>
struct PackedMatrix {
  Tiles<T> tiles = active_tiles<T>();
  Index depth;
  Index columns;
  /// The rows of a slab.
  Index slab;
  Index width =
      std::min(tiles.most_vectors * tiles.vector_width, round_up(columns, tiles.vector_width));
  Index panels = ceil_div(columns, width);
  Scratch<T> room{panels * width * depth};

  /// `plain` says that the left matrix will have evenly spaced columns, so that bands can take it.
  PackedMatrix(const T* from, const Axis& rows, const Axis& across, bool plain)
      : depth(rows.size()),
        columns(across.size()),
        slab(even_step(depth, plain ? most_depth : tiles.depth, 16)) {
    const Index step = most_columns / width;
    const Index blocks = ceil_div(panels, step);
    parallel_for(ceil_div(depth, slab) * blocks, slab * step * width, [&](Index begin, Index end) {
      std::array<Index, most_columns> offsets;
      for (Index task = begin; task < end; ++task) {
        const Index k = task / blocks * slab;
        const Index panel = task % blocks * step;
        const Index count = std::min(step * width, columns - panel * width);
        across.list(panel * width, count, offsets.data());
        pack_block<T>({at(k, panel), rows_from(k), count, width, tiles.vector_width}, from, rows, k,
                      offsets.data(), across.steps_by(1));
      }
    });
  }

  /// These two are for the slab that starts at row `k`.
  [[nodiscard]] Index rows_from(Index k) const { return std::min(slab, depth - k); }
  [[nodiscard]] T* at(Index k, Index panel) const {
    return room.data() + (k * panels + panel * rows_from(k)) * width;
  }
};

/// C(i, j) is `bias[j]` plus the sum of `a[a_rows[i] + a_depth[k]] * B(k, j)`. An element's bits do
/// not depend on the number of threads.
template <class T>
class PackedProduct {
 public:
  /// C is the matrix of `finish`, whose stages follow the product. `bias` may be null.
  PackedProduct(const T* a, const Axis& a_rows, const Axis& a_depth, const PackedMatrix<T>& b,
                const T* bias, const Stages<T>& finish)
      : a_(a),
        a_rows_(a_rows),
        a_depth_(b.depth),
        b_(b),
        bias_(bias),
        finish_(finish),
        banded_(b.tiles.multiply_band != nullptr && a_depth.steps_by(1) &&
                b.width == b.tiles.most_vectors * b.tiles.vector_width) {
    a_depth.list(0, b.depth, a_depth_.data());
  }

  void run() const {
    const Index rows = a_rows_.size();
    const Index bands = ceil_div(rows, band_rows);
    const Index parts = parts_for(product_cost(rows, b_.columns, b_.depth));
    // Threads that share out the rows each read all of B. If they share out the panels, they each
    // read all of A, and the next layer finds most of C in another core's cache.
    const bool tall = rows * (b_.depth + b_.columns) > b_.depth * b_.columns;
    const Index across = std::min(tall ? std::max<Index>(parts / bands, 1) : parts, b_.panels);
    const Index down = std::min(parts / across, bands);
    for_each_part(down * across, [&](Index part) {
      const auto row = [&](Index i) { return std::min(bands * i / down * band_rows, rows); };
      const auto panel = [&](Index j) { return b_.panels * j / across; };
      multiply_share(row(part / across), row(part / across + 1), panel(part % across),
                     panel(part % across + 1));
    });
  }

 private:
  // So many rows of A and columns of C stay in the second-level cache, while panels pass through.
  static constexpr Index block_rows = 144;
  static constexpr Index block_columns = 192;
  /// If all of B stays there too, fewer rows keep C in the first level for the stages.
  static constexpr Index few_rows = 48;
  static constexpr Index cached_bytes = 128 * Index{1024};

  /// Some rows of C, in the panels from `first` to `end - 1`, over the slab that starts at `k`.
  struct Block {
    Index top;
    Index rows;
    const Index* a_rows;
    const Index* c_rows;
    Index first;
    Index end;
    Index k;
    /// The next block's panels, or null if they are in the cache.
    const T* upcoming;
  };

  void multiply_share(Index top, Index bottom, Index first, Index end) const {
    const bool cached = (end - first) * b_.width * b_.depth * Index{sizeof(T)} <= cached_bytes;
    const Index row_step = even_step(bottom - top, cached ? few_rows : block_rows, b_.tiles.rows);
    const Index panel_step =
        even_step(end - first, std::max<Index>(block_columns / b_.width, 1), 1);
    std::array<Index, block_rows> a_rows;
    std::array<Index, block_rows + band_rows> c_rows;
    Axis(row_step + band_rows, b_.columns).list(0, row_step + band_rows, c_rows.data());

    for (Index row = top; row < bottom; row += row_step) {
      const Index rows = std::min(row_step, bottom - row);
      a_rows_.list(row, rows, a_rows.data());
      for (Index begin = first; begin < end; begin += panel_step) {
        const Index stop = std::min(begin + panel_step, end);
        for (Index k = 0; k < b_.depth; k += b_.slab) {
          const T* const next = k + b_.slab < b_.depth ? b_.at(k + b_.slab, begin)
                                                       : b_.at(0, stop < end ? stop : first);
          const Block block{row,
                            rows,
                            a_rows.data(),
                            c_rows.data(),
                            begin,
                            stop,
                            k,
                            cached && row > top ? nullptr : next};
          multiply_panels(block, multiply_bands(block));
        }
        apply_stages(finish_,
                     {row, row + rows, begin * b_.width, std::min(stop * b_.width, b_.columns)});
      }
    }
  }

  /// Takes the block's whole panels if bands can, and returns the first panel that is left.
  [[nodiscard]] Index multiply_bands(const Block& block) const {
    constexpr Index line = line_bytes / sizeof(T);
    const Index end = std::min(block.end, b_.columns / b_.width);
    if (!banded_ || end <= block.first) return block.first;
    BandProduct<T> job{};
    job.columns = (end - block.first) * b_.width;
    job.depth = b_.rows_from(block.k);
    job.a = a_ + block.k;
    job.a_step = 1;
    job.b = b_.at(block.k, block.first);
    job.c = corner(block, block.first);
    job.addend = addend(block, block.first);
    // While B streams in, the bands fetch its next block. Once it is cached, the product may well
    // wait for A and C instead, so they fetch the rows of those that follow.
    const bool streams = block.upcoming != nullptr;
    job.fetches = {streams ? block.upcoming : job.c, 0, {}, band_rows * line};
    for (Index i = 0; i < band_rows; ++i) job.fetches.offsets[i] = i * line;
    const Index last = block.a_rows[block.rows - 1];
    const bool more = a_rows_.steps_by(b_.depth) && block.top + 2 * block.rows <= a_rows_.size();
    Lookahead next_rows(a_ + last + b_.depth, more && !streams ? block.rows * b_.depth : 0);
    next_rows.pace(ceil_div(block.rows, band_rows));
    for (Index row = 0; row < block.rows; row += job.rows) {
      job.rows = band_height(block.rows - row);
      job.a_rows = block.a_rows + row;
      job.c_rows = block.c_rows + row;
      job.fetches.start = streams ? row * job.columns : (row + 3 * band_rows) * b_.columns;
      next_rows.step();
      b_.tiles.multiply_band(job);
    }
    return end;
  }

  void multiply_panels(const Block& block, Index first) const {
    const Index depth = b_.rows_from(block.k);
    for (Index panel = first; panel < block.end; ++panel) {
      const Index columns = std::min(b_.width, b_.columns - panel * b_.width);
      Lookahead upcoming(panel + 1 < block.end ? b_.at(block.k, panel + 1) : block.upcoming,
                         block.upcoming == nullptr ? 0 : depth * b_.width);
      upcoming.pace(ceil_div(block.rows, 8));
      b_.tiles.multiply({block.rows, columns, depth, a_, block.a_rows, a_depth_.data() + block.k,
                         b_.at(block.k, panel), round_up(columns, b_.tiles.vector_width),
                         corner(block, panel), block.c_rows, addend(block, panel), Pairs::none,
                         Ahead{}, &upcoming});
    }
  }

  [[nodiscard]] T* corner(const Block& block, Index panel) const {
    return finish_.out + block.top * b_.columns + panel * b_.width;
  }

  /// The first slab starts from the bias, and the others add to C.
  [[nodiscard]] const T* addend(const Block& block, Index panel) const {
    if (block.k > 0) return nullptr;
    return bias_ == nullptr ? no_bias<T>.data() : bias_ + panel * b_.width;
  }

  const T* a_;
  Axis a_rows_;
  Scratch<Index> a_depth_;
  const PackedMatrix<T>& b_;
  const T* bias_;
  Stages<T> finish_;
  bool banded_;
};

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
