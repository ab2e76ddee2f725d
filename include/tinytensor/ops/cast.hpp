// Converts between element types.
#pragma once

#include <string>

#include "tinytensor/autograd/apply.hpp"

namespace tinytensor {
namespace detail {

template <Element To>
struct Cast {
  static constexpr OpType type = OpType::cast;

  static std::string torch();
  template <Element From>
  static Tensor<To> forward(const Tensor<From>& x);
  static void reads(Reads& /*op*/) {}
  template <Element From>
  static void backward(Backward<To>& op);
};

}  // namespace detail

/// The same values as another element type, like PyTorch's `to(dtype)`. Floats are truncated to
/// integers. The gradient passes between float and double.
template <Element To, Operand X>
auto cast(const X& input) {
  if constexpr (OperandOf<X, To>) {
    return input;
  } else {
    return detail::apply(detail::Cast<To>{}, input);
  }
}

/// `input` as the element type of `other`.
template <Operand X, Operand Other>
auto type_as(const X& input, const Other& /*other*/) {
  return cast<ElementOf<Other>>(input);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/cast.ipp"
#endif
