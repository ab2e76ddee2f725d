// Two-dimensional convolution. Its two gradients are ops as well, and the three are each other's
// rules, so it can be differentiated any number of times.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/backend/convolution.hpp"
#include "tinytensor/ops/slice.hpp"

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
  ByName by_name{};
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

/// The options as PyTorch's keyword arguments.
std::string spell(const Conv2dOptions& options);

/// The sizes as the kernels take them. It throws as `check_convolution` does.
kernel::ConvolutionShape convolution_shape(std::string_view op, const Shape& input,
                                           const Shape& weight, const Conv2dOptions& options,
                                           std::string_view weight_role = "weight");

/// Throws unless the input, the weight and the options fit together.
void check_convolution(std::string_view op, const Shape& input, const Shape& weight,
                       const Conv2dOptions& options);

/// Turns "same" into sizes. An even kernel needs one more at the end than at the start; both ends
/// get that much, and the result is how many outputs at the start are then too many.
Pair settle_padding(std::string_view op, Conv2dOptions& options, Pair kernel);

/// Drops the outputs that `settle_padding` said were too many.
template <Operand X>
X without_surplus(X out, Pair surplus) {
  if (surplus.height > 0) out = slice(out, -2, surplus.height);
  return surplus.width > 0 ? slice(out, -1, surplus.width) : out;
}

/// The gradient for an input of shape `input`, from the weight and the result's gradient.
struct Conv2dInput {
  static constexpr OpType type = OpType::conv2d_input;
  static constexpr OpTraits traits{.product = true, .sums = Sums::always};
  Shape input;
  Conv2dOptions options;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& weight, const Tensor<T>& grad) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

/// The gradient for a weight of shape `weight`, from the input and the result's gradient.
struct Conv2dWeight {
  static constexpr OpType type = OpType::conv2d_weight;
  static constexpr OpTraits traits{.product = true, .sums = Sums::always};
  Shape weight;
  Conv2dOptions options;
  int rank;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& grad) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

/// The gradient for a weight of shape `weight`.
template <class T>
Variable<T> conv2d_weight(const Variable<T>& x, const Shape& weight, const Variable<T>& grad,
                          const Conv2dOptions& options) {
  return detail::apply(Conv2dWeight{weight, options, x.dim()}, x, grad);
}

struct Conv2d {
  static constexpr OpType type = OpType::conv2d;
  static constexpr OpTraits traits{.product = true, .sums = Sums::always};
  static constexpr std::size_t required = 2;
  Conv2dOptions options;
  bool has_bias;

  [[nodiscard]] std::string torch() const;
  /// Checks the shapes, with the weight's name in the message, and calls `settle_padding`.
  Pair prepare(const AnyOperand& input, const AnyOperand& weight);
  bool as_convolution(const Shape& input, const Shape& weight,
                      kernel::ConvolutionShape& shape) const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& weight, const Tensor<T>& bias) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

}  // namespace detail

/// Cross-correlates [N, C, H, W] or [C, H, W] images with an [outputs, C / groups, height, width]
/// weight. An undefined bias is no bias. The result lies channels-last in memory.
template <FloatingOperand X, OperandLike<X> Weight, OperandLike<X> Bias>
auto conv2d(const X& input, const Weight& weight, const Bias& bias,
            const Conv2dOptions& options = {}) {
  detail::Conv2d op{options, bias.defined()};
  const Pair surplus = op.prepare(input, weight);
  return detail::without_surplus(detail::apply(op, input, weight, bias), surplus);
}

/// The same, without a bias.
template <FloatingOperand X, OperandLike<X> Weight>
auto conv2d(const X& input, const Weight& weight, const Conv2dOptions& options = {}) {
  return conv2d(input, weight, Tensor<ElementOf<X>>(), options);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/convolution.ipp"
#endif
