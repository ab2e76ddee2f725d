// Defines what link.hpp declares.
#pragma once

#include "tinytensor/optim/link.hpp"
#include "tinytensor/optim/optimizer_state.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE optim::OptimizerBase& OptimizerLink::operator*() const {
  check(state_ != nullptr, holder_, ": it was moved from; use the one it was moved to");
  check(state_->owner != nullptr, holder_,
        ": its optimizer was destroyed, or had another assigned to it; keep the optimizer, or ",
        "make this anew for the new one");
  return *state_->owner;
}

}  // namespace tinytensor::detail
