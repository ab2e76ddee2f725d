// Resizes an image on the CPU, bilinearly and with antialiasing, as torchvision does.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

/// One new pixel as a weighted sum of the old ones from `first` on.
struct PixelBlend {
  Index first = 0;
  std::vector<float> weights;
};

/// The weights form a triangle around each new pixel's centre. When shrinking it is widened, so
/// that every old pixel counts.
inline std::vector<PixelBlend> pixel_blends(Index old_size, Index new_size) {
  const double scale = static_cast<double>(old_size) / static_cast<double>(new_size);
  const double radius = std::max(scale, 1.0);
  std::vector<PixelBlend> blends;
  for (Index i = 0; i < new_size; ++i) {
    const double centre = scale * (static_cast<double>(i) + 0.5);
    const Index first = std::max<Index>(std::llround(centre - radius), 0);
    const Index end = std::min<Index>(std::llround(centre + radius), old_size);
    const auto weight = [&](Index j) {
      return std::max(1 - std::abs(static_cast<double>(j) + 0.5 - centre) / radius, 0.0);
    };
    double total = 0;
    for (Index j = first; j < end; ++j) total += weight(j);
    std::vector<float> weights(static_cast<std::size_t>(end - first));
    for (Index j = first; j < end; ++j) weights[j - first] = static_cast<float>(weight(j) / total);
    blends.push_back({first, std::move(weights)});
  }
  return blends;
}

/// `image` is row-major [channels, height, width] on the CPU, and not empty.
inline Tensor<float> resize_image(const Tensor<float>& image, Index height, Index width) {
  const Index old_height = image.size(1);
  const Index old_width = image.size(2);
  const std::vector<PixelBlend> down = pixel_blends(old_height, height);
  const std::vector<PixelBlend> across = pixel_blends(old_width, width);
  Tensor<float> resized = empty({image.size(0), height, width});
  float* out = resized.mutable_data();
  std::vector<float> row(static_cast<std::size_t>(old_width));
  for (Index channel = 0; channel < image.size(0); ++channel) {
    for (const PixelBlend& of_rows : down) {
      std::fill(row.begin(), row.end(), 0.0F);
      const float* in = image.data() + (channel * old_height + of_rows.first) * old_width;
      for (const float weight : of_rows.weights) {
        for (float& sum : row) sum += weight * *in++;
      }
      for (const PixelBlend& of_columns : across) {
        const float* pixel = row.data() + of_columns.first;
        float sum = 0;
        for (const float weight : of_columns.weights) sum += weight * *pixel++;
        *out++ = sum;
      }
    }
  }
  return resized;
}

}  // namespace tinytensor::detail
