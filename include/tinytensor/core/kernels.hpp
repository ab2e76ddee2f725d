// The two kernels that tensors themselves need. The others are in backend/.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "tinytensor/core/layout.hpp"
#include "tinytensor/core/prefetch.hpp"

namespace tinytensor::detail {

struct RawTensor;

/// The kernel that sets every element of a dense tensor.
template <class T>
struct Fill {
  T* out;
  Index count;
  T value;
};

/// The kernel that copies between any two layouts of one shape.
struct Copy {
  StridedLoop<2> loop;
  Index count;
  std::size_t element_bytes;
  void* to;
  const void* from;
  /// The target is the user's. A GPU leaves it alone while a bad index waits to be thrown.
  bool in_place = false;

  /// `source` broadcasts to `target`.
  static Copy between(const RawTensor& target, const RawTensor& source);

  /// Does one of `parts` even shares of the work, on the host.
  TINYTENSOR_NOINLINE void copy_part(Index part = 0, Index parts = 1) const {
    if (count == 0) return;
    for (std::size_t dim = 1; dim < loop.rank() && loop.steps()[1] > 1; ++dim) {
      if (loop.steps(dim)[1] == 1 && loop.size(dim) >= 8) return transpose(dim, part, parts);
    }
    loop.for_each_row(count * part / parts, count * (part + 1) / parts,
                      [&](const Offsets& offsets, Index length) { copy_rows(offsets, length); });
  }

 private:
  using Offsets = StridedLoop<2>::Offsets;
  static constexpr Index tile_rows = 256;
  static constexpr Index tile_length = 16;

  /// The source is dense along `dim`, and the target along its rows. Tiles use whole cache
  /// lines of both.
  void transpose(std::size_t dim, Index part, Index parts) const {
    const Index size = loop.size(dim);
    const Index each = count / size;
    const Index total = ceil_div(size, tile_rows) * each;
    const Index end = total * (part + 1) / parts;
    const StridedLoop<2> rest = loop.without(dim);
    const Offsets& along = loop.steps();
    const Offsets& across = loop.steps(dim);
    for (Index band = total * part / parts / each; band * each < end; ++band) {
      const Index top = band * tile_rows;
      rest.for_each_row(
          std::max<Index>(total * part / parts - band * each, 0), std::min(end - band * each, each),
          [&](const Offsets& offsets, Index length) {
            for (Index i = 0; i < length; i += tile_length) {
              copy_rows(
                  {offsets[0] + i * along[0] + top * across[0], offsets[1] + i * along[1] + top},
                  std::min(tile_length, length - i), std::min(tile_rows, size - top), across);
            }
          });
    }
  }

  TINYTENSOR_NOINLINE void copy_rows(const Offsets& start, Index length, Index rows = 1,
                                     const Offsets& across = {}) const {
    if (element_bytes == 4) return copy_rows_of<4>(start, length, rows, across);
    if (element_bytes == 8) return copy_rows_of<8>(start, length, rows, across);
    copy_rows_of<1>(start, length, rows, across);
  }

  template <Index Bytes>
  void copy_rows_of(const Offsets start, Index length, Index rows, const Offsets across) const {
    const Index to_step = loop.steps()[0] * Bytes;
    const Index from_step = loop.steps()[1] * Bytes;
    auto* const first_target = static_cast<unsigned char*>(to) + start[0] * Bytes;
    const auto* const first_source = static_cast<const unsigned char*>(from) + start[1] * Bytes;
    if (to_step == Bytes && from_step == Bytes) {
      std::memcpy(first_target, first_source, static_cast<std::size_t>(length * Bytes));
      return;
    }
    for (Index row = 0; row < rows; ++row) {
      unsigned char* const target = first_target + row * across[0] * Bytes;
      const unsigned char* const source = first_source + row * across[1] * Bytes;
      prefetch(target, 2 * tile_length * Bytes);
      for (Index i = 0; i < length; ++i) {
        std::memcpy(target + i * to_step, source + i * from_step, Bytes);
      }
    }
  }
};

}  // namespace tinytensor::detail
