// How a schedule or a monitor finds its optimizer, which may have been moved or destroyed since.
#pragma once

#include <utility>

#include "tinytensor/core/error.hpp"
#include "tinytensor/core/shared.hpp"

namespace tinytensor::detail {

/// Where an optimizer is now. The optimizer keeps it up to date, and leaves it null when it ends.
template <class Optimizer>
struct Whereabouts final : Counted {
  Optimizer* optimizer = nullptr;
};

template <class Optimizer>
class OptimizerLink {
 public:
  /// `holder` names what has the link, in errors.
  OptimizerLink(const char* holder, Shared<Whereabouts<Optimizer>> whereabouts)
      : holder_(holder), whereabouts_(std::move(whereabouts)) {}

  TINYTENSOR_NOINLINE Optimizer& operator*() const {
    check(whereabouts_ != nullptr, holder_, ": it was moved from; use the one it was moved to");
    check(whereabouts_->optimizer != nullptr, holder_,
          ": its optimizer was destroyed, or had another assigned to it; keep the optimizer, or "
          "make this anew for the new one");
    return *whereabouts_->optimizer;
  }
  Optimizer* operator->() const { return &**this; }

 private:
  const char* holder_;
  Shared<Whereabouts<Optimizer>> whereabouts_;
};

}  // namespace tinytensor::detail
