// The kernels of inference, which pack weights once, and finish results while they are in the
// cache.
#pragma once

#include <cstdint>

#include "tinytensor/backend/convolution.hpp"
#include "tinytensor/core/shared.hpp"
#include "tinytensor/core/span.hpp"

namespace tinytensor::detail::kernel {

/// What a stage makes of each element `x`. `y` and `z` are its operands, `a` and `b` its numbers.
enum class StageKind : std::uint8_t {
  /// x + y
  add,
  /// x * y
  multiply,
  /// x * y + z
  affine,
  /// x where it is positive, or else x * y
  leaky,
  /// x held between a and b
  clamp,
  /// x * a + b, held between 0 and 1
  hard_sigmoid,
  /// x times that
  hard_swish,
  sigmoid,
  silu,
  gelu,
  tanh_gelu
};

/// An element-wise function of a row-major matrix, such as the pixels of channels-last images.
template <class T>
struct Stage {
  StageKind kind;
  /// Null, or row-major and as wide as the matrix. Each of their rows serves `repeat` of its rows.
  const T* y = nullptr;
  const T* z = nullptr;
  Index repeat = 1;
  T a = 0;
  T b = 0;
};

/// Applies one stage or more, in order. `out` may be `in`.
template <class T>
struct Stages {
  T* out;
  const T* in;
  Index rows;
  Index columns;
  Span<const Stage<T>> stages;
};

/// A weight in the forms that calls have needed so far. A form never changes, so copies of this
/// may be used on several threads.
struct PackedWeights {
  /// The instruction set that the forms are for.
  int isa = -1;
  Shared<Counted> panels;
  Shared<Counted> winograd;
  Shared<Counted> groups;
};

/// A convolution and then the stages, written channels-last. Nothing is empty, and there is no
/// bias but in the stages. `shape.output` says how far the padding reaches at the far sides.
template <class T>
struct PackedConvolution {
  ConvolutionShape shape;
  T* output;
  Images<T> input;
  Images<T> weight;
  /// Empty, or what calls with the same weight and groups have left there.
  PackedWeights* packed;
  Span<const Stage<T>> stages;
};

}  // namespace tinytensor::detail::kernel
