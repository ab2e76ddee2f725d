// Products and convolutions that take 16-bit elements as they are.
//
// They sum in float, and round each result once. Any of them can also be computed by widening the
// operands for the float kernel, so a back end takes only those that it does faster than that.
#pragma once

#include "tinytensor/backend/convolution.hpp"

namespace tinytensor::detail::kernel {

/// Runs `job` and sets `*taken`, or else does nothing.
template <class Kernel>
struct Offer {
  Kernel job;
  bool* taken;
};

/// As `ConvolutionInputGradient`, for an output gradient of any layout. `bias` is null or dense.
template <class T>
struct TransposedConvolution {
  ConvolutionShape shape;
  T* input;
  Images<T> output;
  Images<T> weight;
  const T* bias;
};

/// As `ConvolutionWeightGradient`, for an output gradient of any layout.
template <class T>
struct FilterGradient {
  ConvolutionShape shape;
  T* weight;
  Images<T> output;
  Images<T> input;
};

}  // namespace tinytensor::detail::kernel
