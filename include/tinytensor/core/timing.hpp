// The hook through which a profiler learns what the library is doing.
#pragma once

#include <string_view>

#include "tinytensor/core/shared.hpp"

namespace tinytensor::detail {

struct KeeperPlace;

TINYTENSOR_EXPORT inline KeeperPlace*& newest_keeper_place() {
  static thread_local KeeperPlace* place = nullptr;
  return place;
}

/// The base of a profiler. The newest one that a thread has made is told when each of that thread's
/// ops starts and stops.
class TimeKeeper {
 public:
  TINYTENSOR_DEFINE_COLD TimeKeeper();
  TimeKeeper(const TimeKeeper&) = delete;
  TimeKeeper& operator=(const TimeKeeper&) = delete;
  TINYTENSOR_DEFINE_COLD virtual ~TimeKeeper();

 private:
  friend class Timed;
  virtual void start(std::string_view op, std::string_view phase) = 0;
  virtual void stop() noexcept = 0;

  Shared<KeeperPlace> place_;
  bool running_ = false;
};

/// Times its scope, unless there is no keeper or an outer scope is being timed.
class Timed {
 public:
  Timed(std::string_view op, const char* phase) {
    if (newest_keeper_place() != nullptr) start(op, phase);
  }
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed() {
    if (keeper_ != nullptr) stop();
  }

 private:
  void start(std::string_view op, const char* phase);
  void stop() noexcept;

  TimeKeeper* keeper_ = nullptr;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/core/timing.ipp"
#endif
