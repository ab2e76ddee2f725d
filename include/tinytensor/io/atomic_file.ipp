// Defines what atomic_file.hpp declares.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "tinytensor/core/error.hpp"
#include "tinytensor/io/atomic_file.hpp"

namespace tinytensor::detail {

AtomicFile::AtomicFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  const std::filesystem::file_status earlier = std::filesystem::status(path_, error);
  if (!path_.has_filename() || is_directory(earlier)) refuse(EISDIR);
  // The rename would put a plain file in place of a pipe or a device.
  if (is_other(earlier)) fail("cannot write \"", path_.native(), "\": it is not a regular file");
  // A private file stays private.
  const unsigned mode =
      exists(earlier) ? static_cast<unsigned>(earlier.permissions()) & 0777U : 0666U;
  // A rename needs no right to the file that it replaces, so the right is asked for here. Even
  // root, who has every right, does not replace a file that was made read-only.
  if (exists(earlier) &&
      ((mode & 0222U) == 0 ||
       (::faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES))) {
    fail("cannot write \"", path_.native(), "\": it is read-only");
  }
  // A link is written through, as any other program would, rather than replaced.
  if (std::filesystem::is_symlink(path_, error) && std::filesystem::exists(path_, error)) {
    path_ = std::filesystem::canonical(path_, error);
  }
  if (path_.has_parent_path()) {
    std::filesystem::create_directories(path_.parent_path(), error);
    if (error) refuse(error.value());
  }
  descriptor_ = partial_.create(path_.native(), mode);
  if (descriptor_ < 0) refuse(errno);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

TINYTENSOR_DEFINE_COLD void AtomicFile::write(const void* data, std::size_t bytes) {
  write_at(written_, data, bytes);
  written_ += bytes;
}

TINYTENSOR_DEFINE_COLD void AtomicFile::write_at(std::size_t position, const void* data,
                                                 std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    done +=
        moved(::pwrite(descriptor_, static_cast<const char*>(data) + done,
                       std::min(bytes - done, most_at_once), static_cast<off_t>(position + done)));
  }
}

TINYTENSOR_DEFINE_COLD void AtomicFile::read_at(std::size_t position, void* data,
                                                std::size_t bytes) const {
  for (std::size_t done = 0; done < bytes;) {
    done +=
        moved(::pread(descriptor_, static_cast<char*>(data) + done,
                      std::min(bytes - done, most_at_once), static_cast<off_t>(position + done)));
  }
}

TINYTENSOR_DEFINE_COLD void AtomicFile::sync() {
  if (::fsync(descriptor_) != 0) refuse(errno);
}

TINYTENSOR_DEFINE_COLD void AtomicFile::finish() {
  if (descriptor_ >= 0 && ::close(std::exchange(descriptor_, -1)) != 0) refuse(errno);
}

TINYTENSOR_DEFINE_COLD void AtomicFile::commit() {
  finish();
  if (!partial_.rename_to(path_.native())) refuse(errno);
}

TINYTENSOR_DEFINE_COLD std::size_t AtomicFile::moved(std::ptrdiff_t result) const {
  if (result > 0) return static_cast<std::size_t>(result);
  if (result == 0 || errno != EINTR) refuse(result == 0 ? EIO : errno);
  return 0;
}

TINYTENSOR_DEFINE_COLD void AtomicFile::refuse(int error) const {
  fail("cannot write \"", path_.native(), "\": ", std::generic_category().message(error));
}

}  // namespace tinytensor::detail
