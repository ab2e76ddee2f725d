// Defines what norm.hpp declares.
#pragma once

#include <string_view>

#include "tinytensor/ops/support/norm.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void check_optional(std::string_view op, std::string_view name,
                                      const RawTensor& tensor, const Shape& expected,
                                      const Shape& input) {
  check(!tensor.defined() || tensor.shape == expected, op, ": input ", input, " needs a ", name,
        " of shape ", expected, ", not ", tensor.shape);
}

}  // namespace tinytensor::detail
