// The convolutions that are forms of conv2d: the one-dimensional and the transposed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/ops/convolution.hpp"
#include "tinytensor/ops/pad.hpp"

namespace tinytensor {

/// The options of `conv1d`.
struct Conv1dOptions {
  /// The other fields are given by name.
  detail::ByName by_name{};
  /// How far the window moves from one result to the next.
  std::int64_t stride = 1;
  /// A number, "valid" or "same".
  Padding padding = 0;
  /// The distance between the elements that the kernel reads; 1 leaves no gaps.
  std::int64_t dilation = 1;
  /// Cuts the input and output channels into this many groups, which do not mix.
  std::int64_t groups = 1;
};

/// The options of `conv_transpose2d`.
struct ConvTranspose2dOptions {
  /// The other fields are given by name.
  detail::ByName by_name{};
  /// How far apart neighbouring input elements land in the result.
  Pair stride = 1;
  /// Rows and columns taken off each side of the result.
  Pair padding = 0;
  /// Adds rows at the bottom and columns at the right of the result.
  Pair output_padding = 0;
  /// Cuts the input and output channels into this many groups, which do not mix.
  std::int64_t groups = 1;
  /// The distance between the elements that the kernel writes; 1 leaves no gaps.
  Pair dilation = 1;
};

namespace detail {

/// A sequence is an image of one row.
struct Conv1d {
  static constexpr OpType type = OpType::conv1d;
  static constexpr std::size_t required = 2;
  Conv2dOptions options;
  bool has_bias;

  [[nodiscard]] std::string torch() const {
    return text("F.conv1d({0}, {1}", has_bias ? ", {2}" : "",
                spell({.stride = options.stride.width,
                       .padding = options.padding.width,
                       .dilation = options.dilation.width,
                       .groups = options.groups}),
                ')');
  }

  static Shape as_row(const Shape& shape) { return inserted(shape, shape.rank() - 1, 1); }

  static void check_shapes(const Shape& input, const Shape& weight, const Conv2dOptions& options) {
    check((input.rank() == 2 || input.rank() == 3) && weight.rank() == 3, "conv1d: input ", input,
          " must be [batch, channels, length] or [channels, length], and weight ", weight,
          " must be [outputs, inputs / groups, size]");
    convolution_shape("conv1d", as_row(input), as_row(weight), options);
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& weight, const Tensor<T>& bias) const {
    check_shapes(x.shape(), weight.shape(), options);
    check(!bias.defined() || bias.shape() == Shape{weight.size(0)}, "conv1d: bias ",
          raw(bias).shape, " must have one element for each output of weight ", raw(weight).shape);
    return squeeze(conv2d(unsqueeze(x, -2), unsqueeze(weight, -2), bias, options), -2);
  }

  template <class T>
  void backward(Backward<T>& op) const {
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
};

/// It is the gradient of the convolution that would take its result to its input.
struct ConvTranspose2d {
  static constexpr OpType type = OpType::conv_transpose2d;
  static constexpr std::size_t required = 2;
  Conv2dOptions options;
  Pair extra;
  bool has_bias;

  [[nodiscard]] std::string torch() const {
    return text("F.conv_transpose2d({0}, {1}", has_bias ? ", {2}" : "", spell(options),
                keyword("output_padding", extra, 0), ')');
  }

  [[nodiscard]] Shape result_shape(const Shape& input, const Shape& weight) const {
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
      check(
          extra.*side >= 0 && extra.*side < std::max(options.stride.*side, options.dilation.*side),
          op, ": output_padding ", extra, " must be below the stride or the dilation");
      shape[d] = (input[d] - 1) * options.stride.*side - 2 * options.padding.*side +
                 options.dilation.*side * (weight[d] - 1) + extra.*side + 1;
      check(shape[d] > 0, op, ": padding ", options.padding, " leaves nothing of input ", input);
    }
    return shape;
  }

  /// An output padding of a stride or more gives that convolution further positions, which hold
  /// zeros. A `sign` of 1 appends them, and -1 drops them.
  template <Operand X>
  X resized(const X& x, Index sign) const {
    const Pair more(extra.height / options.stride.height, extra.width / options.stride.width);
    return more == Pair(0) ? x : pad(x, {0, sign * more.width, 0, sign * more.height});
  }

  /// The result without its bias. Further positions are left out, and not multiplied as zeros,
  /// which an infinite weight would turn into NaN.
  template <class T>
  Tensor<T> spread(const Tensor<T>& x, const Tensor<T>& weight, const Shape& shape) const {
    if (extra.height < options.stride.height && extra.width < options.stride.width) {
      return Conv2dInput{shape, options}.forward(weight, x);
    }
    ConvTranspose2d uncropped{options, 0, false};
    uncropped.options.padding = 0;
    const Tensor<T> all = uncropped.forward(x, weight, Tensor<T>());
    const Pair crop(-options.padding.height, -options.padding.width);
    return pad(pad(all, {0, extra.width, 0, extra.height}),
               {crop.width, crop.width, crop.height, crop.height});
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& weight, const Tensor<T>& bias) const {
    const Shape shape = result_shape(x.shape(), weight.shape());
    check(!bias.defined() || bias.shape() == Shape{shape[-3]}, "conv_transpose2d: bias ",
          raw(bias).shape, " must have one element for each of the ", shape[-3], " outputs");
    const Tensor<T> out = spread(x, weight, shape);
    return bias.defined() ? out + reshaped(bias, {shape[-3], 1, 1}) : out;
  }

  template <class T>
  void backward(Backward<T>& op) const {
    if (op.needs(0)) op.give(0, resized(conv2d(op.grad, op.input(1), options), -1));
    if (op.needs(1))
      op.give(1, conv2d_weight(op.grad, op.shape(1), resized(op.input(0), 1), options));
    if (op.needs(2)) op.give(2, reshape(sum_to(op.grad, {op.shape(2)[0], 1, 1}), op.shape(2)));
  }
};

}  // namespace detail

/// Cross-correlates [N, C, L] or [C, L] sequences with an [outputs, C / groups, size] weight.
template <FloatingOperand X, OperandLike<X> Weight, OperandLike<X> Bias>
auto conv1d(const X& input, const Weight& weight, const Bias& bias,
            const Conv1dOptions& options = {}) {
  const Padding& padding = options.padding;
  detail::check(input.defined() && weight.defined(), "conv1d: an input is undefined");
  detail::check(padding.height == padding.width, "conv1d: padding ", padding, " is not one number");
  Conv2dOptions planar{.stride = {1, options.stride},
                       .padding = padding,
                       .dilation = {1, options.dilation},
                       .groups = options.groups};
  planar.padding.height = 0;
  const Pair surplus =
      detail::settle_padding("conv1d", planar, {1, weight.dim() > 0 ? weight.size(-1) : 1});
  const auto out = detail::apply(detail::Conv1d{planar, bias.defined()}, input, weight, bias);
  return detail::without_surplus(out, surplus);
}

/// The same, without a bias.
template <FloatingOperand X, OperandLike<X> Weight>
auto conv1d(const X& input, const Weight& weight, const Conv1dOptions& options = {}) {
  return conv1d(input, weight, Tensor<detail::ElementOf<X>>(), options);
}

/// The transpose of `conv2d`, which enlarges images by the stride. The weight is
/// [C, outputs / groups, height, width].
template <FloatingOperand X, OperandLike<X> Weight, OperandLike<X> Bias>
auto conv_transpose2d(const X& input, const Weight& weight, const Bias& bias,
                      const ConvTranspose2dOptions& options = {}) {
  const Conv2dOptions reverse{.stride = options.stride,
                              .padding = options.padding,
                              .dilation = options.dilation,
                              .groups = options.groups};
  return detail::apply(detail::ConvTranspose2d{reverse, options.output_padding, bias.defined()},
                       input, weight, bias);
}

/// The same, without a bias.
template <FloatingOperand X, OperandLike<X> Weight>
auto conv_transpose2d(const X& input, const Weight& weight,
                      const ConvTranspose2dOptions& options = {}) {
  return conv_transpose2d(input, weight, Tensor<detail::ElementOf<X>>(), options);
}

}  // namespace tinytensor
