// Lays a probe's tensors out in memory in other ways, for kernels that say that they take strides.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tinytensor/custom/kernels.hpp"
#include "tinytensor/custom/layouts.hpp"

namespace tinytensor::detail::probing {

enum class Spread : std::uint8_t {
  /// The last dimension is dense, and every other has a gap after each of its slices.
  gaps_between_rows,
  /// The same, with the dimensions before the last in reverse order.
  rows_reordered,
  /// All dimensions are in reverse order, as in a transposed matrix, and no stride is 1.
  transposed_with_gaps,
};

/// Whether the op takes that input spread so, and it has the dimensions to make a difference.
inline bool can_spread(const Declaration& declared, std::size_t input, const RawTensor& tensor,
                       Spread spread) {
  const bool keeps_rows = spread != Spread::transposed_with_gaps;
  const int least_rank = spread == Spread::rows_reordered ? 3 : keeps_rows ? 2 : 1;
  return (declared.strided.contains(input) ||
          (keeps_rows && declared.strided_rows.contains(input))) &&
         tensor.shape.rank() >= least_rank && tensor.numel() > 0;
}

/// The same elements in new memory. A kernel that ignores the strides stays inside that, and finds
/// NaN in the gaps of a floating-point tensor. Integers may be indices, so their gaps hold zeros.
TINYTENSOR_COLD inline RawTensor spread_out(const RawTensor& tensor, Spread spread) {
  const int rank = tensor.shape.rank();
  Shape strides = tensor.shape;
  Index size = spread == Spread::transposed_with_gaps ? 2 : 1;
  for (int i = 0; i < rank; ++i) {
    int d = rank - 1 - i;
    if (spread == Spread::transposed_with_gaps) d = i;
    if (spread == Spread::rows_reordered && i > 0) d = i - 1;
    strides[d] = size;
    // A gap of 64 bytes leaves rows as well aligned as they were.
    size = size * tensor.shape[d] + static_cast<Index>(64 / size_of(tensor.dtype));
  }
  const int byte = is_floating(tensor.dtype) ? 0xff : 0;
  RawTensor result = filled_with_bytes(tensor, {size}, byte).view(tensor.shape, strides);
  copy_into(result, tensor);
  return result;
}

}  // namespace tinytensor::detail::probing
