// Defines what pool3d.hpp declares.
#pragma once

#include <string_view>

#include "tinytensor/ops/pool3d.hpp"

namespace tinytensor::detail {

/// Checks the windows, and sets the options that both kinds of pool have.
template <class Options2d, class Options3d>
PoolPasses<Options2d> pool_passes(std::string_view op, const Shape& input, const Options3d& options,
                                  Triple dilation) {
  const Triple size = options.kernel_size;
  const Triple stride = options.stride == 0 ? size : options.stride;
  check_spatial(op, input, 3);
  for (const int d : {-3, -2, -1}) {
    const Slide window{size.sizes()[d], stride.sizes()[d], options.padding.sizes()[d],
                       dilation.sizes()[d]};
    window.check_pool(op, input, d, options.ceil_mode);
  }
  return {{.kernel_size = size.plane(),
           .stride = stride.plane(),
           .padding = options.padding.plane(),
           .ceil_mode = options.ceil_mode},
          {.kernel_size = {size.depth, 1},
           .stride = {stride.depth, 1},
           .padding = {options.padding.depth, 0},
           .ceil_mode = options.ceil_mode}};
}

TINYTENSOR_DEFINE PoolPasses<MaxPool2dOptions> in_passes(const Shape& input,
                                                         const MaxPool3dOptions& options) {
  auto passes = pool_passes<MaxPool2dOptions>("max_pool3d", input, options, options.dilation);
  passes.plane.dilation = options.dilation.plane();
  passes.depth.dilation = {options.dilation.depth, 1};
  return passes;
}

TINYTENSOR_DEFINE PoolPasses<AvgPool2dOptions> in_passes(const Shape& input,
                                                         const AvgPool3dOptions& options) {
  check(options.divisor_override != 0, "avg_pool3d: divisor_override must not be zero");
  auto passes = pool_passes<AvgPool2dOptions>("avg_pool3d", input, options, 1);
  passes.plane.count_include_pad = passes.depth.count_include_pad = options.count_include_pad;
  passes.depth.divisor_override = options.divisor_override;
  if (options.divisor_override) passes.plane.divisor_override = 1;
  return passes;
}

}  // namespace tinytensor::detail
