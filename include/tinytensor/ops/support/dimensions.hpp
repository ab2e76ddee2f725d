// Lists of dimensions, as sets and as text.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail {

/// One bit for each dimension in `dims`, which must be distinct.
unsigned dimension_bits(std::string_view op, const Shape& dims, const Shape& shape);

constexpr bool has_bit(unsigned bits, Index dim) {
  return ((bits >> static_cast<unsigned>(dim)) & 1U) != 0;
}

/// The size of a dimension. A scalar counts as one element along dimension 0.
Index length_along(std::string_view op, const Shape& shape, Index dim);

/// A list of dimensions as PyTorch takes it: a lone one needs no brackets.
std::string dims_literal(const Shape& dims);

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/support/dimensions.ipp"
#endif
