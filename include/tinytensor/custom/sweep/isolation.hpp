// Runs each case in a process of its own where that can be done, and else in this one.
#pragma once

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <exception>
#include <string>
#include <utility>

#include "tinytensor/custom/probes/child_process.hpp"
#include "tinytensor/custom/sweep/case_runner.hpp"

namespace tinytensor::detail::sweeping {

template <class Unused = void>
class Isolation {
 public:
  explicit Isolation(const Subject& subject)
      : subject_(subject), in_process_(subject.options.in_process) {}

  /// Fills in the runs and the ending of `each`, which is the job's subject.
  void run(Job job, Case& each) {
    // CUDA does not work in a child.
    in_process_ = in_process_ || each.device.is_cuda();
    if (!in_process_ && run_in_child(job, each)) return;
    in_process_ = true;
    job.is_warm = std::exchange(is_warm_, true);
    job.is_isolated = false;
    const Outbox<Unused> outbox(job.most_bytes);
    attend(job, outbox, subject_.options.timeout,
           text("FAILED ", subject_.op->declared.name, " at ", label_of(each.numbers), ": the "));
    outbox.read_into(each, slots_of(subject_, each));
    if (each.ending != Ending::threw) return;
    try {
      cuda::synchronize(each.device);
    } catch (const std::exception&) {
      is_spent_ = true;
    }
  }

  /// Whether no more cases should run: a GPU stays broken after a fault, and hangs take long.
  [[nodiscard]] bool is_spent() const { return is_spent_ || hangs_ >= 16; }

  [[nodiscard]] bool survives_a_crash() const { return !in_process_; }

 private:
  void attend(const Job& job, const Outbox<Unused>& outbox, double patience, std::string heading) {
    Watchdog<Unused> watchdog(outbox, patience, std::move(heading));
    CaseRunner<Unused>(subject_, job, outbox, watchdog).run();
  }

  /// False if the kernel may be waiting for threads that only this process has.
  bool run_in_child(const Job& job, Case& each) {
    double patience = subject_.options.timeout;
    if (had_threads_) patience = std::min(patience, 2.0);
    // The test has failed by now, and the other cases only describe the fault.
    if (hangs_ > 0) patience = std::min(patience, 0.2 + 20 * slowest_);
    const Outbox<Unused> outbox(job.most_bytes);
    const pid_t child = ::fork();
    check(child >= 0, "generate_kernel_test: cannot start a process; set .in_process");
    if (child == 0) live_as_child([&] { attend(job, outbox, patience, {}); });
    int exit = 0;
    while (::waitpid(child, &exit, 0) < 0 && errno == EINTR) continue;

    const auto& status = outbox.status();
    if (status.ending == Ending::hung && had_threads_ && !status.is_unfair) return false;
    outbox.read_into(each, slots_of(subject_, each));
    slowest_ = std::max(slowest_, status.slowest);
    if (status.is_unfair && each.ending != Ending::outside) {
      each.ending = Ending::returned;
      each.fault.clear();
    } else if (each.ending == Ending::crashed || each.ending == Ending::hung) {
      each.fault = crash_text(WIFSIGNALED(exit) ? WTERMSIG(exit) : status.signal);
      hangs_ += each.ending == Ending::hung ? 1 : 0;
    }
    return true;
  }

  /// The work runs on a new thread, for which OpenMP starts a new team. The team of the thread that
  /// forked has stayed behind, and would be waited for.
  template <class Work>
  [[noreturn]] static void live_as_child(Work work) {
    probing::isolate_this_process();
    sigset_t none;
    sigemptyset(&none);
    ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
    const auto start = [](void* given) -> void* {
      (*static_cast<Work*>(given))();
      ::_exit(0);
    };
    pthread_attr_t attributes;
    ::pthread_attr_init(&attributes);
    ::pthread_attr_setstacksize(&attributes, std::size_t{64} << 20U);
    pthread_t thread{};
    if (::pthread_create(&thread, &attributes, start, &work) != 0) start(&work);
    ::pthread_join(thread, nullptr);
    ::_exit(1);
  }

  const Subject& subject_;
  bool in_process_;
  bool had_threads_ = !single_threaded();
  bool is_warm_ = false;
  bool is_spent_ = false;
  int hangs_ = 0;
  double slowest_ = 0;
};

}  // namespace tinytensor::detail::sweeping
