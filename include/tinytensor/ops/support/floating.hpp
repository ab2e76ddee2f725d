// Lets a function of real numbers take integers and bools.
#pragma once

#include "tinytensor/core/operand.hpp"
#include "tinytensor/ops/cast.hpp"

namespace tinytensor::detail {

/// `x` itself if it is floating-point, and otherwise `x` as float, as in PyTorch.
template <Operand X>
auto as_floating(const X& x) {
  if constexpr (FloatingOperand<X>) {
    return x;
  } else {
    return cast<float>(x);
  }
}

}  // namespace tinytensor::detail
