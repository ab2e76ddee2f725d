// Defines what convolution3d.hpp declares.
#pragma once

#include "tinytensor/ops/convolution3d.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE Conv3dPlan plan_conv3d(const Shape& input, const Shape& weight,
                                         const AnyOperand& bias, const Conv3dOptions& options) {
  const Index groups = options.groups;
  const bool same = options.padding.same;
  check_spatial("conv3d", input, 3);
  check(weight.rank() == 5 && weight.numel() > 0, "conv3d: weight ", weight,
        " must be [outputs, inputs / groups, depth, height, width], with no size of 0");
  check(groups > 0 && weight[0] % groups == 0, "conv3d: groups ", groups, " must divide the ",
        weight[0], " outputs of weight ", weight);
  check(input[-4] == weight[1] * groups, "conv3d: input ", input, " has ", input[-4],
        " channels, but weight ", weight, " expects ", weight[1] * groups);
  check_bias("conv3d", bias, weight[0]);
  check(!same || options.stride == 1, "conv3d: padding \"same\" needs a stride of 1, not ",
        options.stride);
  const auto along = [&](int d) {
    return Slide{weight[d], options.stride.sizes()[d], options.padding.sizes()[d],
                 options.dilation.sizes()[d]};
  };
  for (const int d : {-3, -2, -1}) {
    along(d).check_settings("conv3d");
    along(d).check_fit("conv3d", input, d, same ? along(d).span() : 0);
  }
  const Slide depth = along(-3);
  const Index zeros = same ? depth.span() - 1 : 2 * depth.padding;
  return {{.stride = options.stride.plane(),
           .padding = same ? Padding("same") : Padding(options.padding.plane()),
           .dilation = options.dilation.plane(),
           .groups = groups},
          zeros / 2,
          zeros - zeros / 2,
          (input[-3] + zeros - depth.span()) / depth.stride + 1};
}

}  // namespace tinytensor::detail
