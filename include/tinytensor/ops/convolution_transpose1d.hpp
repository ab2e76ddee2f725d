// The transposed convolution of sequences, each of which is an image of one row.
#pragma once

#include <cstdint>

#include "tinytensor/ops/convolution_forms.hpp"
#include "tinytensor/ops/support/spatial.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {

/// The options of `conv_transpose1d`.
struct ConvTranspose1dOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// How far apart neighbouring input elements land in the result.
  std::int64_t stride = 1;
  /// Elements taken off each end of the result.
  std::int64_t padding = 0;
  /// Adds elements at the end of the result.
  std::int64_t output_padding = 0;
  /// Cuts the input and output channels into this many groups, which do not mix.
  std::int64_t groups = 1;
  /// The distance between the elements that the kernel writes; 1 leaves no gaps.
  std::int64_t dilation = 1;
};

/// The transpose of `conv1d`, which lengthens sequences by the stride. The weight is
/// [C, outputs / groups, size].
template <FloatingOperand X, OperandLike<X> Weight, OperandLike<X> Bias>
auto conv_transpose1d(const X& input, const Weight& weight, const Bias& bias,
                      const ConvTranspose1dOptions& options = {}) {
  detail::transposed_shape(
      "conv_transpose1d", input.shape(), weight.shape(), bias, options.groups,
      {{options.stride}, {options.padding}, {options.output_padding}, {options.dilation}});
  const auto rows = conv_transpose2d(unsqueeze(input, -2), unsqueeze(weight, -2), bias,
                                     {.stride = {1, options.stride},
                                      .padding = {0, options.padding},
                                      .output_padding = {0, options.output_padding},
                                      .groups = options.groups,
                                      .dilation = {1, options.dilation}});
  return squeeze(rows, -2);
}

/// The same, without a bias.
template <FloatingOperand X, OperandLike<X> Weight>
auto conv_transpose1d(const X& input, const Weight& weight,
                      const ConvTranspose1dOptions& options = {}) {
  return conv_transpose1d(input, weight, Tensor<ElementOf<X>>(), options);
}

}  // namespace tinytensor
