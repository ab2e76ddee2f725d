// Defines what update.hpp declares.
#pragma once

#include <string_view>

#include "tinytensor/ops/update.hpp"

namespace tinytensor::detail {

inline bool records_gradient_of(const Node* node) {
  return grad_mode() && node != nullptr && node->requires_grad();
}

TINYTENSOR_DEFINE void check_not_learning(std::string_view op, const Node* target) {
  if (records_gradient_of(target) && target->is_leaf()) {
    fail(op, ": ", target->label(), " is a leaf that needs a gradient; ",
         "change it under a NoGradGuard, or change a clone()");
  }
}

/// Whether the node is a view, or a stand-in for one, of a value that is still there.
inline bool views_kept_value(const Node& node) {
  for (const Node* view = &node; view->is_view;) {
    view = view->inputs[0].node.get();
    if (view->has_value()) return true;
  }
  return node.value.storage->stands_in();
}

TINYTENSOR_DEFINE bool write_rebinds(std::string_view op, const NodeHandle& target,
                                     const AnyOperand& value) {
  if (!grad_mode()) return false;
  const Node& node = *target.node();
  check_not_learning(op, &node);
  // A module's member has a handle in each copy of the module, and all are rebound together.
  const bool has_other_handles = target.slot() == nullptr && node.handles() > 1;
  if (has_other_handles || views_kept_value(node)) return false;
  return records_gradient_of(value.node()) || !node.is_leaf();
}

TINYTENSOR_DEFINE void check_no_gradient(std::string_view op, const AnyOperand& target,
                                         const AnyOperand& value) {
  check_not_learning(op, target.node());
  check(!records_gradient_of(target.node()) && !records_gradient_of(value.node()), op,
        ": this write would lose a gradient. To keep it, the target must be a named Variable that "
        "is not const, has no copy, and is no view of another value; x = x.clone() makes it so. To "
        "drop the gradient, use a NoGradGuard");
}

}  // namespace tinytensor::detail
