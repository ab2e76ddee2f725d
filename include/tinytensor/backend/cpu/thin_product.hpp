// A product that does so little with each element that memory is what limits it.
//
// It packs nothing: a tile reads both operands where they lie. And each step of a tile fetches a
// little of the caller's next two blocks, so that the memory is never idle, and never waited for.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "tinytensor/backend/cpu/vectorized.hpp"
#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Memory that will be used next, and that need not exist.
template <class T>
struct Upcoming {
  const T* start;
  Index count;
};

/// Fetches one panel's share of some memory, evenly over the panel's steps.
class Fetcher {
 public:
  template <class T>
  TINYTENSOR_INLINE Fetcher(Upcoming<T> memory, Index left, Index width, Index columns,
                            Index steps) {
    const Index bytes = memory.count * Index{sizeof(T)};
    address_ = reinterpret_cast<std::uintptr_t>(memory.start) + bytes * left / columns;
    pace_ = ceil_div(bytes * width, columns * steps);
  }

  TINYTENSOR_INLINE void step() {
    __builtin_prefetch(
        reinterpret_cast<const void*>(address_));  // NOLINT(performance-no-int-to-ptr)
    address_ += pace_;
  }

 private:
  std::uintptr_t address_ = 0;
  Index pace_ = 0;
};

/// `C = A B + addend`, where B and C are row-major. A tile that would cross an edge steps back, and
/// computes some elements again. So the addend must not be C, and C must hold a tile: at least
/// `thin_tile_rows` rows, of at least a vector.
template <class T>
struct ThinProduct {
  Index rows;
  Index columns;
  Index depth;
  /// A(i, k) is `a[i * a_row + k * a_step]`.
  const T* a;
  Index a_row;
  Index a_step;
  const T* b;
  T* c;
  /// Null, or rows that lie `addend_row` apart.
  const T* addend;
  Index addend_row;
  std::array<Upcoming<T>, 2> upcoming;
};

inline constexpr int thin_tile_rows = 8;

/// Writes `Vectors` vectors of each row, from column `left` on, and fetches their share of what is
/// upcoming.
template <class P, int Vectors, class T>
TINYTENSOR_INLINE void multiply_thin_panel(const ThinProduct<T>& job, Index left) {
  // Sixteen registers hold twelve sums, a row of B and an element of A.
  constexpr int height = sizeof(P) == 64 ? thin_tile_rows : std::min(12 / Vectors, thin_tile_rows);
  const Index last = std::min<Index>(left + (Vectors - 1) * P::width, job.columns - P::width);
  const auto column = [&](int v) TINYTENSOR_INLINE_LAMBDA {
    return v == Vectors - 1 ? last : left + v * P::width;
  };
  const Index steps = ceil_div(job.rows, height) * job.depth;
  Fetcher first(job.upcoming[0], left, Vectors * P::width, job.columns, steps);
  Fetcher second(job.upcoming[1], left, Vectors * P::width, job.columns, steps);
  for (Index next = 0; next < job.rows; next += height) {
    const Index top = std::min(next, job.rows - height);
    std::array<std::array<P, Vectors>, height> sums;
#pragma GCC unroll 24
    for (int i = 0; i < height * Vectors; ++i) sums[i / Vectors][i % Vectors] = 0;
    const T* a = job.a + top * job.a_row;
    const T* b = job.b + left;
    for (Index k = job.depth; k > 0; --k, a += job.a_step, b += job.columns) {
      // Hidden from the compiler, which would keep a pointer for each row, and spill them.
      asm("" : "+r"(a), "+r"(b));
      first.step();
      second.step();
#pragma GCC unroll 8
      for (int r = 0; r < height; ++r) {
        const P factor = a[r * job.a_row];
#pragma GCC unroll 3
        for (int v = 0; v < Vectors; ++v) {
          sums[r][v] = fma(factor, P::load(b + (column(v) - left)), sums[r][v]);
        }
      }
    }
#pragma GCC unroll 8
    for (int r = 0; r < height; ++r) {
#pragma GCC unroll 3
      for (int v = 0; v < Vectors; ++v) {
        P sum = sums[r][v];
        if (job.addend != nullptr) {
          sum = sum + P::load(job.addend + (top + r) * job.addend_row + column(v));
        }
        sum.store(job.c + (top + r) * job.columns + column(v));
      }
    }
  }
}

template <class T>
void multiply_thin(const ThinProduct<T>& job) {
  vectorized<T>([job]<class P>() TINYTENSOR_INLINE_LAMBDA {
    for (Index left = 0; left < job.columns;) {
      const Index vectors = ceil_div(job.columns - left, P::width);
      if (vectors == 1) return multiply_thin_panel<P, 1>(job, left);
      if (vectors == 2 || vectors == 4) {
        multiply_thin_panel<P, 2>(job, left);
        left += 2 * P::width;
      } else {
        multiply_thin_panel<P, 3>(job, left);
        left += 3 * P::width;
      }
    }
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
