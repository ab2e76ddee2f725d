// Finds in a photo's EXIF data how the camera was held.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tinytensor::detail {

/// The Orientation tag, from 1 to 8. `tiff` is the data after "Exif\0\0". As in viewers, a tag
/// that is missing or damaged counts as 1, which is upright.
inline int exif_orientation(std::span<const unsigned char> tiff) {
  // Zero beyond the end.
  const auto number = [&](std::uint64_t at, std::size_t bytes) {
    std::uint64_t value = 0;
    for (std::size_t i = 0; i < bytes && at + bytes <= tiff.size(); ++i) {
      const bool little_endian = tiff[0] == 'I';
      value = value << 8U | tiff[at + (little_endian ? bytes - 1 - i : i)];
    }
    return value;
  };
  // The first directory is a count, and then entries of a tag, a type, a length and a value.
  const std::uint64_t directory = number(4, 4);
  for (std::uint64_t i = 0, count = number(directory, 2); i < count; ++i) {
    const std::uint64_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) != 0x112) continue;
    const bool is_long = number(entry + 2, 2) == 4;
    const std::uint64_t value = number(entry + 8, is_long ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

}  // namespace tinytensor::detail
