// Keeps a sum of squares within float's range wherever its result is.
#pragma once

#include <algorithm>
#include <concepts>
#include <limits>

#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

/// What is made of a sum of squares: a multiple of it, or the root of one.
enum class Squares : bool { summed, rooted };

/// `measure(x)`, which sums squares of `x` and broadcasts against it.
///
/// In float the square of 1e20 overflows and that of 1e-25 vanishes, although a mean or a root of
/// them may be an ordinary number. Such results are measured again on `x` times a power of two,
/// which changes no digit. A GPU always measures twice, so that the host need not wait for it.
template <class T, class Measure>
Tensor<T> measure_squares(const Tensor<T>& x, Squares kind, const Measure& measure) {
  Tensor<T> plain = measure(x);
  if constexpr (std::same_as<T, float>) {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    const float least = kind == Squares::rooted ? 0x1p-50F : 0;
    const auto is_lost = [&](float result) { return result == infinity || result < least; };
    if (x.device().is_cpu() && std::none_of(plain.data(), plain.data() + plain.numel(), is_lost)) {
      return plain;
    }
    const Tensor<T> factor =
        where(plain == infinity, 0x1p-80F, where(plain < least, 0x1p90F, ones_like(plain)));
    const Tensor<T> once = measure(x * factor) / factor;
    return kind == Squares::rooted ? once : once / factor;
  }
  return plain;
}

}  // namespace tinytensor::detail
