// Defines what strided_copy.hpp declares.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "tinytensor/backend/cpu/prefetch.hpp"
#include "tinytensor/backend/cpu/strided_copy.hpp"
#include "tinytensor/core/error.hpp"

namespace tinytensor::detail {
namespace strided_copy {

using Offsets = StridedLoop<2>::Offsets;
inline constexpr Index tile_rows = 256;
inline constexpr Index tile_length = 16;

template <Index Bytes>
void copy_rows_of(const kernel::Copy& job, const Offsets start, Index length, Index rows,
                  const Offsets across) {
  const Index to_step = job.loop.steps()[0] * Bytes;
  const Index from_step = job.loop.steps()[1] * Bytes;
  auto* const first_target = static_cast<unsigned char*>(job.to) + start[0] * Bytes;
  const auto* const first_source = static_cast<const unsigned char*>(job.from) + start[1] * Bytes;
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

/// Copies `rows` rows of `length` elements. Each starts `across` after the one before.
TINYTENSOR_DEFINE void copy_rows(const kernel::Copy& job, const Offsets& start, Index length,
                                 Index rows, const Offsets& across) {
  if (job.element_bytes == 4) return copy_rows_of<4>(job, start, length, rows, across);
  if (job.element_bytes == 8) return copy_rows_of<8>(job, start, length, rows, across);
  if (job.element_bytes == 2) return copy_rows_of<2>(job, start, length, rows, across);
  check(job.element_bytes == 1, "cannot copy elements of ", job.element_bytes, " bytes");
  copy_rows_of<1>(job, start, length, rows, across);
}

/// For a source that is dense along `dim`, where the target is dense along its rows. It goes tile
/// by tile, to use whole cache lines of both.
TINYTENSOR_DEFINE void transpose(const kernel::Copy& job, std::size_t dim, Index part,
                                 Index parts) {
  const Index size = job.loop.size(dim);
  const Index each = job.count / size;
  const Index total = ceil_div(size, tile_rows) * each;
  const Index begin = total * part / parts;
  const Index end = total * (part + 1) / parts;
  const StridedLoop<2> rest = job.loop.without(dim);
  const Offsets& along = job.loop.steps();
  const Offsets& across = job.loop.steps(dim);
  for (Index band = begin / each; band * each < end; ++band) {
    const Index top = band * tile_rows;
    const auto copy_tiles = [&](const Offsets& offsets, Index length) {
      for (Index i = 0; i < length; i += tile_length) {
        copy_rows(job,
                  {offsets[0] + i * along[0] + top * across[0], offsets[1] + i * along[1] + top},
                  std::min(tile_length, length - i), std::min(tile_rows, size - top), across);
      }
    };
    rest.for_each_row(std::max<Index>(begin - band * each, 0), std::min(end - band * each, each),
                      copy_tiles);
  }
}

}  // namespace strided_copy

TINYTENSOR_DEFINE void copy_part(const kernel::Copy& job, Index part, Index parts) {
  if (job.count == 0) return;
  const StridedLoop<2>& loop = job.loop;
  for (std::size_t dim = 1; dim < loop.rank() && loop.steps()[1] > 1; ++dim) {
    if (loop.steps(dim)[1] == 1 && loop.size(dim) >= 8) {
      return strided_copy::transpose(job, dim, part, parts);
    }
  }
  loop.for_each_row(job.count * part / parts, job.count * (part + 1) / parts,
                    [&](const strided_copy::Offsets& offsets, Index length) {
                      strided_copy::copy_rows(job, offsets, length, 1, {});
                    });
}

}  // namespace tinytensor::detail
