// Defines what spatial.hpp declares.
#pragma once

#include <algorithm>
#include <string_view>

#include "tinytensor/ops/support/spatial.hpp"
#include "tinytensor/ops/support/window.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void check_spatial(std::string_view op, const Shape& input, int dimensions) {
  const std::string_view names = dimensions == 1   ? "length"
                                 : dimensions == 2 ? "height, width"
                                                   : "depth, height, width";
  check(input.rank() == dimensions + 1 || input.rank() == dimensions + 2, op, ": input ", input,
        " must be [batch, channels, ", names, "] or [channels, ", names, ']');
}

TINYTENSOR_DEFINE void Slide::check_settings(std::string_view op) const {
  check_range(op, "kernel size", size, 1);
  check_range(op, "stride", stride, 1);
  check_range(op, "padding", padding, 0);
  check_range(op, "dilation", dilation, 1);
}

TINYTENSOR_DEFINE void Slide::check_fit(std::string_view op, const Shape& input, int dim,
                                        Index slack) const {
  check_settings(op);
  check(input[dim] > 0 && input[dim] + 2 * padding + slack >= span(), op, ": kernel size ", size,
        " at dilation ", dilation, " does not fit dimension ", dim, " of input ", input,
        " with padding ", padding);
}

TINYTENSOR_DEFINE void Slide::check_pool(std::string_view op, const Shape& input, int dim,
                                         bool ceil_mode) const {
  check_settings(op);
  check(input[dim - 1] > 0, op, ": only the batch of input ", input, " may be empty");
  check(padding <= size / 2, op, ": padding ", padding, " must be at most half of kernel size ",
        size);
  check_fit(op, input, dim, ceil_mode ? stride - 1 : 0);
}

TINYTENSOR_DEFINE void check_bias(std::string_view op, const AnyOperand& bias, Index outputs) {
  if (!bias.defined()) return;
  check(bias.shape() == Shape{outputs}, op, ": bias ", bias.shape(),
        " must have one element for each of the ", outputs, " outputs");
}

TINYTENSOR_DEFINE Shape transposed_shape(std::string_view op, const Shape& input,
                                         const Shape& weight, const AnyOperand& bias, Index groups,
                                         const Spreading& options) {
  const int dimensions = options.stride.rank();
  check_spatial(op, input, dimensions);
  check(
      weight.rank() == dimensions + 2 && weight.numel() > 0 && weight[0] == input[-dimensions - 1],
      op, ": weight ", weight, " must be [inputs, outputs / groups] and then the kernel's size, ",
      "for input ", input);
  check(groups > 0 && weight[0] % groups == 0, op, ": groups ", groups, " must divide the ",
        weight[0], " inputs of weight ", weight);
  check_bias(op, bias, weight[1] * groups);
  Shape shape = replaced(input, -dimensions - 1, weight[1] * groups);
  for (int d = -dimensions; d < 0; ++d) {
    const Slide window{weight[d], options.stride[d], options.padding[d], options.dilation[d]};
    const Index extra = options.output_padding[d];
    window.check_settings(op);
    check_range(op, "input size", input[d], 1);
    check(extra >= 0 && extra < std::max(window.stride, window.dilation), op, ": output_padding ",
          extra, " must be below the stride or the dilation");
    shape[d] = (input[d] - 1) * window.stride + window.span() + extra - 2 * window.padding;
    check(shape[d] > 0, op, ": padding ", window.padding, " leaves nothing of input ", input);
  }
  return shape;
}

TINYTENSOR_DEFINE void check_adaptive(std::string_view op, const Shape& input, const Shape& sizes,
                                      Index least) {
  check_spatial(op, input, sizes.rank());
  for (int dim = -sizes.rank(); dim < 0; ++dim) {
    check_range(op, "output size", sizes[dim], least);
    check(input[dim] > 0, op, ": dimension ", dim, " of input ", input, " is empty");
  }
}

}  // namespace tinytensor::detail
