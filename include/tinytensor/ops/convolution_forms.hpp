// The convolutions that are forms of conv2d: the one-dimensional and the transposed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/convolution.hpp"

namespace tinytensor {

/// The options of `conv1d`.
struct Conv1dOptions {
  /// The other fields are given by name.
  ByName by_name{};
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
  ByName by_name{};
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
  static constexpr OpTraits traits{.product = true, .sums = Sums::always};
  static constexpr std::size_t required = 2;
  Conv2dOptions options;
  bool has_bias;

  [[nodiscard]] std::string torch() const;
  bool as_convolution(const Shape& input, const Shape& weight,
                      kernel::ConvolutionShape& shape) const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& weight, const Tensor<T>& bias) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

/// It is the gradient of the convolution that would take its result to its input.
struct ConvTranspose2d {
  static constexpr OpType type = OpType::conv_transpose2d;
  static constexpr OpTraits traits{.product = true, .sums = Sums::always};
  static constexpr std::size_t required = 2;
  Conv2dOptions options;
  Pair extra;
  bool has_bias;

  [[nodiscard]] std::string torch() const;
  bool as_convolution(const Shape& input, const Shape& weight,
                      kernel::ConvolutionShape& shape) const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& weight, const Tensor<T>& bias) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  [[nodiscard]] Shape result_shape(const Shape& input, const Shape& weight) const;
  /// An output padding of a stride or more gives that convolution further positions, which hold
  /// zeros. A `sign` of 1 appends them, and -1 drops them.
  template <Operand X>
  X resized(const X& x, Index sign) const;
  /// The result without its bias. Further positions are left out, and not multiplied as zeros,
  /// which an infinite weight would turn into NaN.
  template <class T>
  Tensor<T> without_bias(const Tensor<T>& x, const Tensor<T>& weight, const Shape& shape) const;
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
  return conv1d(input, weight, Tensor<ElementOf<X>>(), options);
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
  return conv_transpose2d(input, weight, Tensor<ElementOf<X>>(), options);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/convolution_forms.ipp"
#endif
