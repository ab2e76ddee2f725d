// Defines what pool1d.hpp declares.
#pragma once

#include "tinytensor/ops/pool1d.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE MaxPool2dOptions for_rows(const Shape& input, const MaxPool1dOptions& options) {
  const Slide window{options.kernel_size, options.stride.value_or(options.kernel_size),
                     options.padding, options.dilation};
  check_spatial("max_pool1d", input, 1);
  window.check_pool("max_pool1d", input, -1, options.ceil_mode);
  return {.kernel_size = {1, window.size},
          .stride = {1, window.stride},
          .padding = {0, window.padding},
          .dilation = {1, window.dilation},
          .ceil_mode = options.ceil_mode};
}

TINYTENSOR_DEFINE AvgPool2dOptions for_rows(const Shape& input, const AvgPool1dOptions& options) {
  const Slide window{options.kernel_size, options.stride.value_or(options.kernel_size),
                     options.padding, 1};
  check_spatial("avg_pool1d", input, 1);
  window.check_pool("avg_pool1d", input, -1, options.ceil_mode);
  return {.kernel_size = {1, window.size},
          .stride = {1, window.stride},
          .padding = {0, window.padding},
          .ceil_mode = options.ceil_mode,
          .count_include_pad = options.count_include_pad};
}

}  // namespace tinytensor::detail
