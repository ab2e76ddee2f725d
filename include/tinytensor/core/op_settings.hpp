// The global settings that can change the last bits of an op's result.
#pragma once

#include <cstdint>

#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail {

/// A node stores these, so that its op can run again with the same result.
struct OpSettings {
  /// What `get_num_threads()` gave.
  std::int16_t threads = 1;
  /// What `cuda::allow_tf32()` gave.
  bool allow_tf32 = false;
};

/// Null, except while this thread runs an op again. The kernels then use these settings in place of
/// the global ones, which other threads go on using.
TINYTENSOR_EXPORT inline const OpSettings*& replayed_settings() {
  static thread_local const OpSettings* settings = nullptr;
  return settings;
}

}  // namespace tinytensor::detail
