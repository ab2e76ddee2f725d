// What the JPEG and PNG decoders share: their result, and the way back from a C library's error.
#pragma once

#include <csetjmp>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail {

/// Rows of interleaved samples.
struct Pixels {
  Index height = 0;
  Index width = 0;
  /// 1 for grey, 3 for RGB, or 4 for CMYK in which 255 is no ink.
  Index channels = 0;
  /// 1, or 2 with the high byte first.
  Index sample_bytes = 1;
  /// How to turn it upright, as EXIF numbers the eight ways.
  int orientation = 1;
  /// Uninitialised, so a header that promises too much takes address space but no memory.
  std::unique_ptr<unsigned char[]> samples{};

  void allocate() { samples.reset(new unsigned char[height * width * channels * sample_bytes]); }
  [[nodiscard]] unsigned char* row(Index y) const {
    return samples.get() + y * width * channels * sample_bytes;
  }
};

inline void check_pixel_count(Index height, Index width, std::int64_t max_pixels) {
  check(height * width <= max_pixels, "is ", width, " x ", height, " pixels, over the limit of ",
        max_pixels, "; max_pixels sets it");
}

/// libjpeg and libpng report an error by a callback that must not return, and an exception must not
/// pass through C. So the callback jumps back to here, and the result is false. The jump runs no
/// destructor: `step` must own nothing.
template <class Step>
bool completes(std::jmp_buf& on_error, const Step& step) {
  if (setjmp(on_error) != 0) return false;
  step();
  return true;
}

}  // namespace tinytensor::detail
