// Copies between layouts on one thread, whatever the element type.
#pragma once

#include "tinytensor/backend/copy.hpp"

namespace tinytensor::detail {

/// Does one of `parts` even shares of a copy.
void copy_part(const kernel::Copy& job, Index part = 0, Index parts = 1);

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/backend/cpu/strided_copy.ipp"
#endif
