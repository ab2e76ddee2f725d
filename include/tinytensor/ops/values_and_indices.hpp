// The result of the ops that choose elements along a dimension.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "tinytensor/autograd/variable.hpp"
#include "tinytensor/core/operand.hpp"
#include "tinytensor/tensor/tensor.hpp"

namespace tinytensor {

/// What `max`, `min` and `topk` return along a dimension.
template <Operand X>
struct ValuesAndIndices {
  /// The chosen elements. Their gradient goes to the positions that they came from.
  X values;
  /// The position of each along the dimension, in the shape of `values`.
  std::conditional_t<std::same_as<X, Tensor<ElementOf<X>>>, Tensor<std::int64_t>,
                     Variable<std::int64_t>>
      indices;
};

}  // namespace tinytensor
