// Defines what shared.hpp declares.
#pragma once

#include "tinytensor/core/shared.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void Counted::release(Counted* object) noexcept { object->remove_owner(); }

}  // namespace tinytensor::detail
