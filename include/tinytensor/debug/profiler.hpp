// Profiler: where a thread's time goes, op by op.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/core/timing.hpp"

namespace tinytensor {

/// One op's time in one phase: its forward pass, say.
struct ProfileRow {
  /// The op's name; or "optimizer", "leaf" for storing gradients, or "all_reduce".
  std::string op;
  /// "forward" or "backward" for an op, "rebuild" if it ran again because its result was freed, and
  /// "step" for an optimizer.
  std::string phase;
  /// How many calls were timed.
  std::int64_t calls = 0;
  /// The total over all the calls.
  double seconds = 0;
};

namespace detail {

/// A profiler's rows, apart from its clock.
struct ProfileTable {
  /// The position of the op's row, which is added if it is new.
  std::size_t row_of(std::string_view op, std::string_view phase);
  [[nodiscard]] std::vector<ProfileRow> slowest_first() const;
  [[nodiscard]] std::string printed() const;

  std::vector<ProfileRow> rows;
};

}  // namespace detail

/// While one lives, it times every op, backward rule and optimizer step on its own thread. Ops that
/// another op or a rule calls count towards that one. On a GPU it times launches, not kernels.
template <class Clock = std::chrono::steady_clock>
class Profiler final : private detail::TimeKeeper {
 public:
  Profiler() = default;

  /// The slowest first.
  [[nodiscard]] std::vector<ProfileRow> rows() const { return table_.slowest_first(); }

  /// Forgets what was timed so far, such as the warm-up.
  void reset() { table_.rows.clear(); }

  /// Prints the rows as a table.
  friend std::ostream& operator<<(std::ostream& out, const Profiler& profiler) {
    return out << profiler.table_.printed();
  }

 private:
  void start(std::string_view op, std::string_view phase) override {
    current_ = table_.row_of(op, phase);
    started_ = Clock::now();
  }

  void stop() noexcept override {
    if (current_ >= table_.rows.size()) return;
    ProfileRow& row = table_.rows[current_];
    row.seconds += std::chrono::duration<double>(Clock::now() - started_).count();
    ++row.calls;
  }

  detail::ProfileTable table_;
  std::size_t current_ = 0;
  typename Clock::time_point started_;
};

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/debug/profiler.ipp"
#endif
