// The loop over the depth of a tile of floats with AVX2, with no instruction to spare.
//
// A step of the tile is twelve multiplications, which take six cycles, and eight loads. On a core
// that another thread shares, as in most virtual machines, a thread may start only about three
// instructions a cycle, so each further instruction of the loop costs time. g++ spills registers
// when it unrolls that loop, which is why this one is in assembly.
#pragma once

#include <array>
#include <cstddef>

#include "tinytensor/backend/cpu/pack.hpp"
#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {
namespace unrolled {

/// Whether tiles of this pack use the loops here. They do whatever their size, so that an element's
/// bits do not depend on its tile, even where the compiler fuses no multiplication with its sum.
template <class P>
inline constexpr bool takes = false;

#ifdef TINYTENSOR_X86
using Floats = math::Pack<float, 32>;

template <>
inline constexpr bool takes<Floats> = true;

/// Four to six rows, of one or two vectors.
template <std::size_t Rows, std::size_t Vectors>
using Sums = std::array<std::array<Floats, Vectors>, Rows>;

// clang-format off
#define TINYTENSOR_TILE_ROW(r, a_shift)                                          \
  ".if " #r " < %c[rows]\n"                                                      \
  "vbroadcastss " a_shift "(%[a" #r "],%[k],4), %%ymm15\n"                       \
  "vfmadd231ps %%ymm13, %%ymm15, %[left" #r "]\n"                                \
  ".if %c[vectors] > 1; vfmadd231ps %%ymm14, %%ymm15, %[right" #r "]; .endif\n"  \
  ".endif\n"

// Two loops, whose rounds have eight steps and then one. `.Lsteps` is that number, and `.Lstep`
// counts them. A step reads each row of A `a_shift` bytes after its element `k`.
#define TINYTENSOR_TILE_LOOPS(before_step, a_shift, after_round)                 \
  "xor %k[k], %k[k]\n"                                                           \
  ".irp sum, %[left0], %[left1], %[left2], %[left3], %[left4], %[left5], "       \
  "%[right0], %[right1], %[right2], %[right3], %[right4], %[right5]\n"           \
  "vxorps \\sum, \\sum, \\sum\n"                                                 \
  ".endr\n"                                                                      \
  ".irp steps, 8, 1\n"                                                           \
  ".set .Lsteps, \\steps\n"                                                      \
  ".set .Lstep, 0\n"                                                             \
  "sub $.Lsteps, %[depth]; jl 3f\n"                                              \
  ".if .Lsteps > 1; .p2align 6; .endif\n"                                        \
  "2:\n"                                                                         \
  ".rept .Lsteps\n"                                                              \
  before_step "\n"                                                               \
  "vmovups .Lstep*32*%c[vectors](%[b]), %%ymm13\n"                               \
  ".if %c[vectors] > 1; vmovups .Lstep*64+32(%[b]), %%ymm14; .endif\n"           \
  TINYTENSOR_TILE_ROW(0, a_shift) TINYTENSOR_TILE_ROW(1, a_shift)                \
  TINYTENSOR_TILE_ROW(2, a_shift) TINYTENSOR_TILE_ROW(3, a_shift)                \
  TINYTENSOR_TILE_ROW(4, a_shift) TINYTENSOR_TILE_ROW(5, a_shift)                \
  ".set .Lstep, .Lstep+1\n"                                                      \
  ".endr\n"                                                                      \
  after_round "\n"                                                               \
  "add $.Lsteps*32*%c[vectors], %[b]\n"                                          \
  "sub $.Lsteps, %[depth]; jge 2b\n"                                             \
  "3: add $.Lsteps, %[depth]\n"                                                  \
  ".endr\n"

// The sums that a small tile lacks go to `spare`.
#define TINYTENSOR_TILE_SUMS(r)                                                  \
  [left##r] "=&x"(((r) < Rows ? sums[(r) % Rows][0] : spare).v),                 \
  [right##r] "=&x"(((r) < Rows && Vectors > 1 ? sums[(r) % Rows][Vectors - 1] : spare).v)
#define TINYTENSOR_TILE_OUTPUTS                                                  \
  TINYTENSOR_TILE_SUMS(0), TINYTENSOR_TILE_SUMS(1), TINYTENSOR_TILE_SUMS(2),     \
  TINYTENSOR_TILE_SUMS(3), TINYTENSOR_TILE_SUMS(4), TINYTENSOR_TILE_SUMS(5),     \
  [k] "=&r"(k), [b] "+&r"(b), [depth] "+&r"(depth)
#define TINYTENSOR_TILE_INPUTS                                                   \
  [a0] "r"(a[0]), [a1] "r"(a[1]), [a2] "r"(a[2]), [a3] "r"(a[3]),                \
  [a4] "r"(a[4 % Rows]), [a5] "r"(a[5 % Rows]), [rows] "i"(Rows), [vectors] "i"(Vectors)

/// Sets `sums[r]` to the sum of `a[r][k * Step]` times row `k` of the panel `b`, in the order of `k`.
/// The panel streams from the second-level cache.
template <int Step, std::size_t Rows, std::size_t Vectors>
TINYTENSOR_AVX2 inline void sum_spaced(Sums<Rows, Vectors>& sums,
                                       const std::array<const float*, Rows>& a, const float* b,
                                       Index depth) {
  Floats spare;
  Index k = 0;
  asm inline(TINYTENSOR_TILE_LOOPS("prefetcht0 512+.Lstep*64(%[b])", ".Lstep*4*%c[step]",
                                   "add $.Lsteps*%c[step], %[k]")
             : TINYTENSOR_TILE_OUTPUTS
             : TINYTENSOR_TILE_INPUTS, [step] "i"(Step)
             : "xmm13", "xmm14", "xmm15", "cc", "memory");
}

/// The same for `a[r][offsets[k]]`, and a panel in the first-level cache.
template <std::size_t Rows, std::size_t Vectors>
TINYTENSOR_AVX2 inline void sum_listed(Sums<Rows, Vectors>& sums,
                                       const std::array<const float*, Rows>& a,
                                       const Index* offsets, const float* b, Index depth) {
  Floats spare;
  Index k = 0;
  asm inline(TINYTENSOR_TILE_LOOPS("mov .Lstep*8(%[offsets]), %[k]", "0",
                                   "add $.Lsteps*8, %[offsets]")
             : TINYTENSOR_TILE_OUTPUTS, [offsets] "+&r"(offsets)
             : TINYTENSOR_TILE_INPUTS
             : "xmm13", "xmm14", "xmm15", "cc", "memory");
}
// clang-format on

#undef TINYTENSOR_TILE_ROW
#undef TINYTENSOR_TILE_LOOPS
#undef TINYTENSOR_TILE_SUMS
#undef TINYTENSOR_TILE_OUTPUTS
#undef TINYTENSOR_TILE_INPUTS
#else
// Named only in branches that are discarded.
template <int Step, class... Arguments>
void sum_spaced(const Arguments&...) = delete;
template <class... Arguments>
void sum_listed(const Arguments&...) = delete;
#endif

}  // namespace unrolled
}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
