// The process-wide mutexes, and what makes it safe to fork while another thread holds one.
#pragma once

#include <pthread.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <mutex>

#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail {

/// A global that is ready before any code runs, and is never destroyed. A static variable that is
/// made at its first use has a hidden lock, and a child forked meanwhile waits on that for ever.
template <class T>
union Immortal {
  constexpr Immortal() : value() {}
  Immortal(const Immortal&) = delete;
  Immortal& operator=(const Immortal&) = delete;
  ~Immortal() {}  // NOLINT(modernize-use-equals-default): a union's default would be deleted

  T value;
};

/// Whoever holds one of these may take only those after it, and must not fork.
enum class Lock : std::uint8_t {
  averagers,
  outside_calls,
  leaf_gradients,
  modules,
  custom_ops,
  buffer_cache
};

TINYTENSOR_EXPORT inline constinit Immortal<
    std::array<std::mutex, static_cast<std::size_t>(Lock::buffer_cache) + 1>>
    process_mutexes;

inline std::mutex& mutex_of(Lock lock) {
  return process_mutexes.value[static_cast<std::size_t>(lock)];
}

inline void lock_before_fork() {
  for (std::mutex& mutex : process_mutexes.value) mutex.lock();
}

inline void unlock_after_fork() {
  for (std::mutex& mutex : process_mutexes.value) mutex.unlock();
}

/// A child has only the thread that forked. So that thread first waits for every mutex, and the
/// child finds them all free, with nothing that they guard half changed.
TINYTENSOR_EXPORT inline const int mutexes_follow_forks =
    pthread_atfork(&lock_before_fork, &unlock_after_fork, &unlock_after_fork);

}  // namespace tinytensor::detail
