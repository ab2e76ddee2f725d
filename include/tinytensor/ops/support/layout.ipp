// Defines what layout.hpp declares.
#pragma once

#include <string_view>

#include "tinytensor/backend/launch.hpp"
#include "tinytensor/ops/support/layout.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void check_writable(std::string_view op, const RawTensor& target) {
  for (int d = 0; d < target.shape.rank(); ++d) {
    check(target.shape[d] <= 1 || target.strides[d] != 0 || target.numel() == 0, op,
          ": the elements of target ", target.shape,
          " share memory, as after expand; clone it first");
  }
}

TINYTENSOR_DEFINE void write_in_place(const RawTensor& target, const RawTensor& source) {
  kernel::Copy copy = copy_between(target, source);
  copy.in_place = true;
  launch(target.device(), copy);
}

TINYTENSOR_DEFINE Shape inverse_permutation(const Shape& order) {
  Shape inverse = order;
  for (int d = 0; d < order.rank(); ++d) inverse[order[d]] = d;
  return inverse;
}

TINYTENSOR_DEFINE Shape strides_with_innermost(const Shape& shape, int dim) {
  if (dim >= shape.rank() - 1) return row_major_strides(shape);
  const Shape moved = row_major_strides(joined(erased(shape, dim), {shape[dim]}));
  return inserted(erased(moved, shape.rank() - 1), dim, 1);
}

}  // namespace tinytensor::detail
