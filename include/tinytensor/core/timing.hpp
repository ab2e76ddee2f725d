// The hook through which a profiler learns what the library is doing.
#pragma once

#include <atomic>
#include <string_view>
#include <utility>

#include "tinytensor/core/shared.hpp"

namespace tinytensor::detail {

class TimeKeeper;

/// A place in a thread's stack of keepers. A keeper may end on any thread, and in any order, so it
/// only leaves its place empty, and the thread removes that.
struct KeeperPlace final : Counted {
  std::atomic<TimeKeeper*> keeper{nullptr};
  Shared<KeeperPlace> outer;
};

TINYTENSOR_EXPORT inline KeeperPlace*& newest_keeper_place() {
  static thread_local KeeperPlace* place = nullptr;
  return place;
}

/// Owns a thread's places. Only a thread that has had a keeper makes one.
class KeeperStack {
 public:
  KeeperStack() = default;
  KeeperStack(const KeeperStack&) = delete;
  KeeperStack& operator=(const KeeperStack&) = delete;
  ~KeeperStack() { newest_keeper_place() = nullptr; }

  TINYTENSOR_EXPORT static KeeperStack& of_this_thread() {
    static thread_local KeeperStack stack;
    return stack;
  }

  void push(const Shared<KeeperPlace>& place) {
    newest_keeper();
    place->outer = std::exchange(top_, place);
    newest_keeper_place() = top_.get();
  }

  /// Removes the empty places on top. Null if no keeper is left.
  TimeKeeper* newest_keeper() {
    while (top_ && top_->keeper == nullptr) top_ = top_->outer;
    newest_keeper_place() = top_.get();
    return top_ ? top_->keeper.load() : nullptr;
  }

 private:
  Shared<KeeperPlace> top_;
};

/// The newest one on a thread is told of its work.
class TimeKeeper {
 public:
  TimeKeeper() {
    place_->keeper = this;
    KeeperStack::of_this_thread().push(place_);
  }
  TimeKeeper(const TimeKeeper&) = delete;
  TimeKeeper& operator=(const TimeKeeper&) = delete;
  virtual ~TimeKeeper() { place_->keeper = nullptr; }

 private:
  friend class Timed;
  virtual void start(std::string_view op, std::string_view phase) = 0;
  virtual void stop() noexcept = 0;

  Shared<KeeperPlace> place_{new KeeperPlace};
  bool running_ = false;
};

/// Times its scope, unless there is no keeper or an outer scope is being timed.
class Timed {
 public:
  TINYTENSOR_NOINLINE Timed(std::string_view op, const char* phase) {
    if (newest_keeper_place() == nullptr) return;
    TimeKeeper* const keeper = KeeperStack::of_this_thread().newest_keeper();
    if (keeper == nullptr || keeper->running_) return;
    keeper->start(op, phase);
    keeper->running_ = true;
    keeper_ = keeper;
  }
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  TINYTENSOR_NOINLINE ~Timed() {
    if (keeper_ == nullptr) return;
    keeper_->stop();
    keeper_->running_ = false;
  }

 private:
  TimeKeeper* keeper_ = nullptr;
};

}  // namespace tinytensor::detail
