// Decodes a PNG file with libpng.
#pragma once

#include <png.h>

#include <csetjmp>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>

#include "tinytensor/data/byte_reader.hpp"
#include "tinytensor/data/exif.hpp"
#include "tinytensor/data/pixels.hpp"

namespace tinytensor::detail {

/// Its errors give only the reason; `load_image` adds the file's name.
class PngDecoder {
 public:
  explicit PngDecoder(const Bytes& file) : file_(file) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Pixels decode(std::int64_t max_pixels) && {
    run([&] {
      png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, &on_error, &on_warning);
      info_ = png_create_info_struct(png_);
    });
    check(info_ != nullptr, "cannot be read: libpng did not start; is it another version?");
    run([&] {
      png_set_read_fn(png_, this, &on_read);
      // Text, colour profiles and all else but pixels and EXIF is skipped.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                  reinterpret_cast<png_const_bytep>("eXIf"), 1);
      png_read_info(png_, info_);
    });
    Pixels pixels{png_get_image_height(png_, info_), png_get_image_width(png_, info_)};
    check_pixel_count(pixels.height, pixels.width, max_pixels);

    int passes = 0;
    run([&] {
      png_set_expand(png_);
      png_set_strip_alpha(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    pixels.channels = png_get_channels(png_, info_);
    pixels.sample_bytes = png_get_bit_depth(png_, info_) / 8;
    pixels.allocate();
    run([&] {
      for (int pass = 0; pass < passes; ++pass) {
        for (Index y = 0; y < pixels.height; ++y) png_read_row(png_, pixels.row(y), nullptr);
      }
      png_read_end(png_, info_);
    });
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0) {
      pixels.orientation = exif_orientation({exif, size});
    }
    return pixels;
  }

 private:
  template <class Step>
  void run(const Step& step) {
    if (completes(on_error_, step)) return;
    fail("is a damaged PNG file: near byte ", position_, " of ", file_.size(), ": ", reason_);
  }

  static void on_read(png_structp png, png_bytep out, std::size_t count) {
    auto& self = *static_cast<PngDecoder*>(png_get_io_ptr(png));
    if (count > self.file_.size() - self.position_) png_error(png, "the file ends early");
    std::memcpy(out, self.file_.data() + self.position_, count);
    self.position_ += count;
    // libpng allocates as much as an EXIF chunk's header says, before it reads the chunk.
    const bool is_header = (png_get_io_state(png) & PNG_IO_CHUNK_HDR) != 0;
    if (is_header && png_get_uint_32(out) > self.file_.size() - self.position_) {
      png_error(png, "the file ends early");
    }
  }

  [[noreturn]] static void on_error(png_structp png, png_const_charp reason) {
    auto& self = *static_cast<PngDecoder*>(png_get_error_ptr(png));
    std::snprintf(self.reason_, sizeof self.reason_, "%s", reason);
    std::longjmp(self.on_error_, 1);
  }

  /// Pixels have checksums, so damage to them is always an error.
  static void on_warning(png_structp /*png*/, png_const_charp /*reason*/) {}

  const Bytes& file_;
  std::size_t position_ = 0;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  char reason_[256]{};
  std::jmp_buf on_error_{};
};

}  // namespace tinytensor::detail
