// Defines what loss_reduction.hpp declares.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/loss_reduction.hpp"

namespace tinytensor::detail {

LossReduction::LossReduction(std::string_view op, std::string_view name)
    : none_(name == "none"), mean_(name == "mean") {
  check(none_ || mean_ || name == "sum", op, ": reduction is \"", name,
        R"(", but must be "none", "mean" or "sum")");
}

TINYTENSOR_DEFINE_COLD std::string LossReduction::spell() const {
  return keyword<std::string_view>("reduction", none_ ? "none" : mean_ ? "mean" : "sum", "mean");
}

}  // namespace tinytensor::detail
