// Defines what shared.hpp declares.
#pragma once

#include "tinytensor/core/shared.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void Counted::retain(Counted* object) noexcept {
  if (object != nullptr) object->count(1, std::memory_order_relaxed);
}

TINYTENSOR_DEFINE void Counted::release(Counted* object) noexcept {
  // The only owner has nobody to race with.
  if (object->owners_.load(std::memory_order_acquire) == 1 ||
      object->count(-1, std::memory_order_acq_rel) == 1) {
    delete object;
  }
}

}  // namespace tinytensor::detail
