// Pooling of volumes, in two passes of the ops for images: within each layer, and then in depth.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/avg_pool.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/max_pool.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/support/spatial.hpp"
#include "tinytensor/ops/triple.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor {

/// The options of `max_pool3d`.
struct MaxPool3dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The window's size. It must be given.
  Triple kernel_size{};
  /// Left at 0, it is the kernel size.
  Triple stride{};
  /// Elements on each side of the input, which count as minus infinity.
  Triple padding = 0;
  /// The distance between a window's elements; 1 leaves no gaps.
  Triple dilation = 1;
  /// Rounds the result's size up, so that the last window may overhang the input.
  bool ceil_mode = false;
};

/// The options of `avg_pool3d`.
struct AvgPool3dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The window's size. It must be given.
  Triple kernel_size{};
  /// Left at 0, it is the kernel size.
  Triple stride{};
  /// Zeros on each side of the input.
  Triple padding = 0;
  /// Rounds the result's size up, so that the last window may overhang the input.
  bool ceil_mode = false;
  /// Whether the padding's zeros count among the elements that are averaged.
  bool count_include_pad = true;
  /// Divides each window's sum by this, in place of its number of elements.
  std::optional<std::int64_t> divisor_override = {};
};

namespace detail {

template <class Options>
struct PoolPasses {
  Options plane;
  Options depth;
};

// These check the options, and give those of the two passes.
PoolPasses<MaxPool2dOptions> in_passes(const Shape& input, const MaxPool3dOptions& options);
PoolPasses<AvgPool2dOptions> in_passes(const Shape& input, const AvgPool3dOptions& options);

}  // namespace detail

/// The largest element of each window of [N, C, D, H, W] or [C, D, H, W] volumes. Ties go to the
/// first.
template <FloatingOperand X>
X max_pool3d(const X& input, const MaxPool3dOptions& options) {
  TINYTENSOR_AS_ONE_OP(max_pool3d, input, options);
  const auto passes = detail::in_passes(input.shape(), options);
  const X layers =
      detail::as_volumes(max_pool2d(detail::as_images(input), passes.plane), input.shape());
  return detail::with_planes(max_pool2d(flatten(layers, -2), passes.depth), layers.shape());
}

/// The same over cubes that lie side by side.
template <FloatingOperand X>
X max_pool3d(const X& input, std::integral auto kernel_size) {
  return max_pool3d(input, MaxPool3dOptions{.kernel_size = kernel_size});
}

/// `max_pool3d`, and each maximum's position in its flattened volume.
template <FloatingOperand X>
ValuesAndIndices<X> max_pool3d_with_indices(const X& input, const MaxPool3dOptions& options) {
  const Shape shape = input.shape();
  const auto passes = detail::in_passes(shape, options);
  const auto first = max_pool2d_with_indices(detail::as_images(input), passes.plane);
  const X layers = detail::as_volumes(first.values, shape);
  const auto second = max_pool2d_with_indices(flatten(layers, -2), passes.depth);
  const X values = detail::with_planes(second.values, layers.shape());

  const auto starts =
      arange<std::int64_t>(0, input.size(-3) * shape[-2] * shape[-1], shape[-2] * shape[-1]);
  const auto positions =
      detail::as_volumes(first.indices, shape) + reshape(starts, {-1, 1, 1}).to(input.device());
  const auto chosen = gather(flatten(positions, -3), -1, flatten(second.indices, -2));
  return {values, reshape(chosen, values.shape())};
}

/// The mean of each window of [N, C, D, H, W] or [C, D, H, W] volumes.
template <FloatingOperand X>
X avg_pool3d(const X& input, const AvgPool3dOptions& options) {
  TINYTENSOR_AS_ONE_OP(avg_pool3d, input, options);
  const auto passes = detail::in_passes(input.shape(), options);
  const X layers =
      detail::as_volumes(avg_pool2d(detail::as_images(input), passes.plane), input.shape());
  return detail::with_planes(avg_pool2d(flatten(layers, -2), passes.depth), layers.shape());
}

/// The same over cubes that lie side by side.
template <FloatingOperand X>
X avg_pool3d(const X& input, std::integral auto kernel_size) {
  return avg_pool3d(input, AvgPool3dOptions{.kernel_size = kernel_size});
}

/// Averages volumes of any size down to `output_size`.
template <FloatingOperand X>
X adaptive_avg_pool3d(const X& input, Triple output_size) {
  TINYTENSOR_AS_ONE_OP(adaptive_avg_pool3d, input, output_size);
  detail::check_adaptive("adaptive_avg_pool3d", input.shape(), output_size.sizes(), 1);
  const X planes = adaptive_avg_pool2d(detail::as_images(input), output_size.plane());
  const X layers = detail::as_volumes(planes, input.shape());
  const X rows = flatten(layers, -2);
  return detail::with_planes(adaptive_avg_pool2d(rows, {output_size.depth, rows.size(-1)}),
                             layers.shape());
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/pool3d.ipp"
#endif
