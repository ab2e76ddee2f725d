// Defines what convolution_forms.hpp declares.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/convolution_forms.hpp"
#include "tinytensor/ops/pad.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/support/broadcast.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/support/window.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor::detail {

inline Shape as_row(const Shape& shape) { return inserted(shape, shape.rank() - 1, 1); }

TINYTENSOR_DEFINE void check_conv1d_shapes(const Shape& input, const Shape& weight,
                                           const Conv2dOptions& options) {
  check((input.rank() == 2 || input.rank() == 3) && weight.rank() == 3, "conv1d: input ", input,
        " must be [batch, channels, length] or [channels, length], and weight ", weight,
        " must be [outputs, inputs / groups, size]");
  check_convolution("conv1d", as_row(input), as_row(weight), options);
}

TINYTENSOR_DEFINE_COLD std::string Conv1d::torch() const {
  return text("F.conv1d({0}, {1}", has_bias ? ", {2}" : "",
              spell({.stride = options.stride.width,
                     .padding = options.padding.width,
                     .dilation = options.dilation.width,
                     .groups = options.groups}),
              ')');
}

template <Floating T>
Tensor<T> Conv1d::forward(const Tensor<T>& x, const Tensor<T>& weight,
                          const Tensor<T>& bias) const {
  check_conv1d_shapes(x.shape(), weight.shape(), options);
  check(!bias.defined() || bias.shape() == Shape{weight.size(0)}, "conv1d: bias ", raw(bias).shape,
        " must have one element for each output of weight ", raw(weight).shape);
  return squeeze(conv2d(unsqueeze(x, -2), unsqueeze(weight, -2), bias, options), -2);
}

TINYTENSOR_DEFINE bool Conv1d::as_convolution(const Shape& input, const Shape& weight,
                                              kernel::ConvolutionShape& shape) const {
  check_conv1d_shapes(input, weight, options);
  shape = convolution_shape("conv1d", as_row(input), as_row(weight), options);
  return true;
}

TINYTENSOR_DEFINE void Conv1d::reads(Reads& op) {
  if (op.needs(0)) op.input(1);
  if (op.needs(1)) op.input(0);
}

template <Floating T>
void Conv1d::backward(Backward<T>& op) const {
  const Variable<T> grad = unsqueeze(op.grad, -2);
  if (op.needs(0)) {
    const Conv2dInput rule{as_row(op.shape(0)), options};
    op.give(0, squeeze(detail::apply(rule, unsqueeze(op.input(1), -2), grad), -2));
  }
  if (op.needs(1)) {
    const Variable<T> x = unsqueeze(op.input(0), -2);
    op.give(1, squeeze(conv2d_weight(x, as_row(op.shape(1)), grad, options), -2));
  }
  if (op.needs(2)) op.give(2, reshape(sum_to(op.grad, {op.shape(2)[0], 1}), op.shape(2)));
}

TINYTENSOR_DEFINE_COLD std::string ConvTranspose2d::torch() const {
  return text("F.conv_transpose2d({0}, {1}", has_bias ? ", {2}" : "", spell(options),
              keyword("output_padding", extra, 0), ')');
}

TINYTENSOR_DEFINE Shape ConvTranspose2d::result_shape(const Shape& input,
                                                      const Shape& weight) const {
  constexpr std::string_view op = to_string(type);
  const Shape images = batched_shape(op, input);
  check(weight.rank() == 4 && weight[0] == images[1], op, ": weight ", weight,
        " must be [inputs, outputs / groups, height, width] for input ", input);
  check(options.groups > 0 && weight[0] % options.groups == 0, op, ": groups ", options.groups,
        " must divide the ", weight[0], " inputs of weight ", weight);
  check_range(op, "stride", options.stride, 1);
  check_range(op, "padding", options.padding, 0);
  check_range(op, "dilation", options.dilation, 1);
  check_range(op, "kernel size", {weight[2], weight[3]}, 1);
  check_range(op, "image size", {input[-2], input[-1]}, 1);
  Shape shape = replaced(input, -3, weight[1] * options.groups);
  for (const int d : {-2, -1}) {
    const auto side = d == -2 ? &Pair::height : &Pair::width;
    check(extra.*side >= 0 && extra.*side < std::max(options.stride.*side, options.dilation.*side),
          op, ": output_padding ", extra, " must be below the stride or the dilation");
    shape[d] = (input[d] - 1) * options.stride.*side - 2 * options.padding.*side +
               options.dilation.*side * (weight[d] - 1) + extra.*side + 1;
    check(shape[d] > 0, op, ": padding ", options.padding, " leaves nothing of input ", input);
  }
  return shape;
}

template <Operand X>
X ConvTranspose2d::resized(const X& x, Index sign) const {
  const Pair more(extra.height / options.stride.height, extra.width / options.stride.width);
  return more == Pair(0) ? x : pad(x, {0, sign * more.width, 0, sign * more.height});
}

template <class T>
Tensor<T> ConvTranspose2d::without_bias(const Tensor<T>& x, const Tensor<T>& weight,
                                        const Shape& shape) const {
  if (extra.height < options.stride.height && extra.width < options.stride.width) {
    return detail::apply(Conv2dInput{shape, options}, weight, x);
  }
  ConvTranspose2d uncropped{options, 0, false};
  uncropped.options.padding = 0;
  const Tensor<T> all = uncropped.forward(x, weight, Tensor<T>());
  const Pair crop(-options.padding.height, -options.padding.width);
  return pad(pad(all, {0, extra.width, 0, extra.height}),
             {crop.width, crop.width, crop.height, crop.height});
}

template <Floating T>
Tensor<T> ConvTranspose2d::forward(const Tensor<T>& x, const Tensor<T>& weight,
                                   const Tensor<T>& bias) const {
  const Shape shape = result_shape(x.shape(), weight.shape());
  check(!bias.defined() || bias.shape() == Shape{shape[-3]}, "conv_transpose2d: bias ",
        raw(bias).shape, " must have one element for each of the ", shape[-3], " outputs");
  const Tensor<T> out = without_bias(x, weight, shape);
  return bias.defined() ? out + reshaped(bias, {shape[-3], 1, 1}) : out;
}

TINYTENSOR_DEFINE bool ConvTranspose2d::as_convolution(const Shape& input, const Shape& weight,
                                                       kernel::ConvolutionShape& shape) const {
  if (extra.height >= options.stride.height || extra.width >= options.stride.width) return false;
  shape = convolution_shape(to_string(type), result_shape(input, weight), weight, options);
  return true;
}

TINYTENSOR_DEFINE void ConvTranspose2d::reads(Reads& op) {
  if (op.needs(0)) op.input(1);
  if (op.needs(1)) op.input(0);
}

template <Floating T>
void ConvTranspose2d::backward(Backward<T>& op) const {
  if (op.needs(0)) op.give(0, resized(conv2d(op.grad, op.input(1), options), -1));
  if (op.needs(1)) {
    op.give(1, conv2d_weight(op.grad, op.shape(1), resized(op.input(0), 1), options));
  }
  if (op.needs(2)) op.give(2, reshape(sum_to(op.grad, {op.shape(2)[0], 1, 1}), op.shape(2)));
}

TINYTENSOR_COMPILE_OP(Conv1d);
TINYTENSOR_COMPILE_OP(ConvTranspose2d);

}  // namespace tinytensor::detail
