// The temporary file of a save, and the removal of those that killed saves left behind.
//
// Saves to NAME write NAME.tinytensor-0.partial, or the next free number. A writer holds a lock on
// its file, which the system lets go of when the process dies. So a file of such a name that can be
// locked has no writer any more.
#pragma once

#include <string>

#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail {

/// The destructor removes the file, unless it was renamed.
class PartialFile {
 public:
  PartialFile() = default;
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  TINYTENSOR_DEFINE_COLD ~PartialFile();

  /// Returns a descriptor for the caller to write to and close, or -1 with `errno` set.
  int create(const std::string& target, unsigned mode);
  /// False, with `errno` set, if it fails.
  bool rename_to(const std::string& target);

 private:
  static std::string name_for(const std::string& target, int number);
  /// Whether `name` still leads to the file that is open as `descriptor`.
  static bool is_named(int descriptor, const std::string& name);
  static void remove_abandoned(const std::string& target);

  std::string name_;
  /// Stays open until the file has its final name.
  int lock_ = -1;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/io/partial_file.ipp"
#endif
