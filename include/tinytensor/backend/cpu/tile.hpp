// The innermost loops of every matrix product and convolution.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "tinytensor/backend/cpu/band.hpp"
#include "tinytensor/backend/cpu/lookahead.hpp"
#include "tinytensor/backend/cpu/scratch.hpp"
#include "tinytensor/backend/cpu/unrolled_tile.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"

#ifdef TINYTENSOR_EIGEN_PRODUCT
#include "tinytensor/backend/cpu/eigen_product.hpp"
#endif

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// A tile for few columns would load more than it multiplies. So where elements of A are
/// neighbours in memory, along its rows or its depth, one load broadcasts two of them, to the even
/// and the odd lanes. The tables then list only the first of each pair, and the panel has the
/// layout that `pair_up` gives it.
enum class Pairs : std::uint8_t { none, rows, depth };

/// At each step a tile of four vectors prefetches the element of A that lies `distance` after the
/// one that its first row reads. The distance grows by `growth` a step.
struct Ahead {
  Index distance;
  Index growth;
};
inline constexpr int widest_tile_rows = 6;

/// A block of rows of A times one packed panel of B.
/// A(i, k) is `a[a_rows[i] + a_depth[k]]`, B(k, j) is `b[k * b_width + j]`, and C(i, j) is
/// `c[c_rows[i] + j]`.
template <class T>
struct PanelProduct {
  /// The length of `a_rows`.
  Index rows;
  Index columns;
  /// The length of `a_depth`.
  Index depth;
  const T* a;
  const Index* a_rows;
  const Index* a_depth;
  const T* b;
  /// `columns`, rounded up to whole vectors.
  Index b_width;
  T* c;
  const Index* c_rows;
  /// One row that is added to each of the product's, or null to add to C. Rows of C may then
  /// overlap.
  const T* addend;
  Pairs pairs;
  Ahead ahead;
  /// Steps once a tile.
  Lookahead* lookahead;
};

/// Stores a row of sums, with what is to be added to it.
template <class P, std::size_t Vectors, class T>
TINYTENSOR_INLINE void store_row(const PanelProduct<T>& job, Index row,
                                 const std::array<P, Vectors>& sums) {
  T* const c = job.c + job.c_rows[row];
  const T* const addend = job.addend == nullptr ? c : job.addend;
  constexpr Index last = (Vectors - 1) * P::width;
#pragma GCC unroll 4
  for (Index j = 0; j < last; j += P::width)
    (sums[j / P::width] + P::load(addend + j)).store(c + j);
  const Index lanes = job.columns - last;
  (sums.back() + P::load(addend + last, lanes)).store(c + last, lanes);
}

/// The same for the sums of one pair: two rows of C, or the two halves of one.
template <class P, std::size_t Vectors, class T>
TINYTENSOR_INLINE void store_pair(const PanelProduct<T>& job, Index row,
                                  const std::array<P, Vectors>& sums) {
  constexpr std::size_t half = Vectors / 2;
  std::array<P, half> first;
  std::array<P, half> second;
#pragma GCC unroll 2
  for (std::size_t v = 0; v < half; ++v) {
    first[v] = even_lanes(sums[v], sums[half + v]);
    second[v] = odd_lanes(sums[v], sums[half + v]);
    if (job.pairs == Pairs::depth) second[v] = second[v] + first[v];
  }
  if (job.pairs == Pairs::rows) store_row(job, 2 * row, first);
  store_row(job, job.pairs == Pairs::rows ? 2 * row + 1 : row, second);
}

/// Only the paired and six-row tiles, which do most of the work, are stored straight from their
/// registers. A loop over a copy is 3% slower, and far less code.
template <bool Paired, class P, std::size_t Rows, std::size_t Vectors, class T>
TINYTENSOR_INLINE void store_tile(const PanelProduct<T>& job, Index top,
                                  const std::array<std::array<P, Vectors>, Rows>& sums) {
  const Index count = std::min(job.rows - top, Index{Rows});
  if constexpr (Paired || Rows == widest_tile_rows) {
#pragma GCC unroll 8
    for (Index r = 0; r < Index{Rows}; ++r) {
      if (r >= count) break;
      if constexpr (Paired) {
        store_pair(job, top + r, sums[r]);
      } else {
        store_row(job, top + r, sums[r]);
      }
    }
  } else {
    std::array<std::array<P, Vectors>, Rows> copy;
#pragma GCC unroll 32
    for (std::size_t i = 0; i < Rows * Vectors; ++i) {
      copy[i / Vectors][i % Vectors] = sums[i / Vectors][i % Vectors];
    }
#pragma GCC unroll 1
    for (Index r = 0; r < count; ++r) store_row(job, top + r, copy[r]);
  }
}

/// Keeps a tile of C, `Rows` by `Vectors` packs, in registers while it runs through the depth.
/// Each step loads one row of the panel, and multiplies it by one broadcast element a row of A.
template <class P, int Rows, int Vectors, bool Paired = false, class T>
TINYTENSOR_INLINE void multiply_tiles(const PanelProduct<T>& job) {
  for (Index top = 0; top < job.rows; top += Rows) {
    job.lookahead->step();
    // Rows past the end repeat the last one, and are not stored.
    std::array<const T*, Rows> a;
    std::array<std::array<P, Vectors>, Rows> sums;
#pragma GCC unroll 16
    for (int r = 0; r < Rows; ++r) {
      a[r] = job.a + job.a_rows[std::min<Index>(top + r, job.rows - 1)];
    }
    if constexpr (unrolled::takes<P>) {
      unrolled::sum_listed(sums, a, job.a_depth, job.b, job.depth);
    } else {
#pragma GCC unroll 32
      for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = 0;
      const T* b = job.b;
      Index distance = job.ahead.distance;
      const Index* const depth_end = job.a_depth + job.depth;
      for (const Index* k = job.a_depth; k != depth_end; ++k, b += Vectors * P::width) {
        if constexpr (Vectors == 4)
          prefetch(a[0], *k + std::exchange(distance, distance + job.ahead.growth));
#pragma GCC unroll 16
        for (int r = 0; r < Rows; ++r) {
          P factor;
          if constexpr (Paired) {
            factor = P::repeat_pair(a[r] + *k);
          } else {
            factor = a[r][*k];
          }
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; ++v) {
            sums[r][v] = fma(factor, P::load(b + v * P::width), sums[r][v]);
          }
        }
      }
    }
    store_tile<Paired>(job, top, sums);
  }
}

#ifndef TINYTENSOR_EIGEN_PRODUCT
template <class T>
void multiply_without_eigen(const PanelProduct<T>& job) {
  using P = math::Pack<T, 16>;
  if (job.columns > P::width) return multiply_tiles<P, 4, 2>(job);
  multiply_tiles<P, 4, 1>(job);
}
#else
/// The portable path: gathers the rows of A, and lets Eigen multiply.
template <class T>
void multiply_with_eigen(const PanelProduct<T>& job) {
  const Scratch<T> scratch(job.rows * (job.depth + job.b_width));
  T* const a = scratch.data();
  T* const product = a + job.rows * job.depth;
  for (Index i = 0; i < job.rows; ++i) {
    for (Index k = 0; k < job.depth; ++k) {
      a[i * job.depth + k] = job.a[job.a_rows[i] + job.a_depth[k]];
    }
  }
  std::fill_n(product, job.rows * job.b_width, T{0});
  if (job.depth > 0) add_eigen_product(product, a, job.b, job.rows, job.b_width, job.depth);
  for (Index i = 0; i < job.rows; ++i) {
    T* const c = job.c + job.c_rows[i];
    const T* const addend = job.addend == nullptr ? c : job.addend;
    for (Index j = 0; j < job.columns; ++j) {
      c[j] = product[i * job.b_width + j] + addend[j];
    }
  }
}
#endif

/// What the blocking code needs to know of an instruction set's tiles.
template <class T>
struct Tiles {
  /// A multiple of every tile's height.
  Index rows;
  Index vector_width;
  Index most_vectors;
  /// The depth of a panel that stays in the first-level cache, even if a sibling thread shares it.
  Index depth;
  void (*multiply)(const PanelProduct<T>&);
  /// Null, or what lays a panel out for `Pairs`.
  void (*pair_up)(T* to, const T* panel, Index depth, Index width, Pairs pairs) = nullptr;
  /// Null, or what multiplies a few rows by many panels.
  void (*multiply_band)(const BandProduct<T>&) = nullptr;

  [[nodiscard]] bool can_pair(Index columns) const {
    return pair_up != nullptr && 2 * columns <= most_vectors * vector_width;
  }
};

#ifdef TINYTENSOR_X86
// The tile's sums, one row of the panel and one broadcast element fill 15 of AVX2's 16 registers,
// and 29 of AVX-512's 32.
template <class T>
TINYTENSOR_AVX2 void multiply_with_avx2(const PanelProduct<T>& arguments) {
  using P = math::Pack<T, 32>;
  const PanelProduct<T> job = arguments;
  if (job.columns > P::width) return multiply_tiles<P, 6, 2>(job);
  multiply_tiles<P, 6, 1>(job);
}

template <class T>
TINYTENSOR_AVX512 void multiply_with_avx512(const PanelProduct<T>& arguments) {
  using P = math::Pack<T, 64>;
  const PanelProduct<T> job = arguments;
  if constexpr (std::same_as<T, float>) {
    if (job.pairs != Pairs::none) {
      if (job.columns > P::width) return multiply_tiles<P, widest_tile_rows, 4, true>(job);
      return multiply_tiles<P, 8, 2, true>(job);
    }
  }
  if (job.columns > 3 * P::width) return multiply_tiles<P, widest_tile_rows, 4>(job);
  if (job.columns > 2 * P::width) return multiply_tiles<P, 8, 3>(job);
  if (job.columns > P::width) return multiply_tiles<P, 8, 2>(job);
  multiply_tiles<P, 8, 1>(job);
}

/// A row of the new panel is twice as wide: the even columns of two rows of B, interleaved, and
/// then their odd columns. For pairs of rows of A, those two are the same row.
TINYTENSOR_AVX512 inline void pair_up_with_avx512(float* to, const float* panel, Index depth,
                                                  Index width, Pairs pairs) {
  using P = math::Pack<float, 64>;
  const Index next = pairs == Pairs::depth ? width : 0;
  for (const float* row = panel; row < panel + depth * width;
       row += width + next, to += 2 * width) {
    for (Index j = 0; j < width; j += P::width) {
      prefetch_ahead(row + j);
      const P first = P::load(row + j);
      const P second = P::load(row + next + j);
      even_lanes(first, second).store(to + j);
      odd_lanes(first, second).store(to + width + j);
    }
  }
}
#endif

template <class T>
Tiles<T> active_tiles() {
#ifdef TINYTENSOR_X86
  const Isa isa = active_isa().load(std::memory_order_relaxed);
  if (isa == Isa::avx512) {
    Tiles<T> tiles{24,      64 / sizeof(T),      4, 96, &multiply_with_avx512<T>,
                   nullptr, &band_with_avx512<T>};
    if constexpr (std::same_as<T, float>) tiles.pair_up = &pair_up_with_avx512;
    return tiles;
  }
  if (isa == Isa::avx2) {
    return {6, 32 / sizeof(T), 2, 320, &multiply_with_avx2<T>, nullptr, &band_with_avx2<T>};
  }
#endif
#ifndef TINYTENSOR_EIGEN_PRODUCT
  return {4, 16 / sizeof(T), 2, 320, &multiply_without_eigen<T>};
#else
  return {4, 16 / sizeof(T), 64, 320, &multiply_with_eigen<T>};
#endif
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
