// The discrete Fourier transform's kernel. It runs on the CPU only.
#pragma once

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail::kernel {

/// Transforms `count` dense lines of `length` complex numbers, and multiplies them by `scale`.
template <class T>
struct Fourier {
  T* out;
  const T* in;
  Index count;
  Index length;
  bool inverse;
  double scale;
};

}  // namespace tinytensor::detail::kernel
