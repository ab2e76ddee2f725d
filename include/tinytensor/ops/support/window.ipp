// Defines what window.hpp declares.
#pragma once

#include <algorithm>
#include <string_view>

#include "tinytensor/ops/support/window.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE Shape batched_shape(std::string_view op, const Shape& shape) {
  check(shape.rank() == 3 || shape.rank() == 4, op, ": input ", shape,
        " must be [batch, channels, height, width] or [channels, height, width]");
  return shape.rank() == 4 ? shape : inserted(shape, 0, 1);
}

TINYTENSOR_DEFINE void check_range(std::string_view op, std::string_view name, Pair value,
                                   Index least) {
  // The upper limit keeps products of these numbers from overflowing.
  constexpr Index most = Index{1} << 24U;
  check(std::min(value.height, value.width) >= least && std::max(value.height, value.width) <= most,
        op, ": ", name, ' ', value, " must be between ", least, " and ", most);
}

TINYTENSOR_DEFINE kernel::Window slide(std::string_view op, const Shape& input, Pair size,
                                       Pair stride, Pair padding, Pair dilation, bool ceil_mode) {
  check_range(op, "kernel size", size, 1);
  check_range(op, "stride", stride, 1);
  check_range(op, "padding", padding, 0);
  check_range(op, "dilation", dilation, 1);
  const Pair image(input[2], input[3]);
  const auto positions = [&](Index Pair::*side) {
    const Index room = image.*side + 2 * padding.*side - dilation.*side * (size.*side - 1) - 1 +
                       (ceil_mode ? stride.*side - 1 : 0);
    check(room >= 0, op, ": kernel size ", size, " at dilation ", dilation, " does not fit input ",
          input, " with padding ", padding);
    const Index count = room / stride.*side + 1;
    return ceil_mode && (count - 1) * stride.*side >= image.*side + padding.*side ? count - 1
                                                                                  : count;
  };
  return {input[0], image,   {positions(&Pair::height), positions(&Pair::width)}, size, stride,
          padding,  dilation};
}

TINYTENSOR_DEFINE kernel::Window slide_pool(std::string_view op, const Shape& input, Pair size,
                                            Pair stride, Pair padding, Pair dilation,
                                            bool ceil_mode) {
  check(input[1] > 0 && input[2] > 0 && input[3] > 0, op, ": only the batch of input ", input,
        " may be empty");
  const kernel::Window window = slide(op, input, size, stride, padding, dilation, ceil_mode);
  check(padding.height <= size.height / 2 && padding.width <= size.width / 2, op, ": padding ",
        padding, " must be at most half of kernel size ", size);
  return window;
}

}  // namespace tinytensor::detail
