// What `generate_test` must know about an op to check it.
#pragma once

#include <cstdint>

namespace tinytensor::detail {

/// Whether an op, or its gradient, may be a long sum.
enum class Sums : std::uint8_t { never, when_broadcast, always };

struct OpTraits {
  /// Whether it is a product or a convolution, which may round its operands to TF32.
  bool product = false;
  Sums sums = Sums::never;
};

}  // namespace tinytensor::detail
