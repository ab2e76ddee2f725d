// What lets the ops on sequences and volumes run on the kernels for images.
#pragma once

#include <string_view>

#include "tinytensor/ops/view.hpp"

namespace tinytensor::detail {

/// Throws unless `input` is [batch, channels] or [channels], and then that many `dimensions`.
void check_spatial(std::string_view op, const Shape& input, int dimensions);

/// A window's settings along one dimension.
struct Slide {
  Index size;
  Index stride;
  Index padding;
  Index dilation;

  /// From its first element to its last.
  [[nodiscard]] Index span() const { return dilation * (size - 1) + 1; }
  /// Throws if a setting is out of range.
  void check_settings(std::string_view op) const;
  /// Also throws unless it fits dimension `dim`, with `slack` more than the padding.
  void check_fit(std::string_view op, const Shape& input, int dim, Index slack = 0) const;
  /// As `check_fit`, with the further rules of pooling.
  void check_pool(std::string_view op, const Shape& input, int dim, bool ceil_mode) const;
};

/// Throws if there is a bias, and it is not one element for each output channel.
void check_bias(std::string_view op, const AnyOperand& bias, Index outputs);

/// The options of a transposed convolution, with an entry for each dimension after the channels.
struct Spreading {
  Shape stride, padding, output_padding, dilation;
};

/// Checks the operands of a transposed convolution, and gives the shape of its result.
Shape transposed_shape(std::string_view op, const Shape& input, const Shape& weight,
                       const AnyOperand& bias, Index groups, const Spreading& options);

/// Throws unless each of the last dimensions has elements, and can be pooled to its entry of
/// `sizes`.
void check_adaptive(std::string_view op, const Shape& input, const Shape& sizes, Index least);

/// The layers of [N, C, D, H, W] or [C, D, H, W] volumes, as one batch of images.
template <Operand X>
X as_images(const X& volumes) {
  return flatten(transpose(volumes, -4, -3), 0, -4);
}

/// Undoes `as_images`, for volumes with the batch and the depth of `like`.
template <Operand X>
X as_volumes(const X& images, const Shape& like) {
  const Shape layers = replaced(part(like, 0, like.rank() - 3), -1, like[-3]);
  return transpose(reshape(images, joined(layers, erased(images.shape(), 0))), -4, -3);
}

/// Undoes `flatten(volumes, -2)`, which makes images in which each row is a whole layer.
template <Operand X>
X with_planes(const X& rows, const Shape& like) {
  return reshape(rows, replaced(like, -3, rows.size(-2)));
}

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/support/spatial.ipp"
#endif
