// Defines what convolution.hpp declares.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/convolution.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/support/broadcast.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/support/window.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string spell(const Conv2dOptions& options) {
  return keyword("stride", options.stride, 1) + keyword("padding", options.padding, 0) +
         keyword("dilation", options.dilation, 1) + keyword("groups", options.groups, 1);
}

TINYTENSOR_DEFINE kernel::ConvolutionShape convolution_shape(std::string_view op,
                                                             const Shape& input,
                                                             const Shape& weight,
                                                             const Conv2dOptions& options,
                                                             std::string_view weight_role) {
  const Shape images = batched_shape(op, input);
  const Index groups = options.groups;
  check(weight.rank() == 4 && weight.numel() > 0, op, ": ", weight_role, ' ', weight,
        " must be [outputs, inputs / groups, height, width], with no size of 0");
  check(groups > 0 && weight[0] % groups == 0, op, ": groups ", groups, " must divide the ",
        weight[0], " outputs of ", weight_role, ' ', weight);
  check(images[1] == weight[1] * groups, op, ": input ", input, " has ", images[1],
        " channels, but ", weight_role, ' ', weight, " expects ", weight[1] * groups);
  return {
      slide(op, images, {weight[2], weight[3]}, options.stride, options.padding, options.dilation),
      images[1], weight[0], groups};
}

TINYTENSOR_DEFINE void check_convolution(std::string_view op, const Shape& input,
                                         const Shape& weight, const Conv2dOptions& options) {
  convolution_shape(op, input, weight, options);
}

TINYTENSOR_DEFINE Pair settle_padding(std::string_view op, Conv2dOptions& options, Pair kernel) {
  if (!options.padding.same) return 0;
  check(options.stride == Pair(1), op, ": padding \"same\" needs a stride of 1, not ",
        options.stride);
  check_range(op, "kernel size", kernel, 1);
  check_range(op, "dilation", options.dilation, 1);
  const Pair total(options.dilation.height * (kernel.height - 1),
                   options.dilation.width * (kernel.width - 1));
  options.padding = {ceil_div(total.height, 2), ceil_div(total.width, 2)};
  return {total.height % 2, total.width % 2};
}

template <class T>
kernel::Images<T> images_of(const Tensor<T>& tensor) {
  return {tensor.data(), tensor.strides()};
}

/// The gradient of a convolution's result, as the kernels want it.
template <class T>
Tensor<T> output_gradient(std::string_view op, const kernel::ConvolutionShape& shape,
                          const Tensor<T>& grad) {
  const Shape expected{shape.batch, shape.out_channels, shape.output.height, shape.output.width};
  const Tensor<T> images = batched(op, grad);
  check(images.shape() == expected, op, ": expected shape ", expected, ", not ", raw(grad).shape);
  return channels_last(images);
}

/// PyTorch's gradient functions want a batch dimension.
TINYTENSOR_DEFINE_COLD std::string batched_operand(std::size_t operand, int rank) {
  return placeholder(operand) + (rank == 4 ? "" : "[None]");
}

TINYTENSOR_DEFINE_COLD std::string Conv2dInput::torch() const {
  return text("torch.nn.grad.conv2d_input(", batched_shape({}, input), ", {0}, ",
              batched_operand(1, input.rank()), spell(options), input.rank() == 4 ? ")" : ")[0]");
}

template <Floating T>
Tensor<T> Conv2dInput::forward(const Tensor<T>& weight, const Tensor<T>& grad) const {
  constexpr std::string_view name = to_string(type);
  const auto shape = convolution_shape(name, input, weight.shape(), options);
  const Tensor<T> out = empty_images<T>(shape.batch, shape.in_channels, shape.input, grad.device());
  launch(grad.device(), kernel::ConvolutionInputGradient<T>{
                            shape, out.mutable_data(), output_gradient(name, shape, grad).data(),
                            images_of(weight)});
  return with_rank(input.rank(), out);
}

TINYTENSOR_DEFINE void Conv2dInput::reads(Reads& op) {
  if (op.needs(0)) op.input(1);
  if (op.needs(1)) op.input(0);
}

template <Floating T>
void Conv2dInput::backward(Backward<T>& op) const {
  if (op.needs(0)) op.give(0, conv2d_weight(op.grad, op.shape(0), op.input(1), options));
  if (op.needs(1)) op.give(1, conv2d(op.grad, op.input(0), options));
}

TINYTENSOR_DEFINE_COLD std::string Conv2dWeight::torch() const {
  return text("torch.nn.grad.conv2d_weight(", batched_operand(0, rank), ", ", weight, ", ",
              batched_operand(1, rank), spell(options), ')');
}

template <Floating T>
Tensor<T> Conv2dWeight::forward(const Tensor<T>& x, const Tensor<T>& grad) const {
  constexpr std::string_view name = to_string(type);
  const auto shape = convolution_shape(name, x.shape(), weight, options);
  Tensor<T> out = empty_strided<T>(weight, strides_in_order(weight, {2, 3, 1, 0}), x.device());
  launch(x.device(), kernel::ConvolutionWeightGradient<T>{shape, out.mutable_data(),
                                                          output_gradient(name, shape, grad).data(),
                                                          images_of(batched(name, x))});
  return out;
}

TINYTENSOR_DEFINE void Conv2dWeight::reads(Reads& op) {
  if (op.needs(0)) op.input(1);
  if (op.needs(1)) op.input(0);
}

template <Floating T>
void Conv2dWeight::backward(Backward<T>& op) const {
  if (op.needs(0)) {
    op.give(0, detail::apply(Conv2dInput{op.shape(0), options}, op.grad, op.input(1)));
  }
  if (op.needs(1)) op.give(1, conv2d(op.input(0), op.grad, options));
}

TINYTENSOR_DEFINE_COLD std::string Conv2d::torch() const {
  return text("F.conv2d({0}, {1}", has_bias ? ", {2}" : "", spell(options), ')');
}

TINYTENSOR_DEFINE Pair Conv2d::prepare(const AnyOperand& input, const AnyOperand& weight) {
  if (!input.defined() || !weight.defined()) return 0;
  const Shape& filters = weight.shape();
  const Pair surplus =
      filters.rank() == 4 ? settle_padding("conv2d", options, {filters[2], filters[3]}) : Pair(0);
  convolution_shape("conv2d", input.shape(), filters, options, weight.label("weight"));
  return surplus;
}

template <Floating T>
Tensor<T> Conv2d::forward(const Tensor<T>& x, const Tensor<T>& weight,
                          const Tensor<T>& bias) const {
  const auto shape = convolution_shape("conv2d", x.shape(), weight.shape(), options);
  check(!bias.defined() || bias.shape() == Shape{shape.out_channels}, "conv2d: bias ",
        raw(bias).shape, " must have one element for each output of weight ", raw(weight).shape);
  const Tensor<T> out = empty_images<T>(shape.batch, shape.out_channels, shape.output, x.device());
  launch(x.device(),
         kernel::Convolution<T>{shape, out.mutable_data(), images_of(batched("conv2d", x)),
                                images_of(weight), row_major(bias).data()});
  return with_rank(x.dim(), out);
}

TINYTENSOR_DEFINE bool Conv2d::as_convolution(const Shape& input, const Shape& weight,
                                              kernel::ConvolutionShape& shape) const {
  shape = convolution_shape("conv2d", input, weight, options);
  return true;
}

TINYTENSOR_DEFINE void Conv2d::reads(Reads& op) {
  if (op.needs(0)) op.input(1);
  if (op.needs(1)) op.input(0);
}

template <Floating T>
void Conv2d::backward(Backward<T>& op) const {
  if (op.needs(0)) {
    op.give(0, detail::apply(Conv2dInput{op.shape(0), options}, op.input(1), op.grad));
  }
  if (op.needs(1)) op.give(1, conv2d_weight(op.input(0), op.shape(1), op.grad, options));
  if (op.needs(2)) op.give(2, reshape(sum_to(op.grad, {op.shape(2)[0], 1, 1}), op.shape(2)));
}

TINYTENSOR_COMPILE_OP(Conv2dInput);
TINYTENSOR_COMPILE_OP(Conv2dWeight);
TINYTENSOR_COMPILE_OP(Conv2d);

}  // namespace tinytensor::detail
