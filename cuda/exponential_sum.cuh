// What softmax divides by: the sum of e^(x - largest) over a row.
//
// The sum need not wait for the largest to be known: keep it relative to the largest so far, and
// scale it down whenever that grows (Milakov and Gimelshein, 2018). Two such partial results merge
// in the same way, so threads can share a row.
#pragma once

#include "launch.cuh"

#include <cmath>
#include <limits>

namespace tinytensor::detail::gpu {

template <class T>
struct ExponentialSum {
  T largest;
  /// The sum less the largest element's 1, beside which a small rest would be rounded away.
  T rest;

  TINYTENSOR_DEVICE static ExponentialSum none() {
    return {-std::numeric_limits<T>::infinity(), -1};
  }
  TINYTENSOR_DEVICE static ExponentialSum of(T x) { return {x, 0}; }

  TINYTENSOR_DEVICE friend ExponentialSum operator+(ExponentialSum a, ExponentialSum b) {
    const ExponentialSum high = a.largest > b.largest ? a : b;
    const ExponentialSum low = a.largest > b.largest ? b : a;
    // Two equal infinities must not be subtracted. A NaN ends up in the sum.
    const T scale = low.largest == high.largest ? T{1} : std::exp(low.largest - high.largest);
    return {high.largest, high.rest + (low.rest + 1) * scale};
  }

  /// As in PyTorch, a row whose largest element is infinite is NaN throughout.
  [[nodiscard]] TINYTENSOR_DEVICE T total() const {
    return std::isinf(largest) ? std::numeric_limits<T>::quiet_NaN() : 1 + rest;
  }
};

}  // namespace tinytensor::detail::gpu
