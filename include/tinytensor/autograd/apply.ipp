// Defines what apply.hpp declares.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/autograd/apply.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE NodePtr AnyOperand::as_node() const {
  if (node_ != nullptr) return *node_;
  return tensor_->defined() ? make_leaf(*tensor_) : nullptr;
}

TINYTENSOR_DEFINE_COLD std::string AnyOperand::label(std::string_view role) const {
  const std::string name = node() != nullptr ? node()->title() : std::string();
  return name.empty() ? std::string(role) : text(role, " \"", name, '"');
}

}  // namespace tinytensor::detail
