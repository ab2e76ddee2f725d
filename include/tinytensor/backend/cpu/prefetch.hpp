// Asks for memory before it is needed: one core that waits for each line in turn gets a fraction of
// the memory's speed.
#pragma once

#include <cstdint>

#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail {

/// Fetches the line `offset` elements after `base`, which need not exist.
template <class T>
TINYTENSOR_INLINE void prefetch(const T* base, std::int64_t offset) {
  const auto address =
      reinterpret_cast<std::uintptr_t>(base) + static_cast<std::uintptr_t>(offset) * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace tinytensor::detail
