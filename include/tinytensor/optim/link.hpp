// How a schedule or a monitor finds its optimizer, which may have been moved or destroyed since.
#pragma once

#include "tinytensor/optim/optimizer.hpp"

namespace tinytensor::detail {

class OptimizerLink {
 public:
  /// `holder` names what has the link, in errors.
  OptimizerLink(const char* holder, optim::OptimizerBase& optimizer)
      : holder_(holder), state_(OptimizerAccess::state(optimizer)) {}

  /// Throws if the optimizer is gone, or if this link was moved from.
  optim::OptimizerBase& operator*() const;
  optim::OptimizerBase* operator->() const { return &**this; }

 private:
  const char* holder_;
  Shared<OptimizerState> state_;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/optim/link.ipp"
#endif
