// Splits loops between threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "tinytensor/backend/cpu/cores.hpp"
#include "tinytensor/backend/cpu/pool.hpp"

namespace tinytensor {
namespace detail {

TINYTENSOR_COLD inline int starting_thread_count() {
  const char* wanted = std::getenv("OMP_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe)
  const long asked = wanted == nullptr ? 0 : std::strtol(wanted, nullptr, 10);
  const long count = asked > 0 ? asked : usable_cores();
  return static_cast<int>(std::clamp<long>(count, 1, Pool::most_threads));
}

/// 0 until it is first set or asked for.
TINYTENSOR_EXPORT inline constinit std::atomic<int> chosen_thread_count{0};

TINYTENSOR_NOINLINE inline int thread_count() {
  if (int unset = 0; chosen_thread_count == unset) {
    chosen_thread_count.compare_exchange_strong(unset, starting_thread_count());
  }
  return chosen_thread_count;
}

/// How many parts to cut a job into. `work` is roughly in processor cycles.
TINYTENSOR_NOINLINE inline Index parts_for(Index work) {
  constexpr Index work_per_part = 15000;
  if (work < 2 * work_per_part || inside_parallel_loop()) return 1;
  return std::min<Index>(thread_count(), work / work_per_part);
}

using RangeFunction = void (*)(const void* body, Index begin, Index end);

TINYTENSOR_NOINLINE inline void run_ranges(Index count, Index parts, RangeFunction function,
                                           const void* body) {
  if (parts == 1) return function(body, 0, count);
  struct Job {
    Index count;
    Index parts;
    RangeFunction function;
    const void* body;
  };
  const Job job{count, parts, function, body};
  const auto run_part = [](const void* erased, Index part) {
    const Job& of = *static_cast<const Job*>(erased);
    of.function(of.body, of.count * part / of.parts, of.count * (part + 1) / of.parts);
  };
  pool().run(parts, run_part, &job);
}

/// Calls `body(begin, end)` on ranges that cover `count` items, each of about `cost` cycles. Loops
/// started inside it run serially. The ranges depend only on the arguments and the number of
/// threads, so results repeat.
template <class Body>
void parallel_for(Index count, Index cost, const Body& body) {
  if (count <= 0) return;
  const auto run = [](const void* erased, Index begin, Index end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  run_ranges(count, std::min(count, parts_for(count * cost)), run, &body);
}

/// Calls `body(part)` for each part, on any thread.
template <class Body>
void for_each_part(Index parts, const Body& body) {
  const auto run = [](const void* erased, Index part, Index /*end*/) {
    (*static_cast<const Body*>(erased))(part);
  };
  if (parts > 0) run_ranges(parts, parts, run, &body);
}

}  // namespace detail

/// Sets how many threads CPU kernels use. The default is OMP_NUM_THREADS, or else one for each
/// core that the process may use, given its affinity and its cgroups' quotas.
inline void set_num_threads(int count) {
  detail::check(count >= 1 && count <= detail::Pool::most_threads, "set_num_threads: ", count,
                " is not between 1 and ", detail::Pool::most_threads);
  detail::chosen_thread_count = count;
}

/// How many threads the kernels use.
inline int get_num_threads() { return detail::thread_count(); }

}  // namespace tinytensor
