// The kernels that go in order along the middle dimension of a dense [outer, count, inner] array.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tinytensor/backend/reduce.hpp"

namespace tinytensor::detail::kernel {

/// Each element becomes the sum of those up to it.
template <class T>
struct RunningSum {
  T* out;
  const T* in;
  Extent extent;
};

/// Each element becomes the product of those up to it.
template <class T>
struct RunningProduct {
  T* out;
  const T* in;
  Extent extent;

  /// Does one of the `outer * inner` lines. Floats multiply in double, and integers wrap around.
  TINYTENSOR_INLINE void run_line(Index line) const {
    const auto [outer, count, inner] = extent;
    const Index first = line / inner * count * inner + line % inner;
    std::conditional_t<Floating<T>, double, std::uint64_t> product = 1;
    for (Index i = 0; i < count; ++i) {
      product *= static_cast<decltype(product)>(in[first + i * inner]);
      out[first + i * inner] = static_cast<T>(product);
    }
  }
};

/// The gradient of a RunningProduct that made `result` from `in`. Along a line it is
/// `out[i] = result[i - 1] * tail[i]`, where `tail[i] = grad[i] + in[i + 1] * tail[i + 1]`. Nothing
/// is divided, so `in` may have zeros.
template <class T>
struct RunningProductGradient {
  T* out;
  const T* grad;
  const T* in;
  const T* result;
  Extent extent;

  /// Does one of the `outer * inner` lines.
  TINYTENSOR_INLINE void run_line(Index line) const {
    const auto [outer, count, inner] = extent;
    const Index first = line / inner * count * inner + line % inner;
    Index first_zero = 0;
    while (first_zero < count && in[first + first_zero * inner] != 0) ++first_zero;
    double tail = 0;
    for (Index i = count - 1; i >= 0; --i) {
      const Index at = first + i * inner;
      tail += grad[at];
      // Behind a zero the gradient is zero, even where an infinity has made `result` NaN.
      const T before = i == 0 ? 1 : i > first_zero ? 0 : result[at - inner];
      out[at] = static_cast<T>(scaled(tail, before));
      tail = scaled(tail, in[at]);
    }
  }

  /// The tail behind a zero may overflow though no result does, and must not turn into NaN. A
  /// tail that a zero has ended stays zero, whatever comes before.
  TINYTENSOR_INLINE static double scaled(double tail, T factor) {
    return factor == 0 || tail == 0 ? 0 : tail * factor;
  }
};

/// Writes the positions of the `kept` largest or smallest elements, best first, as
/// [outer, kept, inner]. NaN is larger than any number, and ties go to the first.
template <class T>
struct TopPositions {
  Index* out;
  const T* in;
  Extent extent;
  Index kept;
  bool largest;
};

}  // namespace tinytensor::detail::kernel
