// Defines what dimensions.hpp declares.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/ops/support/dimensions.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE unsigned dimension_bits(std::string_view op, const Shape& dims,
                                          const Shape& shape) {
  unsigned bits = 0;
  for (const Index dim : dims) {
    const unsigned bit = 1U << static_cast<unsigned>(wrap_dim(op, dim, shape));
    check((bits & bit) == 0, op, ": dimension ", dim, " appears twice in ", dims);
    bits |= bit;
  }
  return bits;
}

TINYTENSOR_DEFINE Index length_along(std::string_view op, const Shape& shape, Index dim) {
  const int d = wrap_dim(op, dim, shape);
  return shape.empty() ? 1 : shape[d];
}

TINYTENSOR_DEFINE_COLD std::string dims_literal(const Shape& dims) {
  return dims.rank() == 1 ? text(dims[0]) : text(dims);
}

}  // namespace tinytensor::detail
