// The temporary file of a save, and the removal of those that killed saves left behind.
//
// Saves to NAME write NAME.tinytensor-0.partial, or the next free number. A writer holds a lock on
// its file, which the system lets go of when the process dies. So a file of such a name that can be
// locked has no writer any more.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <utility>

#include "tinytensor/core/error.hpp"

namespace tinytensor::detail {

/// The destructor removes the file, unless it was renamed.
class PartialFile {
 public:
  PartialFile() = default;
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() {
    if (!name_.empty()) ::unlink(name_.c_str());
    if (lock_ >= 0) ::close(lock_);
  }

  /// Returns a descriptor for the caller to write to and close, or -1 with `errno` set.
  TINYTENSOR_COLD int create(const std::string& target, unsigned mode) {
    remove_abandoned(target);
    for (int number = 0;; ++number) {
      std::string name = name_for(target, number);
      lock_ = ::open(name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
      if (lock_ < 0 && errno != EEXIST) return -1;
      if (lock_ < 0) continue;
      // Until it is locked, another save may take it for abandoned. On a file system that has no
      // locks, none does.
      const bool taken = ::flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
      if (!taken && is_named(lock_, name)) {
        name_ = std::move(name);
        return ::fcntl(lock_, F_DUPFD_CLOEXEC, 0);
      }
      ::close(std::exchange(lock_, -1));
    }
  }

  /// False, with `errno` set, if it fails.
  bool rename_to(const std::string& target) {
    if (std::rename(name_.c_str(), target.c_str()) != 0) return false;
    name_.clear();
    return true;
  }

 private:
  static std::string name_for(const std::string& target, int number) {
    return text(target, ".tinytensor-", number, ".partial");
  }

  static bool is_named(int descriptor, const std::string& name) {
    struct stat opened {};
    struct stat named {};
    return ::fstat(descriptor, &opened) == 0 && ::lstat(name.c_str(), &named) == 0 &&
           opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
  }

  /// Tries the numbers in turn, since listing a large folder for every save would be slow. Saves
  /// that ran at once and finished leave gaps among them.
  static void remove_abandoned(const std::string& target) {
    constexpr int longest_gap = 64;
    for (int number = 0, last = 0; number < last + longest_gap; ++number) {
      const std::string name = name_for(target, number);
      struct stat found {};
      if (::lstat(name.c_str(), &found) != 0) continue;
      last = number;
      if (!S_ISREG(found.st_mode)) continue;
      const int descriptor = ::open(name.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
      if (descriptor < 0) continue;
      if (::flock(descriptor, LOCK_EX | LOCK_NB) == 0 && is_named(descriptor, name)) {
        ::unlink(name.c_str());
      }
      ::close(descriptor);
    }
  }

  std::string name_;
  /// Stays open until the file has its final name.
  int lock_ = -1;
};

}  // namespace tinytensor::detail
