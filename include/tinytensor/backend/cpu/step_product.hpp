// The product of a few rows with one weight, which a recurrent layer repeats at every step.
//
// The general product packs its right side at each call, and rounds the rows up to whole tiles.
// With a batch of 16 or 32, each of those costs a tenth of the time or more.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "tinytensor/backend/cpu/matmul.hpp"
#include "tinytensor/backend/cpu/panels.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/scratch.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Rows that lie `stride` apart.
template <class T>
struct StridedRows {
  T* data;
  Index stride;

  [[nodiscard]] TINYTENSOR_INLINE T* operator[](Index row) const { return data + row * stride; }
};

/// Rows times one packed piece of the weight.
template <class T>
struct PieceProduct {
  static constexpr int tallest = 6;
  /// With the tallest tile, these fill 15 of AVX2's 16 registers, and 29 of AVX-512's 32.
  template <class P>
  static constexpr int vectors = sizeof(P) == 64 ? 4 : 2;
  /// A batch of one needs more, or each multiplication would wait for the last.
  template <class P>
  static constexpr int vectors_for_one = sizeof(P) == 64 ? 4 : 8;

  StridedRows<const T> a;
  const T* piece;
  Index depth;
  Index columns;
  StridedRows<T> c;
  bool adds;
  /// How far from this piece the next one lies.
  Index next;

  /// Cuts the rows into tiles of even heights. Each tile fetches its share of the next piece, since
  /// the whole weight seldom fits the second-level cache.
  template <class P>
  TINYTENSOR_INLINE void run(Index rows) const {
    if (columns > vectors<P> * P::width) return tile<P, 1, vectors_for_one<P>>(0, 0, 0);
    const Index tiles = ceil_div(rows, tallest);
    const Index pace = std::min<Index>(ceil_div(columns, tiles), 64 / sizeof(T));
    Index ahead = next;
    for (Index top = 0, left = tiles; left > 0; --left, ahead += pace * depth) {
      const Index height = ceil_div(rows - top, left);
      if (height == 6) tile<P, 6>(top, ahead, pace);
      if (height == 5) tile<P, 5>(top, ahead, pace);
      if (height == 4) tile<P, 4>(top, ahead, pace);
      if (height == 3) tile<P, 3>(top, ahead, pace);
      if (height == 2) tile<P, 2>(top, ahead, pace);
      if (height == 1) tile<P, 1>(top, ahead, pace);
      top += height;
    }
  }

  template <class P, int Rows, int Vectors = vectors<P>>
  TINYTENSOR_INLINE void tile(Index top, Index ahead, Index pace) const {
    std::array<P, std::size_t{Rows} * Vectors> sums;
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) sums[i] = 0;
    const T* b = piece;
    for (Index k = 0; k < depth; ++k, b += Vectors * P::width) {
      prefetch(piece, ahead + k * pace);
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) {
        const P factor = a[top + r][k];
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v) {
          sums[r * Vectors + v] = fma(factor, P::load(b + v * P::width), sums[r * Vectors + v]);
        }
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      T* const to = c[top + i / Vectors] + i % Vectors * P::width;
      (adds ? sums[i] + P::load(to) : sums[i]).store(to);
    }
  }
};

/// `blocks` matrices of `depth` rows and `width` columns, cut into panels of a few columns. Threads
/// may share out the panels or the rows that they multiply: the bits are the same.
template <class T>
class StepProduct {
 public:
  struct Weight {
    const T* data;
    Index blocks;
    Index depth;
    Index width;
    Index depth_stride;
    Index column_stride;
  };

  /// A batch of one takes many steps to repay the packing.
  StepProduct(const Weight& weight, Index batch, Index steps)
      : weight_(weight),
        panel_width_(columns_of_tile(batch)),
        is_packed_(batch > 1 || steps >= 24),
        packed_(is_packed_ ? weight.blocks * weight.depth * padded_width() : 0) {
    if (!is_packed_) return;
    parallel_for(panels(), weight.blocks * weight.depth * panel_width_,
                 [&](Index begin, Index end) {
                   for (Index panel = begin; panel < end; ++panel) pack(panel);
                 });
  }

  [[nodiscard]] Index panels() const { return ceil_div(weight_.width, panel_width_); }
  [[nodiscard]] Index padded_width() const { return panels() * panel_width_; }
  [[nodiscard]] Index first_column(Index panel) const {
    return std::min(panel * panel_width_, weight_.width);
  }

  /// In cycles. With few rows, the loads of the weight set the time.
  [[nodiscard]] Index cost_of_panel(Index rows) const {
    return (rows + 2) * weight_.blocks * weight_.depth * panel_width_ / 16;
  }

  /// Computes the panels from `begin` to `end`. A row of `c` has `padded_width()` for each block.
  /// Odd steps go backwards, and so begin with the panels that are still in the cache.
  void multiply(Index step, StridedRows<T> c, StridedRows<const T> a, Index rows, Index begin,
                Index end) const {
    if (rows == 0) return;
    if (!is_packed_) return multiply_row(c.data, a.data, first_column(begin), first_column(end));
    const bool backwards = step % 2 != 0;
    const Index panel_size = weight_.blocks * weight_.depth * panel_width_;
    for (Index i = begin; i < end; ++i) {
      const Index panel = backwards ? begin + end - 1 - i : i;
      for_each_piece(panel, [&](Index block, Index first, Index depth, const T* piece) {
        const bool turns =
            backwards && block == weight_.blocks - 1 && first + depth == weight_.depth;
        const PieceProduct<T> product{
            {a.data + first, a.stride},
            piece,
            depth,
            panel_width_,
            {c.data + block * padded_width() + panel * panel_width_, c.stride},
            first > 0,
            depth * panel_width_ - (turns ? 2 * panel_size : 0)};
        vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA { product.template run<P>(rows); });
      });
    }
  }

 private:
  static constexpr Index deepest_piece = std::min<Index>(256, most_depth);

  static Index columns_of_tile(Index batch) {
    Index columns = 0;
    vectorized<T>([&]<class P>() TINYTENSOR_INLINE_LAMBDA {
      using Piece = PieceProduct<T>;
      columns =
          P::width * (batch == 1 ? Piece::template vectors_for_one<P> : Piece::template vectors<P>);
    });
    return columns;
  }

  /// The pieces lie in the order in which they are used.
  template <class Visit>
  void for_each_piece(Index panel, const Visit& visit) const {
    for (Index block = 0; block < weight_.blocks; ++block) {
      for (Index first = 0; first < weight_.depth; first += deepest_piece) {
        const Index row = (panel * weight_.blocks + block) * weight_.depth + first;
        visit(block, first, std::min(deepest_piece, weight_.depth - first),
              packed_.data() + row * panel_width_);
      }
    }
  }

  [[nodiscard]] const T* element(Index block, Index row, Index column) const {
    return weight_.data + block * weight_.depth * weight_.width + row * weight_.depth_stride +
           column * weight_.column_stride;
  }

  void pack(Index panel) const {
    std::array<Index, deepest_piece> offsets;
    std::array<Index, 64> columns;
    for (Index k = 0; k < deepest_piece; ++k) offsets[k] = k * weight_.depth_stride;
    for (Index j = 0; j < panel_width_; ++j) columns[j] = j * weight_.column_stride;
    const Index left = first_column(panel);
    for_each_piece(panel, [&](Index block, Index first, Index depth, T* piece) {
      const Panels<T> to{piece, depth, first_column(panel + 1) - left, panel_width_, panel_width_};
      const T* const from = element(block, first, left);
      if (weight_.column_stride == 1) return pack_rows(to, from, offsets.data());
      pack_columns(to, from, offsets.data(), columns.data());
    });
  }

  void multiply_row(T* c, const T* a, Index left, Index right) const {
    for (Index block = 0; block < weight_.blocks; ++block) {
      run(Matmul<T>{1,
                    right - left,
                    weight_.depth,
                    {a, weight_.depth, 1},
                    {element(block, 0, left), weight_.depth_stride, weight_.column_stride},
                    nullptr,
                    c + block * padded_width() + left,
                    1,
                    {}});
    }
  }

  Weight weight_;
  Index panel_width_;
  bool is_packed_;
  Scratch<T> packed_;
};

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
