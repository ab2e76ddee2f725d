// The register tile of a bfloat16 product, over vdpbf16ps or a software model of it.
//
// Each 32-bit lane of the instruction's two operands holds a pair of neighbours along the depth.
// It multiplies both pairs, and adds the two products to a float.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "tinytensor/backend/cpu/convert.hpp"
#include "tinytensor/backend/cpu/pack.hpp"
#include "tinytensor/backend/cpu/prefetch.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

// A step of the tile is 24 instructions on 10 loads, and takes 29 of the 32 registers.
inline constexpr int pair_rows = 6;
inline constexpr int pair_lanes = 16;
inline constexpr int pair_columns = 4 * pair_lanes;

/// A few rows of A times packed panels of B, over one block of the depth.
template <class T>
struct PairBand {
  /// At most `pair_rows`.
  Index rows;
  Index columns;
  /// The number of pairs along the depth.
  Index steps;
  /// Row `i` has its pair `k` at `a[i] + a_steps[k]`. Rows past the end repeat the last one.
  std::array<const T*, pair_rows> a;
  const Index* a_steps;
  /// Each panel is `steps` by `pair_columns` pairs.
  const T* b;
  /// What the sums start from: the bias, with a stride of 0, or those of the blocks before.
  const float* addend;
  Index addend_stride;
  /// Where the sums go, in whole vectors.
  float* sums;
  Index sums_stride;
  /// Null, or after the last block where they go once rounded, to `c + c_rows[i]`.
  T* c;
  const Index* c_rows;
};

#ifdef TINYTENSOR_X86
template <class T>
struct PairInstruction {
  using Sums = math::VectorOf<float, 64>::Type;
  using Pairs = math::VectorOf<std::uint32_t, 64>::Type;

  // These are volatile to keep their order: clang would load all rows first, and spill the sums.
  TINYTENSOR_AVX512 static void repeat(Pairs& to, const T* pair) {
    Pairs result;
    asm volatile("vpbroadcastd %1, %0"
                 : "=v"(result)
                 : "m"(*reinterpret_cast<const T(*)[2]>(pair)));
    to = result;
  }
  TINYTENSOR_AVX512 static void add_products(Sums& sums, const Pairs& a, const Pairs& b) {
    Sums result = sums;
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(result) : "v"(a), "v"(b));
    sums = result;
  }
};
#endif

/// As Intel's manual defines the instruction: a multiply-add of the upper elements and then one of
/// the lower, each rounded to nearest. Subnormal operands and results count as zero.
template <class T>
struct PairModel {
  using Sums = math::VectorOf<float, 64>::Type;
  using Pairs = math::VectorOf<std::uint32_t, 64>::Type;

  static void repeat(Pairs& to, const T* pair) {
    std::uint32_t both = 0;
    __builtin_memcpy(&both, pair, sizeof(both));
    to = both + Pairs{};
  }
  TINYTENSOR_NOINLINE static void add_products(Sums& sums, const Pairs& a, const Pairs& b) {
    for (int lane = 0; lane < pair_lanes; ++lane) {
      for (const unsigned shift : {16U, 0U}) {
        const double x = flushed(T::from_bits(static_cast<std::uint16_t>(a[lane] >> shift)));
        const double y = flushed(T::from_bits(static_cast<std::uint16_t>(b[lane] >> shift)));
        sums[lane] = flushed(static_cast<float>(x * y + flushed(sums[lane])));
      }
    }
  }

 private:
  static float flushed(float x) { return x > -0x1p-126F && x < 0x1p-126F ? x * 0 : x; }
};

template <class Unit, int Vectors, class T>
TINYTENSOR_INLINE void multiply_pair_tile(const PairBand<T>& job, Index left) {
  using Floats = math::VectorOf<float, 64>;
  typename Unit::Sums sums[pair_rows][Vectors];
  const T* a[pair_rows];
#pragma GCC unroll 6
  for (int r = 0; r < pair_rows; ++r) {
    a[r] = job.a[r];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = typename Unit::Sums{};
      prefetch(job.addend, r * job.addend_stride + left + v * pair_lanes);
    }
  }
  const T* b = job.b + 2 * left * job.steps;
  for (const Index *step = job.a_steps, *end = step + job.steps; step != end; ++step) {
    typename Unit::Pairs right[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      __builtin_memcpy(&right[v], b + 2 * v * pair_lanes, sizeof(right[v]));
      prefetch(b, 2 * (8 * pair_columns + v * pair_lanes));
    }
#pragma GCC unroll 6
    for (int r = 0; r < pair_rows; ++r) {
      typename Unit::Pairs repeated;
      Unit::repeat(repeated, a[r] + *step);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) Unit::add_products(sums[r][v], repeated, right[v]);
    }
    b += 2 * pair_columns;
  }
#pragma GCC unroll 6
  for (int r = 0; r < pair_rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      typename Unit::Sums total;
      Floats::load(total, job.addend + r * job.addend_stride + left + v * pair_lanes);
      total += sums[r][v];
      Floats::store(job.sums + r * job.sums_stride + left + v * pair_lanes, total);
    }
  }
}

template <class Unit, class T>
TINYTENSOR_INLINE void multiply_pair_band(const PairBand<T>& job) {
  for (Index left = 0; left < job.columns; left += pair_columns) {
    const Index columns = std::min<Index>(pair_columns, job.columns - left);
    switch (ceil_div(columns, pair_lanes)) {
      case 1:
        multiply_pair_tile<Unit, 1>(job, left);
        break;
      case 2:
        multiply_pair_tile<Unit, 2>(job, left);
        break;
      case 3:
        multiply_pair_tile<Unit, 3>(job, left);
        break;
      default:
        multiply_pair_tile<Unit, 4>(job, left);
    }
    for (Index r = 0; job.c != nullptr && r < job.rows; ++r) {
      convert_elements(job.c + job.c_rows[r] + left, job.sums + r * job.sums_stride + left,
                       columns);
    }
  }
}

template <class T>
void pair_band_with_model(const PairBand<T>& job) {
  multiply_pair_band<PairModel<T>>(job);
}

#ifdef TINYTENSOR_X86
template <class T>
[[gnu::flatten]] TINYTENSOR_AVX512 void pair_band_with_instruction(const PairBand<T>& job) {
  multiply_pair_band<PairInstruction<T>>(job);
}
#endif

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
