// Convolutions of volumes. The kernel's depth joins the channels, so each is one convolution of
// images, with the input's layers as the batch.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/convolution.hpp"
#include "tinytensor/ops/convolution_forms.hpp"
#include "tinytensor/ops/join.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/pad.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/support/spatial.hpp"
#include "tinytensor/ops/triple.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor {

/// The padding of `conv3d`: a `Triple`, "valid" for none, or "same" to keep the input's size.
struct Padding3d : Triple {
  using Triple::Triple;
  /// Layers, rows and columns of zeros on each side.
  Padding3d(Triple sizes = {}) : Triple(sizes) {}
  /// "valid" or "same"; any other name throws.
  Padding3d(const std::convertible_to<std::string_view> auto& name) : same(Padding(name).same) {}

  /// "same", or else the sizes.
  friend std::string to_string(const Padding3d& padding) {
    return padding.same ? "same" : to_string(Triple(padding));
  }

  /// Whether the sizes are left for the convolution to work out. That needs a stride of 1.
  bool same = false;
};

/// The options of `conv3d`.
struct Conv3dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// How far the window moves from one result to the next.
  Triple stride = 1;
  /// Sizes, "valid" or "same".
  Padding3d padding = 0;
  /// The distance between the elements that the kernel reads; 1 leaves no gaps.
  Triple dilation = 1;
  /// Cuts the input and output channels into this many groups, which do not mix.
  std::int64_t groups = 1;
};

/// The options of `conv_transpose3d`.
struct ConvTranspose3dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// How far apart neighbouring input elements land in the result.
  Triple stride = 1;
  /// Layers, rows and columns taken off each side of the result.
  Triple padding = 0;
  /// Adds layers, rows and columns at the end of the result.
  Triple output_padding = 0;
  /// Cuts the input and output channels into this many groups, which do not mix.
  std::int64_t groups = 1;
  /// The distance between the elements that the kernel writes; 1 leaves no gaps.
  Triple dilation = 1;
};

namespace detail {

struct Conv3dPlan {
  Conv2dOptions plane;
  /// The layers of zeros at each end of the input.
  Index before;
  Index after;
  /// The result's depth.
  Index layers;
};

/// Throws unless the operands and the options fit together.
Conv3dPlan plan_conv3d(const Shape& input, const Shape& weight, const AnyOperand& bias,
                       const Conv3dOptions& options);

}  // namespace detail

/// Cross-correlates [N, C, D, H, W] or [C, D, H, W] volumes with an
/// [outputs, C / groups, depth, height, width] weight. An undefined bias is no bias.
template <FloatingOperand X, OperandLike<X> Weight, OperandLike<X> Bias>
auto conv3d(const X& input, const Weight& weight, const Bias& bias,
            const Conv3dOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(conv3d, input, weight, bias, options);
  const detail::Conv3dPlan plan = detail::plan_conv3d(input.shape(), weight.shape(), bias, options);
  X layers = transpose(input, -4, -3);
  if (plan.after > 0) layers = pad(layers, {0, 0, 0, 0, 0, 0, plan.before, plan.after});
  const std::int64_t stride = options.stride.depth;
  std::vector<X> taps;
  for (std::int64_t tap = 0; tap < weight.size(2); ++tap) {
    const std::int64_t first = tap * options.dilation.depth;
    taps.push_back(slice(layers, -4, first, first + (plan.layers - 1) * stride + 1, stride));
  }
  const X images = flatten(flatten(stack(taps, -3), -4, -3), 0, -4);
  return detail::as_volumes(conv2d(images, flatten(weight, 1, 2), bias, plan.plane),
                            detail::replaced(input.shape(), -3, plan.layers));
}

/// The same, without a bias.
template <FloatingOperand X, OperandLike<X> Weight>
auto conv3d(const X& input, const Weight& weight, const Conv3dOptions& options = {}) {
  return conv3d(input, weight, Tensor<ElementOf<X>>(), options);
}

/// The transpose of `conv3d`, which enlarges volumes by the stride. The weight is
/// [C, outputs / groups, depth, height, width].
template <FloatingOperand X, OperandLike<X> Weight, OperandLike<X> Bias>
auto conv_transpose3d(const X& input, const Weight& weight, const Bias& bias,
                      const ConvTranspose3dOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(conv_transpose3d, input, weight, bias, options);
  const Shape shape = detail::transposed_shape(
      "conv_transpose3d", input.shape(), weight.shape(), bias, options.groups,
      {options.stride.sizes(), options.padding.sizes(), options.output_padding.sizes(),
       options.dilation.sizes()});
  const auto images = conv_transpose2d(detail::as_images(input), flatten(weight, 1, 2),
                                       {.stride = options.stride.plane(),
                                        .padding = options.padding.plane(),
                                        .output_padding = options.output_padding.plane(),
                                        .groups = options.groups,
                                        .dilation = options.dilation.plane()});
  // Each input layer has made a layer for each tap. They are added up where they land.
  const auto made = reshape(detail::as_volumes(images, input.shape()),
                            detail::inserted(detail::replaced(shape, -3, input.size(-3)),
                                             shape.rank() - 3, weight.size(2)));
  const std::int64_t stride = options.stride.depth;
  const std::int64_t crop = options.padding.depth;
  const auto room =
      zeros<ElementOf<X>>(detail::replaced(shape, -3, shape[-3] + 2 * crop), input.device());
  const auto landed = [&](std::int64_t tap) {
    const std::int64_t first = tap * options.dilation.depth;
    return slice_scatter(room, select(made, -4, tap), -3, first,
                         first + (input.size(-3) - 1) * stride + 1, stride);
  };
  auto total = landed(0);
  for (std::int64_t tap = 1; tap < weight.size(2); ++tap) total = total + landed(tap);
  if (crop > 0) total = narrow(total, -3, crop, shape[-3]);
  using Result = decltype(total + bias);
  return bias.defined() ? total + reshape(bias, {-1, 1, 1, 1}) : Result(total);
}

/// The same, without a bias.
template <FloatingOperand X, OperandLike<X> Weight>
auto conv_transpose3d(const X& input, const Weight& weight,
                      const ConvTranspose3dOptions& options = {}) {
  return conv_transpose3d(input, weight, Tensor<ElementOf<X>>(), options);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/convolution3d.ipp"
#endif
