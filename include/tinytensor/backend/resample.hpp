// The kernel that multiplies one dimension by a sparse matrix. Interpolation and its gradient use
// it.
#pragma once

#include "tinytensor/backend/reduce.hpp"

namespace tinytensor::detail::kernel {

/// `in` is a dense [outer, count, inner] array, and `out` is [outer, outputs, inner]. Output `o` is
/// the sum of `weights[k]` times input `sources[k]`, for `k` from `starts[o]` to `starts[o + 1] -
/// 1`.
template <class T>
struct Resample {
  T* out;
  const T* in;
  Extent extent;
  Index outputs;
  const Index* starts;
  const Index* sources;
  const T* weights;

  /// One output of the line that starts at `in[first]`.
  [[nodiscard]] TINYTENSOR_INLINE T element(Index first, Index output) const {
    T sum = 0;
    for (Index k = starts[output]; k < starts[output + 1]; ++k) {
      sum += weights[k] * in[first + sources[k] * extent.inner];
    }
    return sum;
  }
};

}  // namespace tinytensor::detail::kernel
