// Decodes a JPEG file with libjpeg-turbo.
#pragma once

#include <csetjmp>
#include <cstdint>
#include <cstdio>
#include <cstring>

// It needs <cstdio> first.
#include <jpeglib.h>

// It needs <jpeglib.h> first.
#include <jerror.h>

#include "tinytensor/data/byte_reader.hpp"
#include "tinytensor/data/exif.hpp"
#include "tinytensor/data/pixels.hpp"

namespace tinytensor::detail {

/// Its errors give only the reason; `load_image` adds the file's name.
class JpegDecoder {
 public:
  explicit JpegDecoder(const Bytes& file) : file_(file) {
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = &on_error;
    errors_.emit_message = &on_message;
    jpeg_.client_data = this;
    progress_.progress_monitor = &on_progress;
  }

  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&jpeg_); }

  Pixels decode(std::int64_t max_pixels) && {
    run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, file_.data(), file_.size());
      jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xffff);
      jpeg_read_header(&jpeg_, TRUE);
    });
    check_pixel_count(jpeg_.image_height, jpeg_.image_width, max_pixels);
    check(jpeg_.out_color_space != JCS_UNKNOWN, "is a JPEG file in an unknown colour space");
    run([&] { jpeg_start_decompress(&jpeg_); });

    Pixels pixels{jpeg_.output_height, jpeg_.output_width, jpeg_.output_components};
    pixels.orientation = orientation();
    pixels.allocate();
    run([&] {
      while (jpeg_.output_scanline < jpeg_.output_height) {
        JSAMPROW row = pixels.row(jpeg_.output_scanline);
        jpeg_read_scanlines(&jpeg_, &row, 1);
      }
      jpeg_finish_decompress(&jpeg_);
    });
    return pixels;
  }

 private:
  /// Cameras write about ten. Each scan passes over the whole image, however few bytes it has.
  static constexpr int max_scans = 500;

  [[nodiscard]] int orientation() const {
    for (auto* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      if (marker->data_length > 6 && std::memcmp(marker->data, "Exif\0", 6) == 0) {
        return exif_orientation({marker->data + 6, marker->data_length - 6});
      }
    }
    return 1;
  }

  template <class Step>
  void run(const Step& step) {
    if (completes(on_error_, step)) return;
    check(jpeg_.input_scan_number <= max_scans, "has more than the limit of ", max_scans, " scans");
    char reason[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&jpeg_), reason);
    const bool ended = errors_.msg_code == JWRN_JPEG_EOF || jpeg_.src == nullptr;
    fail("is a damaged or unsupported JPEG file: near byte ",
         file_.size() - (ended ? 0 : jpeg_.src->bytes_in_buffer), " of ", file_.size(), ": ",
         reason);
  }

  static JpegDecoder& owner(j_common_ptr jpeg) {
    return *static_cast<JpegDecoder*>(jpeg->client_data);
  }

  [[noreturn]] static void on_error(j_common_ptr jpeg) { std::longjmp(owner(jpeg).on_error_, 1); }

  /// For lost pixels libjpeg only warns, and makes some up. So a warning is an error, unless it is
  /// about a quirk of some cameras and editors that leaves the picture whole.
  static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    // Much that is left over after a scan means that its codes were misread.
    const bool padding =
        code == JWRN_EXTRANEOUS_DATA &&
        (owner(jpeg).jpeg_.input_scan_number == 0 || jpeg->err->msg_parm.i[0] <= 8);
    const bool quirk =
        code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !padding && !quirk) on_error(jpeg);
  }

  static void on_progress(j_common_ptr jpeg) {
    if (owner(jpeg).jpeg_.input_scan_number > max_scans) on_error(jpeg);
  }

  const Bytes& file_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf on_error_{};
};

}  // namespace tinytensor::detail
