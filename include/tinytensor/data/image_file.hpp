// Loads a JPEG or PNG file as a tensor.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string_view>

#include "tinytensor/data/byte_reader.hpp"
#include "tinytensor/data/jpeg.hpp"
#include "tinytensor/data/png.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::data {

/// The options of `load_image` and `ImageFolder`.
struct ImageOptions {
  /// Gives one channel of brightness in place of red, green and blue.
  bool grayscale = false;
  /// A larger image is an error. Each pixel takes 12 bytes as a tensor.
  std::int64_t max_pixels = 250'000'000;
  /// Turns a photo upright by its EXIF data, as viewers do. torchvision's `ImageFolder` does not.
  bool apply_exif_orientation = true;
};

}  // namespace tinytensor::data

namespace tinytensor::detail {

/// By the file's first bytes, since extensions are often wrong.
inline Pixels decode_image(const Bytes& file, std::int64_t max_pixels) {
  const std::string_view start(reinterpret_cast<const char*>(file.data()), file.size());
  if (start.starts_with("\xff\xd8")) return JpegDecoder(file).decode(max_pixels);
  if (start.starts_with("\x89PNG")) return PngDecoder(file).decode(max_pixels);
  check(!file.empty(), "is empty");
  check(start.size() < 8 || start.substr(4, 4) != "ftyp",
        "is a HEIC or AVIF file; convert it to JPEG or PNG");
  check(!start.starts_with("RIFF"), "is a WebP file; convert it to JPEG or PNG");
  fail("is neither a JPEG nor a PNG file, by its first bytes", wrong_file_hint(file));
}

/// Red, green and blue, from 0 to 1.
template <int Channels, int SampleBytes>
std::array<float, 3> colour_at(const unsigned char* pixel) {
  const auto sample = [&](int i) {
    if (SampleBytes == 1) return static_cast<float>(pixel[i]) / 255;
    return static_cast<float>(pixel[2 * i] * 256 + pixel[2 * i + 1]) / 65535;
  };
  if (Channels == 1) return {sample(0), sample(0), sample(0)};
  const float light = Channels == 4 ? sample(3) : 1;
  return {sample(0) * light, sample(1) * light, sample(2) * light};
}

template <int Channels, int SampleBytes>
Tensor<float> to_planes(const Pixels& pixels, bool grayscale) {
  Tensor<float> image = empty({grayscale ? 1 : 3, pixels.height, pixels.width});
  float* const out = image.mutable_data();
  const Index count = pixels.height * pixels.width;
  const unsigned char* pixel = pixels.samples.get();
  for (Index i = 0; i < count; ++i, pixel += Channels * SampleBytes) {
    const auto [red, green, blue] = colour_at<Channels, SampleBytes>(pixel);
    if (grayscale) {
      // ITU-R 601's weights, in a form that leaves a grey pixel exactly as it is.
      out[i] = green + 0.299F * (red - green) + 0.114F * (blue - green);
    } else {
      out[i] = red;
      out[count + i] = green;
      out[2 * count + i] = blue;
    }
  }
  return image;
}

inline Tensor<float> to_planes(const Pixels& pixels, bool grayscale) {
  const bool deep = pixels.sample_bytes == 2;
  if (pixels.channels == 4) return to_planes<4, 1>(pixels, grayscale);
  if (pixels.channels == 3) return (deep ? to_planes<3, 2> : to_planes<3, 1>)(pixels, grayscale);
  return (deep ? to_planes<1, 2> : to_planes<1, 1>)(pixels, grayscale);
}

/// Orientations 5 to 8 swap rows and columns. Then 2, 3, 6 and 7 mirror left and right, and 3, 4,
/// 7 and 8 top and bottom.
inline Tensor<float> upright(const Tensor<float>& stored, int orientation) {
  if (orientation == 1) return stored;
  const bool swaps = orientation > 4;
  const bool mirrors_x = orientation % 4 >= 2;
  const bool mirrors_y = orientation % 4 == 3 || orientation % 4 == 0;
  const Index height = stored.size(swaps ? 2 : 1);
  const Index width = stored.size(swaps ? 1 : 2);
  Tensor<float> image = empty({stored.size(0), height, width});
  float* out = image.mutable_data();
  for (Index channel = 0; channel < stored.size(0); ++channel) {
    const float* const plane = stored.data() + channel * height * width;
    for (Index y = 0; y < height; ++y) {
      const Index row = mirrors_y ? height - 1 - y : y;
      for (Index x = 0; x < width; ++x) {
        const Index column = mirrors_x ? width - 1 - x : x;
        *out++ = plane[swaps ? column * height + row : row * width + column];
      }
    }
  }
  return image;
}

}  // namespace tinytensor::detail

namespace tinytensor::data {

/// A JPEG or PNG file as [3, height, width], from 0 to 1. As in torchvision's `ImageFolder`,
/// transparency and colour profiles are ignored. 16-bit samples keep their precision.
inline Tensor<float> load_image(const std::filesystem::path& path,
                                const ImageOptions& options = {}) {
  detail::ByteReader reader("load_image", path);
  const detail::Bytes file = reader.read(detail::max_data_bytes + 1);
  if (file.size() > detail::max_data_bytes) reader.refuse("is over the limit of 2 GiB");
  try {
    const detail::Pixels pixels = detail::decode_image(file, options.max_pixels);
    return detail::upright(detail::to_planes(pixels, options.grayscale),
                           options.apply_exif_orientation ? pixels.orientation : 1);
  } catch (const Error& error) {
    reader.refuse(error.what());
  }
}

}  // namespace tinytensor::data
