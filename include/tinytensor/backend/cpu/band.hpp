// The innermost loops of a wide product: a few rows of A times a whole block of packed panels.
#pragma once

#include <array>

#include "tinytensor/backend/cpu/lookahead.hpp"
#include "tinytensor/backend/cpu/pack.hpp"
#include "tinytensor/backend/cpu/prefetch.hpp"
#include "tinytensor/backend/cpu/unrolled_tile.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

inline constexpr int band_rows = 6;
/// Bands of this height end a product whose rows are no multiple of `band_rows`.
inline constexpr int low_band_rows = 4;

/// Two low bands take less time than a full one and a nearly empty one.
constexpr Index band_height(Index rows_left) {
  if (rows_left <= band_rows) return rows_left;
  return rows_left <= 2 * low_band_rows ? low_band_rows : band_rows;
}

/// What a band fetches ahead. For each cache line along a row of C, it asks for the elements
/// `base[start + offsets[i]]`, which need not exist, and then moves on by `advance`. Their number
/// is fixed, since a loop of varying length would cost more than the fetches save.
template <class T>
struct Fetches {
  const T* base;
  Index start;
  std::array<Index, band_rows> offsets;
  Index advance;
};

/// A(i, k) is `a[a_rows[i] + k * a_step]`, and C(i, j) is `c[c_rows[i] + j]`. The panels of B
/// follow each other, and are all as wide as a tile.
template <class T>
struct BandProduct {
  /// At most `band_rows`.
  Index rows;
  /// A multiple of the panels' width.
  Index columns;
  /// Not zero.
  Index depth;
  const T* a;
  const Index* a_rows;
  /// 1, or `band_rows` if A is packed.
  Index a_step;
  const T* b;
  T* c;
  /// Has `band_rows` entries, whatever `rows` is.
  const Index* c_rows;
  /// One row that is added to each of the product's, or null to add to C.
  const T* addend;
  Fetches<T> fetches;
};

/// Moves a tile of C, `Rows` by `Vectors` packs, along the band. The rows of A stay in the
/// first-level cache, while the panels stream from the second.
template <class P, int Rows, int Vectors, class T>
TINYTENSOR_INLINE void multiply_band(const BandProduct<T>& job) {
  constexpr Index width = Vectors * P::width;
  constexpr Index line = line_bytes / sizeof(T);
  // Rows past the end repeat the last one, and are not stored.
  const Index rows = job.rows;
  std::array<const T*, Rows> a;
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) a[r] = job.a + job.a_rows[r < rows ? r : rows - 1];
  const Index step = job.a_step;
  const T* b = job.b;
  Index ahead = job.fetches.start;
  for (Index left = 0; left < job.columns; left += width) {
    for (Index j = line - 1; j < width; j += line, ahead += job.fetches.advance) {
#pragma GCC unroll 6
      for (int r = 0; r < band_rows; ++r) {
        prefetch(job.fetches.base, ahead + job.fetches.offsets[r]);
        if (r < Rows) prefetch(job.c, job.c_rows[r] + left + j);
      }
    }
    std::array<std::array<P, Vectors>, Rows> sums;
    if constexpr (unrolled::takes<P>) {
      if (step == 1) {
        unrolled::sum_spaced<1>(sums, a, b, job.depth);
      } else {
        unrolled::sum_spaced<band_rows>(sums, a, b, job.depth);
      }
      b += job.depth * width;
    } else {
#pragma GCC unroll 24
      for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = 0;
      const Index end = job.depth * step;
      Index k = 0;
      do {
#pragma GCC unroll 4
        for (Index j = 0; j < width; j += line) prefetch(b, 8 * width + j);
#pragma GCC unroll 6
        for (int r = 0; r < Rows; ++r) {
          const P factor = a[r][k];
#pragma GCC unroll 4
          for (int v = 0; v < Vectors; ++v) {
            sums[r][v] = fma(factor, P::load(b + v * P::width), sums[r][v]);
          }
        }
        b += width;
        k += step;
      } while (k != end);
    }
    T* const corner = job.c + left;
    const Index* const c_rows = job.c_rows;
    const T* const bias = job.addend;
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      if (r >= rows) break;
      T* const c = corner + c_rows[r];
      const T* const addend = bias == nullptr ? c : bias + left;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        (sums[r][v] + P::load(addend + v * P::width)).store(c + v * P::width);
      }
    }
  }
}

#ifdef TINYTENSOR_X86
template <class T>
TINYTENSOR_AVX2 void band_with_avx2(const BandProduct<T>& job) {
  using P = math::Pack<T, 32>;
  if (job.rows > low_band_rows) return multiply_band<P, band_rows, 2>(job);
  multiply_band<P, low_band_rows, 2>(job);
}

template <class T>
TINYTENSOR_AVX512 void band_with_avx512(const BandProduct<T>& job) {
  // A low band's own tile would take longer to compile than it is worth.
  multiply_band<math::Pack<T, 64>, band_rows, 4>(job);
}
#endif

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
