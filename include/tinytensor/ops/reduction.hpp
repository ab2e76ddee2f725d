// The attributes that all reductions share.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/core/operand.hpp"
#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail {

/// The dimensions that a reduction works on. None listed means all, as in PyTorch. Errors name
/// `op`.
struct Reduction {
  Shape dims;
  bool keepdim = false;

  /// One bit for each dimension of `shape` that is reduced.
  [[nodiscard]] unsigned bits(std::string_view op, const Shape& shape) const;
  /// `shape` with the reduced dimensions at size 1 if `keep`, and otherwise without them.
  [[nodiscard]] Shape result_shape(std::string_view op, const Shape& shape, bool keep) const;
  /// How many elements go into each result.
  [[nodiscard]] Index count(std::string_view op, const Shape& shape) const;
  /// The call in PyTorch; `extra` is further keyword arguments.
  [[nodiscard]] std::string spell(std::string_view function, std::string_view extra = {}) const;

  /// A result or its gradient, shaped to broadcast against an input of shape `shape`.
  template <Operand X>
  X kept(const X& result, const Shape& shape) const {
    return keepdim || dims.empty() ? result : reshape(result, result_shape({}, shape, true));
  }
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/reduction.ipp"
#endif
