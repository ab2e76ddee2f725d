// Catches the signals of a kernel that strays, crashes or hangs.
#pragma once

#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <cstring>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/custom/sweep/guarded_memory.hpp"
#include "tinytensor/custom/sweep/outbox.hpp"

namespace tinytensor::detail::sweeping {

template <class = void>
const char* crash_text(int signal) {
  switch (signal) {
    case SIGSEGV:
      return "crashes with SIGSEGV";
    case SIGBUS:
      return "crashes with SIGBUS";
    case SIGFPE:
      return "crashes with SIGFPE";
    case SIGILL:
      return "crashes with SIGILL";
    case SIGABRT:
      return "aborts";
    case SIGALRM:
      return "hangs, or takes longer than .timeout";
    default:
      return signal == 0 ? "ends the process" : "is killed by a signal";
  }
}

/// After a stray access the kernel goes on, on whichever thread, and its arena tells afterwards.
/// Anything else ends the process. A child leaves the news in the outbox, and the user's own
/// process prints it.
template <class Unused = void>
class Watchdog {
 public:
  /// `heading` names the op and the case. It is empty in a child.
  Watchdog(const Outbox<Unused>& outbox, double patience, std::string heading)
      : outbox_(outbox), patience_(patience), heading_(std::move(heading)) {
    current = this;
    struct sigaction action {};
    action.sa_sigaction = &on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    stack_t stack{};
    stack.ss_sp = stack_.data();
    stack.ss_size = stack_.size();
    ::sigaltstack(&stack, &old_stack_);
    for (std::size_t i = 0; i < count; ++i) ::sigaction(signals[i], &action, &old_actions_[i]);
    ::getitimer(ITIMER_REAL, &old_timer_);
    wind_up();
  }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog() {
    ::setitimer(ITIMER_REAL, &old_timer_, nullptr);
    for (std::size_t i = 0; i < count; ++i) ::sigaction(signals[i], &old_actions_[i], nullptr);
    ::sigaltstack(&old_stack_, nullptr);
    current = nullptr;
  }

  /// Gives the next call its full time.
  void wind_up() const {
    const auto microseconds = static_cast<long>(patience_ * 1e6) + 1;
    itimerval timer{};
    timer.it_value.tv_sec = microseconds / 1'000'000;
    timer.it_value.tv_usec = static_cast<suseconds_t>(microseconds % 1'000'000);
    ::setitimer(ITIMER_REAL, &timer, nullptr);
  }

  /// That of the run in progress, or null.
  const Arena<Unused>* volatile arena = nullptr;

 private:
  static constexpr std::size_t count = 7;
  static constexpr int signals[count] = {SIGSEGV, SIGBUS,  SIGFPE, SIGILL,
                                         SIGTRAP, SIGABRT, SIGALRM};

  static void on_signal(int signal, siginfo_t* info, void* /*context*/) {
    const Watchdog& self = *current;
    const Arena<Unused>* const arena = self.arena;
    auto* const address = static_cast<char*>(info->si_addr);
    const bool is_access = (signal == SIGSEGV || signal == SIGBUS) && arena != nullptr;
    const Block<Unused>* const block = is_access ? arena->claim(address) : nullptr;
    if (block != nullptr && block->open_page_of(address)) return;
    auto& status = self.outbox_.status();
    status.signal = signal;
    status.ending = signal == SIGALRM ? Ending::hung : Ending::crashed;
    if (!self.heading_.empty()) {
      const std::initializer_list<std::string_view> words = {
          self.heading_, status.in_backward ? "backward" : "forward", " kernel ",
          crash_text(signal), "\n"};
      for (const std::string_view word : words) {
        if (::write(STDERR_FILENO, word.data(), word.size()) < 0) break;
      }
    }
    ::_exit(1);
  }

  static inline Watchdog* volatile current = nullptr;

  const Outbox<Unused>& outbox_;
  double patience_;
  std::string heading_;
  /// The handler needs a stack of its own if the kernel has overflowed the thread's.
  std::string stack_ = std::string(std::size_t{64} << 10U, '\0');
  stack_t old_stack_{};
  struct sigaction old_actions_[count] = {};
  itimerval old_timer_{};
};

}  // namespace tinytensor::detail::sweeping
