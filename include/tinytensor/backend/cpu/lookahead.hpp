// How the CPU kernels fetch memory ahead of their work.
#pragma once

#include <algorithm>
#include <cstddef>

#include "tinytensor/backend/cpu/prefetch.hpp"
#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

inline constexpr Index line_bytes = 64;

/// For a loop that runs through a long array and has come to `at`; `direction` is 1 or -1.
template <class T>
TINYTENSOR_INLINE void prefetch_ahead(const T* at, Index direction = 1) {
  prefetch(at, direction * (2048 / Index{sizeof(T)}));
}

/// `P::load(at, lanes)` in such a loop.
template <class P, class T>
TINYTENSOR_INLINE P load_streaming(const T* at, Index lanes, Index direction = 1) {
  prefetch_ahead(at, direction);
  return P::load(at, lanes);
}

/// Fetches a stretch of memory into the second-level cache, a few lines at a time, during work that
/// leaves the memory idle.
class Lookahead {
 public:
  Lookahead() = default;
  template <class T>
  Lookahead(const T* start, Index count)
      : next_(reinterpret_cast<const std::byte*>(start)),
        lines_(count * static_cast<Index>(sizeof(T)) / line_bytes) {}

  /// Spreads the lines over this many steps. More lines at once would stall the work.
  void pace(Index steps) { lines_per_step_ = std::min<Index>(ceil_div(lines_, steps), 24); }

  TINYTENSOR_INLINE void step() {
    const Index count = std::min(lines_per_step_, lines_);
    for (Index line = 0; line < count; ++line) __builtin_prefetch(next_ + line * line_bytes, 0, 2);
    next_ += count * line_bytes;
    lines_ -= count;
  }

 private:
  const std::byte* next_ = nullptr;
  Index lines_ = 0;
  Index lines_per_step_ = 0;
};

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
