// The threads that read a loader's next batches while the program trains on the current one.
#pragma once

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace tinytensor::detail {

/// Starts jobs in the order in which they are submitted.
template <class Result>
class Workers {
 public:
  /// The child of a fork has none of the threads to wait for, so there it only lets go.
  struct Stop {
    void operator()(Workers* workers) const {
      if (workers->in_this_process()) delete workers;
    }
  };
  using Owner = std::unique_ptr<Workers, Stop>;

  static Owner start(int count) {
    Owner workers(new Workers);
    while (count-- > 0) workers->threads_.emplace_back(&Workers::work, workers.get());
    return workers;
  }

  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  [[nodiscard]] bool in_this_process() const { return getpid() == process_; }

  /// The future throws what the job threw.
  std::future<Result> submit(std::function<Result()> job) {
    const std::lock_guard lock(mutex_);
    changed_.notify_one();
    return waiting_.emplace_back(std::move(job)).get_future();
  }

  /// Forgets the jobs that no thread has started.
  void drop_waiting() {
    const std::lock_guard lock(mutex_);
    waiting_.clear();
  }

 private:
  Workers() = default;

  /// Waits only for the jobs that have started.
  ~Workers() {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    lock.unlock();
    changed_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  void work() {
    while (true) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return stopping_ || !waiting_.empty(); });
      if (stopping_) return;
      std::packaged_task<Result()> job = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      job();
    }
  }

  pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<Result()>> waiting_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace tinytensor::detail
