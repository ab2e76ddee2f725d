// Defines what update.hpp declares.
#pragma once

#include <string_view>

#include "tinytensor/ops/update.hpp"

namespace tinytensor::detail {

inline bool records_gradient_of(const AnyOperand& operand) {
  return grad_mode() && operand.node() != nullptr && operand.node()->requires_grad();
}

TINYTENSOR_DEFINE void check_not_learning(std::string_view op, const AnyOperand& target) {
  if (records_gradient_of(target) && target.node()->is_leaf()) {
    fail(op, ": ", target.node()->label(), " is a leaf that needs a gradient; ",
         "change it under a NoGradGuard, or change a clone()");
  }
}

TINYTENSOR_DEFINE bool write_rebinds(std::string_view op, const AnyOperand& target,
                                     const AnyOperand& value) {
  if (!grad_mode()) return false;
  check_not_learning(op, target);
  for (const Node* node = target.node(); node->is_view;) {
    node = node->inputs[0].node.get();
    if (node->has_value()) return false;
  }
  return records_gradient_of(value) || !target.node()->is_leaf();
}

TINYTENSOR_DEFINE void check_no_gradient(std::string_view op, const AnyOperand& target,
                                         const AnyOperand& value) {
  check_not_learning(op, target);
  check(!records_gradient_of(target) && !records_gradient_of(value), op,
        ": this write would lose a gradient; to keep it, the target must be a named Variable that ",
        "is not const, and no view of another value: clone() it. To drop it, use a NoGradGuard");
}

}  // namespace tinytensor::detail
