// Defines what timing.hpp declares.
#pragma once

#include <atomic>
#include <utility>

#include "tinytensor/core/timing.hpp"

namespace tinytensor::detail {

/// A place in a thread's stack of keepers. A keeper may end on any thread, and in any order, so it
/// only leaves its place empty, and the thread removes that.
struct KeeperPlace final : Counted {
  std::atomic<TimeKeeper*> keeper{nullptr};
  Shared<KeeperPlace> outer;
};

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

TimeKeeper::TimeKeeper() : place_(new KeeperPlace) {
  place_->keeper = this;
  KeeperStack::of_this_thread().push(place_);
}

TimeKeeper::~TimeKeeper() { place_->keeper = nullptr; }

TINYTENSOR_DEFINE void Timed::start(std::string_view op, const char* phase) {
  TimeKeeper* const keeper = KeeperStack::of_this_thread().newest_keeper();
  if (keeper == nullptr || keeper->running_) return;
  keeper->start(op, phase);
  keeper->running_ = true;
  keeper_ = keeper;
}

TINYTENSOR_DEFINE void Timed::stop() noexcept {
  keeper_->stop();
  keeper_->running_ = false;
}

}  // namespace tinytensor::detail
