// Numbers that identify nodes, and that say which of two events came first.
#pragma once

#include <atomic>
#include <cstdint>

#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail {

/// The last number that `next_serial()` gave on this thread, or 0.
TINYTENSOR_EXPORT inline std::uint64_t& last_serial() {
  static thread_local std::uint64_t serial = 0;
  return serial;
}

/// A positive number that no earlier call gave, on any thread. On each thread it grows with time.
TINYTENSOR_EXPORT inline std::uint64_t next_serial() {
  // A thread takes many numbers at once, so that threads do not contend for each node.
  constexpr std::uint64_t batch = 4096;
  static std::atomic<std::uint64_t> taken{0};
  std::uint64_t& last = last_serial();
  if (last % batch == 0) last = taken.fetch_add(batch, std::memory_order_relaxed);
  return ++last;
}

/// A positive number that is larger than any that an earlier call gave, on any thread.
TINYTENSOR_EXPORT inline std::uint64_t next_timestamp() {
  static std::atomic<std::uint64_t> issued{0};
  return ++issued;
}

}  // namespace tinytensor::detail
