// Defines what threads.hpp declares.
#pragma once

#include <atomic>

#include "tinytensor/backend/cpu/cores.hpp"
#include "tinytensor/backend/threads.hpp"
#include "tinytensor/core/error.hpp"
#include "tinytensor/core/op_settings.hpp"

namespace tinytensor {
namespace detail {

/// 0 until it is first set or asked for.
TINYTENSOR_EXPORT inline constinit std::atomic<int> thread_count{0};

}  // namespace detail

TINYTENSOR_DEFINE void set_num_threads(int count) {
  detail::check(count >= 1 && count <= detail::most_threads, "set_num_threads: ", count,
                " is not between 1 and ", detail::most_threads);
  detail::thread_count = count;
}

TINYTENSOR_DEFINE int get_num_threads() {
  if (const detail::OpSettings* replayed = detail::replayed_settings()) return replayed->threads;
  if (int unset = 0; detail::thread_count == unset) {
    detail::thread_count.compare_exchange_strong(unset, detail::starting_thread_count());
  }
  return detail::thread_count;
}

}  // namespace tinytensor
