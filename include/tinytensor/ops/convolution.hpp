// Two-dimensional convolution. Its two gradients are ops as well, and the three are each other's
// rules, so it can be differentiated any number of times.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/backend/cpu/convolution.hpp"
#include "tinytensor/ops/matmul.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/window.hpp"

namespace tinytensor {

/// A convolution's padding: a `Pair`, "valid" for none, or "same" to keep the input's size.
struct Padding : Pair {
  using Pair::Pair;
  /// Rows and columns of zeros on each side.
  Padding(Pair sizes = {}) : Pair(sizes) {}
  /// "valid" or "same"; any other name throws.
  Padding(const std::convertible_to<std::string_view> auto& name)
      : same(std::string_view(name) == "same") {
    detail::check(same || std::string_view(name) == "valid", "padding is \"", name,
                  R"(", but must be a size, "valid" or "same")");
  }

  /// "same", or else the sizes.
  friend std::string to_string(const Padding& padding) {
    return padding.same ? "same" : to_string(Pair(padding));
  }

  /// Whether the sizes are left for the convolution to work out. That needs a stride of 1.
  bool same = false;
};

/// The options of `conv2d`.
struct Conv2dOptions {
  /// The other fields are given by name.
  detail::ByName by_name{};
  /// How far the window moves from one result to the next.
  Pair stride = 1;
  /// Sizes, "valid" or "same".
  Padding padding = 0;
  /// The distance between the elements that the kernel reads; 1 leaves no gaps.
  Pair dilation = 1;
  /// Cuts the input and output channels into this many groups, which do not mix.
  std::int64_t groups = 1;
};

namespace detail {

inline std::string spell(const Conv2dOptions& options) {
  return keyword("stride", options.stride, 1) + keyword("padding", options.padding, 0) +
         keyword("dilation", options.dilation, 1) + keyword("groups", options.groups, 1);
}

/// Turns "same" into sizes. An even kernel needs one more at the end than at the start; both ends
/// get that much, and the result is how many outputs at the start are then too many.
inline Pair settle_padding(std::string_view op, Conv2dOptions& options, Pair kernel) {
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

template <Operand X>
X without_surplus(X out, Pair surplus) {
  if (surplus.height > 0) out = slice(out, -2, surplus.height);
  return surplus.width > 0 ? slice(out, -1, surplus.width) : out;
}

inline kernel::ConvolutionShape convolution_shape(std::string_view op, const Shape& input,
                                                  const Shape& weight, const Conv2dOptions& options,
                                                  std::string_view weight_role = "weight") {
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

template <class T>
Variable<T> conv2d_weight(const Variable<T>& x, const Shape& weight, const Variable<T>& grad,
                          const Conv2dOptions& options);

/// PyTorch's gradient functions want a batch dimension.
inline std::string batched_operand(std::size_t operand, int rank) {
  return placeholder(operand) + (rank == 4 ? "" : "[None]");
}

/// The gradient for an input of shape `input`, from the weight and the result's gradient.
struct Conv2dInput {
  static constexpr OpType type = OpType::conv2d_input;
  Shape input;
  Conv2dOptions options;

  [[nodiscard]] std::string torch() const {
    return text("torch.nn.grad.conv2d_input(", batched_shape({}, input), ", {0}, ",
                batched_operand(1, input.rank()), spell(options), input.rank() == 4 ? ")" : ")[0]");
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& weight, const Tensor<T>& grad) const {
    constexpr std::string_view name = to_string(type);
    const auto shape = convolution_shape(name, input, weight.shape(), options);
    const Tensor<T> out =
        empty_images<T>(shape.batch, shape.in_channels, shape.input, grad.device());
    launch(grad.device(), kernel::ConvolutionInputGradient<T>{
                              shape, out.mutable_data(), output_gradient(name, shape, grad).data(),
                              images_of(weight)});
    return with_rank(input.rank(), out);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    if (op.needs(0)) op.give(0, conv2d_weight(op.grad, op.shape(0), op.input(1), options));
    if (op.needs(1)) op.give(1, conv2d(op.grad, op.input(0), options));
  }
};

/// The gradient for a weight of shape `weight`, from the input and the result's gradient.
struct Conv2dWeight {
  static constexpr OpType type = OpType::conv2d_weight;
  Shape weight;
  Conv2dOptions options;
  int rank;

  [[nodiscard]] std::string torch() const {
    return text("torch.nn.grad.conv2d_weight(", batched_operand(0, rank), ", ", weight, ", ",
                batched_operand(1, rank), spell(options), ')');
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& grad) const {
    constexpr std::string_view name = to_string(type);
    const auto shape = convolution_shape(name, x.shape(), weight, options);
    Tensor<T> out = empty_strided<T>(weight, strides_in_order(weight, {2, 3, 1, 0}), x.device());
    launch(x.device(), kernel::ConvolutionWeightGradient<T>{
                           shape, out.mutable_data(), output_gradient(name, shape, grad).data(),
                           images_of(batched(name, x))});
    return out;
  }

  template <class T>
  void backward(Backward<T>& op) const {
    if (op.needs(0)) {
      op.give(0, detail::apply(Conv2dInput{op.shape(0), options}, op.grad, op.input(1)));
    }
    if (op.needs(1)) op.give(1, conv2d(op.input(0), op.grad, options));
  }
};

template <class T>
Variable<T> conv2d_weight(const Variable<T>& x, const Shape& weight, const Variable<T>& grad,
                          const Conv2dOptions& options) {
  return detail::apply(Conv2dWeight{weight, options, x.dim()}, x, grad);
}

struct Conv2d {
  static constexpr OpType type = OpType::conv2d;
  static constexpr std::size_t required = 2;
  Conv2dOptions options;
  bool has_bias;

  [[nodiscard]] std::string torch() const {
    return text("F.conv2d({0}, {1}", has_bias ? ", {2}" : "", spell(options), ')');
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& weight, const Tensor<T>& bias) const {
    const auto shape = convolution_shape("conv2d", x.shape(), weight.shape(), options);
    check(!bias.defined() || bias.shape() == Shape{shape.out_channels}, "conv2d: bias ",
          raw(bias).shape, " must have one element for each output of weight ", raw(weight).shape);
    const Tensor<T> out =
        empty_images<T>(shape.batch, shape.out_channels, shape.output, x.device());
    launch(x.device(),
           kernel::Convolution<T>{shape, out.mutable_data(), images_of(batched("conv2d", x)),
                                  images_of(weight), row_major(bias).data()});
    return with_rank(x.dim(), out);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    if (op.needs(0)) {
      op.give(0, detail::apply(Conv2dInput{op.shape(0), options}, op.input(1), op.grad));
    }
    if (op.needs(1)) op.give(1, conv2d_weight(op.input(0), op.shape(1), op.grad, options));
    if (op.needs(2)) op.give(2, reshape(sum_to(op.grad, {op.shape(2)[0], 1, 1}), op.shape(2)));
  }
};

}  // namespace detail

/// Cross-correlates [N, C, H, W] or [C, H, W] images with an [outputs, C / groups, height, width]
/// weight. An undefined bias is no bias. The result lies channels-last in memory.
template <FloatingOperand X, OperandLike<X> Weight, OperandLike<X> Bias>
auto conv2d(const X& input, const Weight& weight, const Bias& bias,
            const Conv2dOptions& options = {}) {
  detail::Conv2d op{options, bias.defined()};
  Pair surplus;
  if (input.defined() && weight.defined()) {
    if (weight.dim() == 4) {
      surplus = detail::settle_padding("conv2d", op.options, {weight.size(2), weight.size(3)});
    }
    detail::convolution_shape("conv2d", input.shape(), weight.shape(), op.options,
                              detail::role("weight", weight));
  }
  return detail::without_surplus(detail::apply(op, input, weight, bias), surplus);
}

/// The same, without a bias.
template <FloatingOperand X, OperandLike<X> Weight>
auto conv2d(const X& input, const Weight& weight, const Conv2dOptions& options = {}) {
  return conv2d(input, weight, Tensor<detail::ElementOf<X>>(), options);
}

}  // namespace tinytensor
