// What the author of a CustomOp may declare: how its kernels round, and which inputs they are for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

namespace tinytensor {

/// A format that a kernel computes in. The check allows for its rounding.
enum class Precision : std::uint8_t {
  /// The tensors' own element type.
  full,
  /// The operands of products have 10 bits of fraction; results are float.
  tf32,
  /// Operands and results have 7 bits of fraction.
  bfloat16,
  /// Operands and results are IEEE half precision.
  half,
};

/// Says that a kernel rounds values to signed integers, with one scale for each block of them.
struct Quantisation {
  /// The input, in blocks along its last dimension. If left out: the operands of every product, in
  /// blocks along the summed dimension.
  std::optional<std::size_t> input{};
  /// The width of an integer, from 2 to 24. A block's largest magnitude gets the largest integer.
  int bits = 8;
  /// How many values share a scale; 0 for a whole row.
  std::int64_t block = 0;
};

/// Says that a kernel computes a function only roughly.
struct Approximation {
  /// One of exp, rsqrt, sqrt, reciprocal, tanh, sigmoid, erf, log, sin and cos.
  std::string function{};
  /// The largest error: relative for the first four, and absolute for the others.
  double error = 0;
};

/// The values that a kernel is meant for. Probes stay inside them.
struct InputRange {
  /// The input. If left out: every floating-point input.
  std::optional<std::size_t> input{};
  /// The smallest value.
  double low = -std::numeric_limits<double>::infinity();
  /// The largest value.
  double high = std::numeric_limits<double>::infinity();
};

}  // namespace tinytensor
