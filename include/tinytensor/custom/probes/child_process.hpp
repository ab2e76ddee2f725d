// Runs a function in a forked process, where a wild index in a kernel can harm nothing.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>

namespace tinytensor::detail::probing {

struct ChildResult {
  /// `stuck` also stands for a child that could not be started.
  enum class End : std::uint8_t { returned, crashed, stuck };
  End end = End::stuck;
  std::string bytes{};
};

/// Keeps the child's death from showing: no message, no core file, none of the program's handlers.
inline void isolate_this_process() {
  const int nowhere = ::open("/dev/null", O_WRONLY);
  ::dup2(nowhere, STDOUT_FILENO);
  ::dup2(nowhere, STDERR_FILENO);
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  for (const int fatal : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTRAP}) {
    std::signal(fatal, [](int) { ::_exit(1); });
  }
  // The last handler to be registered runs first, so a kernel's exit() runs no other.
  std::atexit([] { ::_exit(1); });
}

/// Returns the string that `work` does. A child has none of its parent's other threads, so a kernel
/// that needs them may wait for ever; it is killed after `patience` milliseconds.
template <class Work>
ChildResult in_child_process(const Work& work, int patience) {
  constexpr char complete = '!';
  std::array<int, 2> ends{};
  if (::pipe(ends.data()) != 0) return {};
  const pid_t child = ::fork();
  if (child == 0) {
    isolate_this_process();
    try {
      const std::string bytes = work() + complete;
      for (std::size_t sent = 0; sent < bytes.size();) {
        const ssize_t count = ::write(ends[1], bytes.data() + sent, bytes.size() - sent);
        if (count < 0 && errno != EINTR) break;
        if (count > 0) sent += static_cast<std::size_t>(count);
      }
    } catch (...) {
      ::_exit(1);
    }
    ::_exit(0);
  }
  ::close(ends[1]);
  ChildResult result;
  std::string piece(1U << 16U, '\0');
  while (child > 0 && result.end == ChildResult::End::stuck) {
    pollfd readable{ends[0], POLLIN, 0};
    const int ready = ::poll(&readable, 1, patience);
    const ssize_t count = ready > 0 ? ::read(ends[0], piece.data(), piece.size()) : -1;
    if (count > 0) {
      result.bytes.append(piece, 0, static_cast<std::size_t>(count));
    } else if (count == 0) {
      const bool returned = result.bytes.ends_with(complete);
      result.end = returned ? ChildResult::End::returned : ChildResult::End::crashed;
      if (returned) result.bytes.pop_back();
    } else if (ready == 0 || errno != EINTR) {
      ::kill(child, SIGKILL);
      break;
    }
  }
  ::close(ends[0]);
  while (child > 0 && ::waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
  return result;
}

}  // namespace tinytensor::detail::probing
