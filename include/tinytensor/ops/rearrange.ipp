// Defines what rearrange.hpp declares.
#pragma once

#include <algorithm>

#include "tinytensor/ops/rearrange.hpp"
#include "tinytensor/ops/support/dimensions.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE Shape unflattened_shape(const Shape& shape, Index dim, const Shape& sizes) {
  check(!shape.empty(), "unflatten: the tensor has no dimensions");
  const int d = wrap_dim("unflatten", dim, shape);
  Shape parts = sizes;
  Index* const free = std::find(parts.begin(), parts.end(), -1);
  if (free != parts.end()) *free = 1;
  check_shape("unflatten", parts);
  if (free != parts.end()) {
    check(parts.numel() > 0, "unflatten: the -1 in ", sizes, " could be any size");
    *free = shape[d] / parts.numel();
  }
  check(!parts.empty() && parts.numel() == shape[d], "unflatten: sizes ", sizes,
        " do not make up dimension ", dim, " of shape ", shape);
  return joined(joined(part(shape, 0, d), parts), part(shape, d + 1, shape.rank()));
}

TINYTENSOR_DEFINE Shape order_after_move(const Shape& shape, const Shape& source,
                                         const Shape& destination) {
  check(source.rank() == destination.rank(), "movedim: source ", source, " and destination ",
        destination, " must list equally many dimensions");
  const unsigned moved = dimension_bits("movedim", source, shape);
  const unsigned taken = dimension_bits("movedim", destination, shape);
  if (shape.empty()) return {};
  Shape order = filled(shape.rank(), 0);
  for (int i = 0; i < source.rank(); ++i) {
    order[destination[i]] = wrap_dim("movedim", source[i], shape);
  }
  for (int d = 0, next = 0; d < shape.rank(); ++d) {
    if (has_bit(taken, d)) continue;
    while (has_bit(moved, next)) ++next;
    order[d] = next++;
  }
  return order;
}

}  // namespace tinytensor::detail
