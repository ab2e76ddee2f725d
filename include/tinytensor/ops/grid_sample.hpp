// Reading images at given points, and the points of an affine map.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/join.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/matmul.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/pad.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/rounding.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/support/cubic.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/ops/where.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor {

/// The options of `grid_sample`.
struct GridSampleOptions {
  /// "bilinear", "nearest" or, for images, "bicubic".
  std::string mode = "bilinear";
  /// What lies outside the input: "zeros", "border" or "reflection".
  std::string padding_mode = "zeros";
  /// Whether -1 and 1 are the centres of the corner pixels, and not their outer edges.
  bool align_corners = false;
};

namespace detail {

/// `floor`, by way of integers, which keeps it out of the backward pass. NaN gives a negative
/// number.
template <FloatingOperand X>
X whole_part(const X& positions) {
  constexpr double far = 0x1p62;
  const X whole = floor(positions);
  return cast<ElementOf<X>>(cast<Index>(where(abs(whole) < far, whole, -far)));
}

void check_grid(const Shape& input, const Shape& grid, const GridSampleOptions& options);

/// Checks the arguments of `affine_grid`, and gives each pixel's (x, y, 1) or (x, y, z, 1) as a
/// row.
Tensor<double> pixel_coordinates(const Shape& theta, const Shape& size, bool align_corners);

/// The pixels that each point reads. All three are [batch, taps, points].
template <class Grid>
struct GridTaps {
  decltype(cast<Index>(Grid())) pixels;
  decltype(cast<bool>(Grid())) inside;
  Grid weights;
};

/// One dimension of the input. Its functions take positions of shape [batch, 1, points].
struct GridAxis {
  Index size;
  const GridSampleOptions& options;

  /// From -1 to 1, into pixels. Far outside, a position only needs to stay outside.
  template <class X>
  X in_pixels(const X& coordinates) const {
    const X at = options.align_corners ? (coordinates + 1) * (0.5 * (size - 1))
                                       : (coordinates + 1) * (0.5 * size) - 0.5;
    return options.padding_mode == "reflection" ? at : clamp(at, -3, size + 2);
  }

  template <class X>
  X reflected(const X& at) const {
    const double edge = options.align_corners ? 0 : -0.5;
    const Index span = options.align_corners ? size - 1 : size;
    if (span == 0) return at;
    const X distance = abs(at - edge);
    const X in_period = distance - whole_part(distance / (2 * span)) * (2 * span);
    return (span + edge) - abs(in_period - span);
  }

  /// Brings positions inside, unless the padding is zeros. At the border they get no gradient.
  template <class X>
  X padded(X at) const {
    if (options.padding_mode == "zeros") return at;
    if (options.padding_mode == "reflection") at = reflected(at);
    return where(at <= 0, 0, where(at >= size - 1, size - 1, at));
  }

  template <class Grid>
  GridTaps<Grid> reading(const Grid& pixels, const Grid& weights) const {
    const auto inside = (pixels >= 0) & (pixels < size);
    return {cast<Index>(where(inside, pixels, 0)), inside, weights};
  }

  template <class Grid>
  GridTaps<Grid> taps(const Grid& coordinates) const {
    const bool cubic = options.mode == "bicubic";
    const Grid at = cubic ? in_pixels(coordinates) : padded(in_pixels(coordinates));
    if (options.mode == "nearest") {
      // The weight is 1, and gives the grid a gradient of zero.
      return reading(round(at), where(ones<bool>({}, at.device()), 1, at));
    }
    const Grid left = whole_part(at);
    const Grid t = at - left;
    if (!cubic) return reading(cat({left, left + 1}, 1), cat({1 - t, t}, 1));
    constexpr double a = -0.75;
    return reading(
        padded(cat({left - 1, left, left + 1, left + 2}, 1)),
        cat({cubic_far(t + 1, a), cubic_near(t, a), cubic_near(1 - t, a), cubic_far(2 - t, a)}, 1));
  }
};

/// Every tap of `outer` with every tap of `inner`, which lies along a dimension of `size` pixels.
template <class Grid>
GridTaps<Grid> crossed(const GridTaps<Grid>& outer, const GridTaps<Grid>& inner, Index size) {
  return {flatten(unsqueeze(outer.pixels, 2) * size + unsqueeze(inner.pixels, 1), 1, 2),
          flatten(unsqueeze(outer.inside, 2) & unsqueeze(inner.inside, 1), 1, 2),
          flatten(unsqueeze(outer.weights, 2) * unsqueeze(inner.weights, 1), 1, 2)};
}

}  // namespace detail

/// Reads [N, C, H, W] images at the (x, y) points of an [N, rows, columns, 2] grid, or volumes at
/// (x, y, z) points. The input reaches from -1 to 1.
template <FloatingOperand X, OperandLike<X> Grid>
auto grid_sample(const X& input, const Grid& grid, const GridSampleOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(grid_sample, input, grid, options);
  const Shape shape = input.shape();
  detail::check_grid(shape, grid.shape(), options);
  const Grid points = unsqueeze(flatten(grid, 1, -2), 1);
  const auto along = [&](int dim) {
    return detail::GridAxis{shape[dim], options}.taps(select(points, -1, shape.rank() - 1 - dim));
  };
  auto taps = along(2);
  for (int dim = 3; dim < shape.rank(); ++dim) taps = detail::crossed(taps, along(dim), shape[dim]);

  // Taps that lie outside read a zero, which is put after each channel.
  const X channels = pad(flatten(input, 2), {0, 1});
  const auto pixels = flatten(where(taps.inside, taps.pixels, channels.size(2) - 1), 1);
  const X read = gather(channels, 2, expand(unsqueeze(pixels, 1), {-1, shape[1], -1}));
  const auto terms = reshape(read, detail::inserted(taps.pixels.shape(), 1, shape[1])) *
                     unsqueeze(taps.weights, 1);
  return reshape(sum(terms, 2),
                 detail::inserted(detail::erased(grid.shape(), grid.dim() - 1), 1, shape[1]));
}

/// The grid with which `grid_sample` applies the [N, 2, 3] or [N, 3, 4] affine maps `theta`, for a
/// result of shape `size`.
template <FloatingOperand X>
X affine_grid(const X& theta, const Shape& size, Flag align_corners = false) {
  TINYTENSOR_AS_ONE_OP(affine_grid, theta, size, align_corners);
  const auto pixels =
      cast<ElementOf<X>>(detail::pixel_coordinates(theta.shape(), size, align_corners));
  return reshape(matmul(pixels.to(theta.device()), transpose(theta, 1, 2)),
                 detail::joined(detail::erased(size, 1), {theta.size(1)}));
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/grid_sample.ipp"
#endif
