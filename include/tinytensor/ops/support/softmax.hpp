// Calls softmax's kernel, for the ops that begin with it.
#pragma once

#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/shape.hpp"
#include "tinytensor/ops/support/layout.hpp"

namespace tinytensor::detail {

/// Softmax, or its logarithm. The result lies with `dim` innermost.
template <class T>
Tensor<T> softmax_along(const Tensor<T>& x, int dim, bool logarithm) {
  const Shape& shape = raw(x).shape;
  const Shape strides = strides_with_innermost(shape, dim);
  Tensor<T> out = empty_strided<T>(shape, strides, x.device());
  if (x.numel() == 0) return out;
  const Index classes = shape.empty() ? 1 : shape[dim];
  launch(x.device(), kernel::Softmax<T>{out.mutable_data(), with_strides(x, strides).data(),
                                        x.numel() / classes, classes, logarithm});
  return out;
}

}  // namespace tinytensor::detail
