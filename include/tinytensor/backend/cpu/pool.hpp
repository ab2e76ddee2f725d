// The worker threads. A training step is dozens of loops of a few microseconds each, so workers
// spin briefly between them; then they sleep, and an idle pool uses no processor time.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <exception>
#include <utility>

#include "tinytensor/backend/serial.hpp"
#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail {

/// Runs one job at a time. Whoever is free takes the next part, the caller too, so a worker that
/// the system has not scheduled holds nothing up.
class Pool {
 public:
  /// The arguments of `run_ranges`.
  struct Job {
    Index count;
    Index parts;
    void (*function)(const void* body, Index begin, Index end);
    const void* body;

    void run_part(Index part) const {
      const ParallelLoopMark mark;
      function(body, count * part / parts, count * (part + 1) / parts);
    }
  };

  /// Runs every part, and then throws the first exception that any of them threw.
  void run(const Job& job) {
    // A second thread of the user's, finding the pool at work, does all its parts itself.
    if (busy_.exchange(true, std::memory_order_acquire)) {
      for (Index part = 0; part < job.parts; ++part) job.run_part(part);
      return;
    }
    start_workers(job.parts - 1);
    job_ = job;
    unfinished_.store(job.parts, std::memory_order_relaxed);
    untaken_ = job.parts;
    if (sleepers_ > 0) wake_workers();
    take_parts();
    for (int spins = 0; unfinished_.load(std::memory_order_acquire) > 0; ++spins)
      pause_briefly(spins);
    const std::exception_ptr error = std::exchange(error_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
  }

 private:
  // About 200 microseconds in all.
  static constexpr int spins_before_yielding = 200;
  static constexpr int spins_before_sleeping = 800;

  static void pause_briefly(int spins) {
    if (spins >= spins_before_yielding) return static_cast<void>(sched_yield());
#if defined(__x86_64__)
    asm volatile("pause");
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  // If the system refuses a thread, the others take its parts.
  void start_workers(Index wanted) {
    for (pthread_t thread{}; workers_ < wanted; ++workers_) {
      if (pthread_create(&thread, nullptr, &Pool::work, this) != 0) return;
      pthread_detach(thread);
    }
  }

  void wake_workers() {
    pthread_mutex_lock(&mutex_);
    pthread_cond_broadcast(&new_job_);
    pthread_mutex_unlock(&mutex_);
  }

  void sleep_until_next_job() {
    pthread_mutex_lock(&mutex_);
    ++sleepers_;
    if (untaken_ == 0) pthread_cond_wait(&new_job_, &mutex_);
    --sleepers_;
    pthread_mutex_unlock(&mutex_);
  }

  static void* work(void* self) {
    Pool& pool = *static_cast<Pool*>(self);
    for (int spins = 0;; ++spins) {
      if (pool.take_parts()) {
        spins = 0;
      } else if (spins < spins_before_sleeping) {
        pause_briefly(spins);
      } else {
        pool.sleep_until_next_job();
        spins = 0;
      }
    }
  }

  /// Runs parts until none is left, and returns whether it ran any.
  bool take_parts() {
    bool any = false;
    for (Index left = untaken_; left > 0; left = untaken_) {
      if (!untaken_.compare_exchange_weak(left, left - 1)) continue;
      any = true;
      try {
        job_.run_part(left - 1);
      } catch (...) {
        pthread_mutex_lock(&mutex_);
        if (!error_) error_ = std::current_exception();
        pthread_mutex_unlock(&mutex_);
      }
      unfinished_.fetch_sub(1, std::memory_order_release);
    }
    return any;
  }

  std::atomic<bool> busy_{false};
  Index workers_ = 0;
  Job job_{};
  std::atomic<Index> untaken_{0};
  std::atomic<Index> unfinished_{0};
  std::atomic<int> sleepers_{0};
  std::exception_ptr error_;
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t new_job_ = PTHREAD_COND_INITIALIZER;
};

/// Made at its first use, and never destroyed, since its workers never stop.
TINYTENSOR_EXPORT inline constinit std::atomic<Pool*> process_pool{nullptr};

inline void forget_pool() { process_pool = nullptr; }

/// The child of a fork has none of the workers, so it starts a pool of its own.
TINYTENSOR_EXPORT inline const int pool_follows_forks =
    pthread_atfork(nullptr, nullptr, &forget_pool);

inline Pool& pool() {
  if (Pool* none = nullptr; process_pool == none) {
    auto* const fresh = new Pool;
    if (!process_pool.compare_exchange_strong(none, fresh)) delete fresh;
  }
  return *process_pool;
}

}  // namespace tinytensor::detail
