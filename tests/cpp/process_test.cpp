// The library inside a process that forks, that has threads, or that may use only some of the
// cores.
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <tinytensor.hpp>
#include <tinytensor/backend/cpu/cores.hpp>
#include <tinytensor/backend/cpu/parallel.hpp>
#include <tinytensor/core/locks.hpp>

#include "expect.hpp"
#include "scratch_folder.hpp"
#include "settings.hpp"

namespace tt = tinytensor;
namespace detail = tt::detail;

namespace {

/// Whether `work` returns true in a forked child. One that hangs is ended by an alarm.
bool succeeds_in_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(work() ? 0 : 1);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/// A copy of the files in which Linux describes a process's cgroups.
struct Machine : ScratchFolder {
  void put(const std::string& name, const std::string& content) const {
    std::filesystem::create_directories((path / name).parent_path());
    write(name, content + '\n');
  }
  [[nodiscard]] long quota() const { return detail::cgroup::quota(path.native()); }
};

}  // namespace

// The sanitizers do not support a child that goes on after a fork among threads.
#if !defined(TINYTENSOR_ADDRESS_SANITIZER) && !defined(__SANITIZE_THREAD__)
TEST_CASE("A child that is forked while another thread runs backward can run it too") {
  const Settings settings;
  tt::set_num_threads(2);
  // Large enough for the buffer cache and the pool. The second pass adds under the leaves' lock.
  const auto differentiates = [] {
    const tt::Variable<float> w(tt::ones({100'000}), true);
    for (int pass = 0; pass < 2; ++pass) tt::sum(w * w).backward();
    return w.grad().at({-1}) == 4;
  };
  std::atomic<bool> stop = false;
  std::thread trainer([&] {
    while (!stop) differentiates();
  });
  int children = 0;
  while (children < 24 && succeeds_in_child(differentiates)) ++children;
  stop = true;
  trainer.join();
  CHECK(children == 24);
}
#endif

TEST_CASE("A fork waits for each of the library's locks, and the child finds it free") {
  for (std::mutex& mutex : detail::process_mutexes.value) {
    std::atomic<bool> held = false;
    std::thread holder([&] {
      const std::lock_guard lock(mutex);
      held = true;
      usleep(20'000);
    });
    while (!held) std::this_thread::yield();
    CHECK(succeeds_in_child([&] { return mutex.try_lock(); }));
    holder.join();
  }
}

TEST_CASE("Each part of a loop returns to its thread, also after an error on that thread") {
  std::thread::id worker;
  for (int round = 0; round < 20; ++round) {
    std::thread::id threads[2];
    std::atomic<bool> begun{false};
    const auto body = [&](detail::Index part) {
      threads[part] = std::this_thread::get_id();
      // The caller would take the other part if it were free before that had begun.
      while (part == 0 && !begun) std::this_thread::yield();
      begun = true;
      detail::check(part == 0, "from the worker");
    };
    CHECK_REFUSES(detail::for_each_part(2, body), "from the worker");
    if (round == 0) worker = threads[1];
    CHECK(threads[0] == std::this_thread::get_id());
    CHECK((threads[1] == worker && worker != threads[0]));
  }
}

TEST_CASE("A profiler may end on another thread than the one that it times") {
  const tt::Variable<float> x = learnt({}, {1});
  tt::Profiler<> outer;
  auto inner = std::make_unique<tt::Profiler<>>();
  std::thread([&] { inner.reset(); }).join();
  CHECK(tt::relu(x).item() == 1);
  CHECK(outer.rows().size() == 1);
}

#ifdef __linux__
TEST_CASE("A process that is bound to one core uses one thread") {
  CHECK(succeeds_in_child([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    unsetenv("OMP_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe): the child has one thread
    return sched_setaffinity(0, sizeof one, &one) == 0 && detail::starting_thread_count() == 1;
  }));
}
#endif

TEST_CASE("The quota is the least of a version 2 cgroup's and its parents'") {
  const Machine machine;
  CHECK(machine.quota() == detail::cgroup::no_quota);
  machine.put("proc/self/cgroup", "0::/pod/job");
  machine.put("proc/self/mountinfo",
              "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
              "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  machine.put("sys/fs/cgroup/pod/job/cpu.max", "max 100000");
  machine.put("sys/fs/cgroup/other/cpu.max", "100000 100000");
  CHECK(machine.quota() == detail::cgroup::no_quota);
  machine.put("sys/fs/cgroup/pod/job/cpu.max", "400000 50000");
  CHECK(machine.quota() == 8);
  machine.put("sys/fs/cgroup/pod/cpu.max", "250000 100000");
  CHECK(machine.quota() == 3);

  // In a namespace of its own, a container is the root.
  machine.put("proc/self/cgroup", "0::/");
  machine.put("sys/fs/cgroup/cpu.max", "10000 100000");
  CHECK(machine.quota() == 1);
}

TEST_CASE("A version 1 quota is found in a mount that starts at the container's cgroup") {
  const Machine machine;
  machine.put("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/1f/job\n0::/");
  machine.put("proc/self/mountinfo",
              "39 36 0:35 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
              "38 36 0:33 /docker/1 /neighbour rw - cgroup cgroup rw,cpu,cpuacct\n"
              "37 36 0:33 /docker/1f /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct");
  const auto limit = [&](const std::string& folder, const std::string& quota) {
    machine.put(folder + "/cpu.cfs_quota_us", quota);
    machine.put(folder + "/cpu.cfs_period_us", "100000");
  };
  limit("neighbour", "100000");
  limit("cg/cpuset", "100000");
  limit("cg/cpu,cpuacct/job", "-1");
  CHECK(machine.quota() == detail::cgroup::no_quota);
  limit("cg/cpu,cpuacct", "400000");
  CHECK(machine.quota() == 4);
  limit("cg/cpu,cpuacct/job", "200000");
  CHECK(machine.quota() == 2);
}
