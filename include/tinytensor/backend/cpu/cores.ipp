// Defines what cores.hpp declares.
#pragma once

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include "tinytensor/backend/cpu/cores.hpp"
#include "tinytensor/core/error.hpp"

namespace tinytensor::detail {
namespace cgroup {

/// Empty if the file cannot be read.
TINYTENSOR_DEFINE_COLD std::string contents_of(const std::string& path) {
  std::string all;
  std::FILE* const file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return all;
  for (int byte = std::fgetc(file); byte != EOF; byte = std::fgetc(file)) {
    all += static_cast<char>(byte);
  }
  std::fclose(file);
  return all;
}

/// Returns what stands before the first `separator`, and leaves in `rest` what follows it.
TINYTENSOR_DEFINE_COLD std::string_view cut(std::string_view& rest, std::string_view separator) {
  const std::string_view first = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(first.size() + separator.size(), rest.size()));
  return first;
}

/// Whether a list of cgroup controllers, such as "cpu,cpuacct", has the one that sets quotas.
TINYTENSOR_DEFINE_COLD bool lists_cpu(std::string_view controllers) {
  while (!controllers.empty()) {
    if (cut(controllers, ",") == "cpu") return true;
  }
  return false;
}

/// One cgroup's own quota in cores, rounded up. "max" and -1 mean that it has none.
TINYTENSOR_DEFINE_COLD long quota_in(const std::string& folder, bool version_2) {
  const std::string numbers = version_2 ? contents_of(text(folder, "/cpu.max"))
                                        : text(contents_of(text(folder, "/cpu.cfs_quota_us")), ' ',
                                               contents_of(text(folder, "/cpu.cfs_period_us")));
  char* rest = nullptr;
  const long time = std::strtol(numbers.c_str(), &rest, 10);
  const long period = std::strtol(rest, nullptr, 10);
  return time > 0 && period > 0 ? (time - 1) / period + 1 : no_quota;
}

/// The smallest quota of the cgroup at `path` and its parents, as far as `mounts` shows them.
TINYTENSOR_DEFINE_COLD long quota_of(std::string_view path, bool version_2, std::string_view mounts,
                                     std::string_view root) {
  long least = no_quota;
  while (!mounts.empty()) {
    // Such as "37 36 0:33 /docker/1f /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu".
    std::string_view line = cut(mounts, "\n");
    for (int field = 0; field < 3; ++field) cut(line, " ");
    const std::string_view top = cut(line, " ");
    const std::string_view folder = cut(line, " ");
    cut(line, " - ");
    if (cut(line, " ") != (version_2 ? "cgroup2" : "cgroup")) continue;
    cut(line, " ");
    if (!version_2 && !lists_cpu(line)) continue;
    // A container's mount may show only the groups from its own down.
    const std::size_t hidden = top == "/" ? 0 : top.size();
    if (!text(path, '/').starts_with(text(top.substr(0, hidden), '/'))) continue;
    for (std::string_view group = path.substr(hidden);; group = group.substr(0, group.rfind('/'))) {
      least = std::min(least, quota_in(text(root, folder, group), version_2));
      if (group.empty()) break;
    }
  }
  return least;
}

TINYTENSOR_DEFINE_COLD long quota(std::string_view root) {
  const std::string mounts = contents_of(text(root, "/proc/self/mountinfo"));
  const std::string groups = contents_of(text(root, "/proc/self/cgroup"));
  long least = no_quota;
  for (std::string_view lines = groups; !lines.empty();) {
    // Such as "4:cpu,cpuacct:/job" in version 1, and "0::/job" in version 2.
    std::string_view line = cut(lines, "\n");
    cut(line, ":");
    const std::string_view controllers = cut(line, ":");
    if (line.starts_with('/') && (controllers.empty() || lists_cpu(controllers))) {
      least = std::min(least, quota_of(line, controllers.empty(), mounts, root));
    }
  }
  return least;
}

}  // namespace cgroup

TINYTENSOR_DEFINE_COLD long usable_cores() {
#ifdef __linux__
  std::array<cpu_set_t, 16> allowed{};  // One set has room for only 1,024 cores.
  if (sched_getaffinity(0, sizeof allowed, allowed.data()) == 0) {
    const long cores = CPU_COUNT_S(sizeof allowed, allowed.data());
    return std::min(cores, cgroup::quota());
  }
#endif
  return sysconf(_SC_NPROCESSORS_ONLN);
}

TINYTENSOR_DEFINE_COLD int starting_thread_count() {
  const char* wanted = std::getenv("OMP_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe)
  const long asked = wanted == nullptr ? 0 : std::strtol(wanted, nullptr, 10);
  const long count = asked > 0 ? asked : usable_cores();
  return static_cast<int>(std::clamp<long>(count, 1, most_threads));
}

}  // namespace tinytensor::detail
