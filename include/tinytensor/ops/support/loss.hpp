// The shape rules that several losses share.
#pragma once

#include <string_view>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail {

/// Where the classes are in [C], [N, C] or [N, C, ...].
inline int class_dim(const Shape& shape) { return shape.rank() > 1 ? 1 : 0; }

/// PyTorch broadcasts a target of another shape, with a warning. That is nearly always a mistake,
/// such as [N, 1] against [N], and here it is an error.
inline void check_target_shape(std::string_view op, const Shape& input, const Shape& target) {
  check(input == target, op, ": input ", input, " and target ", target,
        " must have the same shape; use reshape or expand if that is what you mean");
}

}  // namespace tinytensor::detail
