// Writes a file under a temporary name, so that the old one stays whole until the new one is.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>

#include "tinytensor/io/partial_file.hpp"

namespace tinytensor::detail {

/// Missing folders are created. Without `commit()`, the destructor removes what was written.
/// To replace several files together, `finish()` them all and then `commit()` them all.
class AtomicFile {
 public:
  TINYTENSOR_DEFINE_COLD explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  TINYTENSOR_DEFINE_COLD ~AtomicFile();

  /// Goes on from where the last `write` ended.
  void write(const void* data, std::size_t bytes);
  void write(std::string_view content) { write(content.data(), content.size()); }
  void write_at(std::size_t position, const void* data, std::size_t bytes);
  /// Reads back what was written.
  void read_at(std::size_t position, void* data, std::size_t bytes) const;

  /// Waits until the bytes are on the disk, so that they outlive a power cut.
  void sync();
  /// Closes the file, which is where some file systems first report that they are full.
  void finish();
  /// Gives the file its final name.
  void commit();

 private:
  static constexpr std::size_t most_at_once = std::size_t{1} << 30U;

  /// How many bytes a read or a write moved, given its result.
  [[nodiscard]] std::size_t moved(std::ptrdiff_t result) const;
  [[noreturn]] void refuse(int error) const;

  std::filesystem::path path_;
  PartialFile partial_;
  int descriptor_ = -1;
  std::size_t written_ = 0;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/io/atomic_file.ipp"
#endif
