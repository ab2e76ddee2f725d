// Defines what grid_sample.hpp declares.
#pragma once

#include <string_view>
#include <vector>

#include "tinytensor/ops/grid_sample.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void check_grid(const Shape& input, const Shape& grid,
                                  const GridSampleOptions& options) {
  const int rank = input.rank();
  const std::string_view mode = options.mode;
  const std::string_view padding = options.padding_mode;
  check((rank == 4 || rank == 5) && part(input, 2, rank).numel() > 0, "grid_sample: input ", input,
        " must be [batch, channels] and then 2 or 3 dimensions that are not empty");
  check(grid.rank() == rank && grid[0] == input[0] && grid[-1] == rank - 2, "grid_sample: grid ",
        grid, " must be [", input[0],
        rank == 4 ? ", rows, columns, 2]" : ", layers, rows, columns, 3]", " for input ", input);
  check(mode == "bilinear" || mode == "nearest" || (mode == "bicubic" && rank == 4),
        "grid_sample: mode is \"", mode,
        R"(", but must be "bilinear", "nearest" or, for images, "bicubic")");
  check(padding == "zeros" || padding == "border" || padding == "reflection",
        "grid_sample: padding_mode is \"", padding,
        R"(", but must be "zeros", "border" or "reflection")");
}

TINYTENSOR_DEFINE Tensor<double> pixel_coordinates(const Shape& theta, const Shape& size,
                                                   bool align_corners) {
  check_shape("affine_grid", size);
  check((size.rank() == 4 || size.rank() == 5) && size.numel() > 0, "affine_grid: size ", size,
        " must be [batch, channels] and then 2 or 3 dimensions, with no size of 0");
  const Shape expected{size[0], size.rank() - 2, size.rank() - 1};
  check(theta == expected, "affine_grid: size ", size, " needs a theta of shape ", expected,
        ", not ", theta);
  const Index pixels = part(size, 2, size.rank()).numel();
  std::vector<double> rows;
  for (Index pixel = 0; pixel < pixels; ++pixel) {
    Index rest = pixel;
    for (int d = size.rank() - 1; d >= 2; rest /= size[d--]) {
      const auto from_centre = static_cast<double>(2 * (rest % size[d]) + 1 - size[d]);
      rows.push_back(from_centre / (align_corners && size[d] > 1 ? size[d] - 1 : size[d]));
    }
    rows.push_back(1);
  }
  return {{pixels, size.rank() - 1}, rows};
}

}  // namespace tinytensor::detail
