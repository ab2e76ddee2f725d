// Defines what maybe_number.hpp declares.
#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/maybe_number.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string MaybeNumber::literal(bool exact) const {
  if (!given_) return "None";
  if (dtype_ == DType::boolean) return detail::literal(whole_ != 0);
  if (!is_floating(dtype_)) return detail::literal(whole_);
  if (exact || dtype_ == DType::float64) return detail::literal(real_);
  return detail::literal(static_cast<float>(real_));
}

TINYTENSOR_DEFINE_COLD std::string MaybeNumber::spell(std::string expression, std::size_t index,
                                                      bool exact) const {
  return given_ ? substitute(std::move(expression), index, literal(exact)) : expression;
}

}  // namespace tinytensor::detail
