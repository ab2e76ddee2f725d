// The worker threads. A training step is dozens of loops of a few microseconds each, so workers
// spin briefly between them; then they sleep, and an idle pool uses no processor time.
#pragma once

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail {

TINYTENSOR_EXPORT inline bool& inside_parallel_loop() {
  static thread_local bool inside = false;
  return inside;
}

struct ParallelLoopMark {
  bool before = std::exchange(inside_parallel_loop(), true);
  ~ParallelLoopMark() { inside_parallel_loop() = before; }
};

/// Runs one job at a time. Whoever is free takes the next part, the caller too, so a worker that
/// the system has not scheduled holds nothing up.
class Pool {
 public:
  using Part = void (*)(const void* body, Index part);
  static constexpr int most_threads = 1024;

  /// Runs every part, and then throws the first exception that any of them threw.
  TINYTENSOR_NOINLINE void run(Index parts, Part function, const void* body) {
    // A second thread of the user's, finding the pool at work, does all its parts itself.
    if (busy_.exchange(true, std::memory_order_acquire)) {
      const ParallelLoopMark mark;
      for (Index part = 0; part < parts; ++part) function(body, part);
      return;
    }
    if (workers_ < parts - 1) hire(parts - 1);
    function_ = function;
    body_ = body;
    unfinished_.store(parts, std::memory_order_relaxed);
    untaken_ = parts;
    if (sleepers_ > 0) wake();
    take_parts();
    for (int spins = 0; unfinished_.load(std::memory_order_acquire) > 0; ++spins) relax(spins);
    const std::exception_ptr error = std::exchange(error_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
  }

 private:
  // About 200 microseconds in all.
  static constexpr int spins_before_yielding = 200;
  static constexpr int spins_before_sleeping = 800;

  static void relax(int spins) {
    if (spins >= spins_before_yielding) return std::this_thread::yield();
#if defined(__x86_64__)
    asm volatile("pause");
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  // If the system refuses a thread, the others take its parts.
  TINYTENSOR_COLD void hire(Index wanted) {
    for (pthread_t thread{}; workers_ < wanted; ++workers_) {
      if (pthread_create(&thread, nullptr, &Pool::work, this) != 0) return;
      pthread_detach(thread);
    }
  }

  TINYTENSOR_COLD void wake() {
    const std::lock_guard lock(mutex_);
    alarm_.notify_all();
  }

  static void* work(void* self) {
    Pool& pool = *static_cast<Pool*>(self);
    for (int spins = 0;; ++spins) {
      if (pool.take_parts()) {
        spins = 0;
      } else if (spins < spins_before_sleeping) {
        relax(spins);
      } else {
        std::unique_lock lock(pool.mutex_);
        ++pool.sleepers_;
        if (pool.untaken_ == 0) pool.alarm_.wait(lock);
        --pool.sleepers_;
        spins = 0;
      }
    }
  }

  /// Returns whether there was any.
  TINYTENSOR_NOINLINE bool take_parts() {
    bool any = false;
    for (Index left = untaken_; left > 0; left = untaken_) {
      if (!untaken_.compare_exchange_weak(left, left - 1)) continue;
      any = true;
      try {
        const ParallelLoopMark mark;
        function_(body_, left - 1);
      } catch (...) {
        const std::lock_guard lock(mutex_);
        if (!error_) error_ = std::current_exception();
      }
      unfinished_.fetch_sub(1, std::memory_order_release);
    }
    return any;
  }

  std::atomic<bool> busy_{false};
  Index workers_ = 0;
  Part function_ = nullptr;
  const void* body_ = nullptr;
  std::atomic<Index> untaken_{0};
  std::atomic<Index> unfinished_{0};
  std::atomic<int> sleepers_{0};
  std::exception_ptr error_;
  std::mutex mutex_;
  std::condition_variable alarm_;
};

/// Made at its first use, and never destroyed, since its workers never stop.
TINYTENSOR_EXPORT inline constinit std::atomic<Pool*> process_pool{nullptr};

inline void forget_pool() { process_pool = nullptr; }

/// The child of a fork has none of the workers, so it starts a pool of its own.
TINYTENSOR_EXPORT inline const int pool_follows_forks =
    pthread_atfork(nullptr, nullptr, &forget_pool);

TINYTENSOR_NOINLINE inline Pool& pool() {
  if (Pool* none = nullptr; process_pool == none) {
    auto* const fresh = new Pool;
    if (!process_pool.compare_exchange_strong(none, fresh)) delete fresh;
  }
  return *process_pool;
}

}  // namespace tinytensor::detail
