// How many cores this process may use, which under taskset or in a container is not all of them.
#pragma once

#include <limits>
#include <string_view>

namespace tinytensor::detail {
namespace cgroup {

inline constexpr long no_quota = std::numeric_limits<long>::max();

/// The cores' worth of time that this process's cgroups allow. `root` goes before every path.
long quota(std::string_view root = "");

}  // namespace cgroup

/// The cores on which this thread may run, or its quota if that is less.
long usable_cores();

inline constexpr int most_threads = 1024;

/// OMP_NUM_THREADS if it is set, and otherwise the usable cores.
int starting_thread_count();

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/backend/cpu/cores.ipp"
#endif
