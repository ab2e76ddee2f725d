// Defines what partial_file.hpp declares.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <utility>

#include "tinytensor/core/error.hpp"
#include "tinytensor/io/partial_file.hpp"

namespace tinytensor::detail {

PartialFile::~PartialFile() {
  if (!name_.empty()) ::unlink(name_.c_str());
  if (lock_ >= 0) ::close(lock_);
}

TINYTENSOR_DEFINE_COLD int PartialFile::create(const std::string& target, unsigned mode) {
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

TINYTENSOR_DEFINE_COLD bool PartialFile::rename_to(const std::string& target) {
  if (std::rename(name_.c_str(), target.c_str()) != 0) return false;
  name_.clear();
  return true;
}

TINYTENSOR_DEFINE_COLD std::string PartialFile::name_for(const std::string& target, int number) {
  return text(target, ".tinytensor-", number, ".partial");
}

TINYTENSOR_DEFINE_COLD bool PartialFile::is_named(int descriptor, const std::string& name) {
  struct stat opened {};
  struct stat named {};
  return ::fstat(descriptor, &opened) == 0 && ::lstat(name.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

// Tries the numbers in turn, since listing a large folder for every save would be slow. Saves that
// ran at once and finished leave gaps among them.
TINYTENSOR_DEFINE_COLD void PartialFile::remove_abandoned(const std::string& target) {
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

}  // namespace tinytensor::detail
