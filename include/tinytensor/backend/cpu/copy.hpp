// Copies between layouts, on all threads.
#pragma once

#include "tinytensor/backend/cpu/threads.hpp"
#include "tinytensor/core/kernels.hpp"

namespace tinytensor::detail {

TINYTENSOR_NOINLINE inline void run_on_cpu(const Copy& copy) {
  const Index parts = parts_for(copy.count);
  for_each_part(parts, [&](Index part) { copy.copy_part(part, parts); });
}

}  // namespace tinytensor::detail
