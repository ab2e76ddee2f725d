// The exports of the ops that resize images, and that cut windows out of them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include "tinytensor/onnx/export/windows.hpp"

namespace tinytensor::detail::onnx::exporting {

/// Each dimension's scale factor: the one given, or else the ratio of the sizes.
inline std::vector<double> scale_factors(const Op& op) {
  const Words given = op.items("scale_factor");
  std::vector<double> factors{1, 1};
  for (int d = 2; d < op.result.rank(); ++d) {
    factors.push_back(given.empty() || op.flag("align_corners")
                          ? static_cast<double>(op.result[d]) / static_cast<double>(op.shape()[d])
                          : parse_number(given[std::min<std::size_t>(d - 2, given.size() - 1)]));
  }
  return factors;
}

/// Runtimes round a position between two pixels in their own ways, so the pixels are listed.
inline Value nearest_pixels(const Op& op, double offset) {
  const std::vector<double> factors = scale_factors(op);
  Value x = op["input"];
  for (Index d = 2; d < op.result.rank(); ++d) {
    Integers sources = counting(op.result[d]);
    for (Index& at : sources) {
      const auto position = static_cast<float>((static_cast<double>(at) + offset) / factors[d]);
      at = std::min(static_cast<Index>(position), op.shape()[d] - 1);
    }
    x = node("Gather", {x, sources}, {{"axis", d}});
  }
  return x;
}

inline Value interpolated(const Op& op) {
  const std::string mode = op.word("mode", "nearest");
  if (mode.starts_with("nearest")) return nearest_pixels(op, mode == "nearest" ? 0 : 0.5);
  const bool corners = op.flag("align_corners");
  const auto smooths = static_cast<Index>(op.flag("antialias"));
  check(!(corners && smooths != 0), "antialias with align_corners is not supported");
  const std::vector<Attribute> attributes{
      {"mode", mode == "bicubic" ? "cubic" : "linear"},
      {"coordinate_transformation_mode", corners ? "align_corners" : "half_pixel"},
      {"cubic_coeff_a", smooths != 0 ? -0.5 : -0.75},
      {"antialias", smooths},
      {"exclude_outside", smooths}};
  if (corners || !op.has("scale_factor")) {
    return node("Resize", {op["input"], Value(), Value(), op.result}, attributes);
  }
  // As a float, a factor must still lead to the same size.
  std::vector<float> scales;
  for (const double factor : scale_factors(op)) {
    const auto d = static_cast<Index>(scales.size());
    auto scale = static_cast<float>(factor);
    if (static_cast<double>(scale) * static_cast<double>(op.shape()[d]) <
        static_cast<double>(op.result[d])) {
      scale = std::nextafter(scale, 2 * scale);
    }
    check(static_cast<Index>(scale * static_cast<float>(op.shape()[d])) == op.result[d],
          "the scale factor ", factor, " gives another size as a float; give the size itself");
    scales.push_back(scale);
  }
  const Value stored = constant(op.writer, {op.result.rank()}, scales, DType::float32);
  return node("Resize", {op["input"], Value(), stored}, attributes);
}

/// `F.unfold`.
inline Value patches(const Op& op) {
  const Shape padding = joined({0, 0}, op.per_side("padding", 0));
  Value x = node("Pad", {op["input"], joined(padding, padding)});
  for (const Index d : {3, 2}) {
    const Index size = op.per_side("kernel_size", 0)[d - 2];
    const Index dilation = op.per_side("dilation", 1)[d - 2];
    const Index stride = op.per_side("stride", 1)[d - 2];
    const Index count = (op.shape()[d] + 2 * padding[d] - dilation * (size - 1) - 1) / stride + 1;
    x = in_windows(x, d, {size, count}, dilation, stride);
  }
  return in_shape(transposed(x, 6, 3, 4), op.result);
}

inline Exports resampling() {
  return {
      {"interpolate", "input size scale_factor mode align_corners antialias", interpolated},
      {"im2col", "input kernel_size dilation padding stride", patches, 4},
  };
}

}  // namespace tinytensor::detail::onnx::exporting
