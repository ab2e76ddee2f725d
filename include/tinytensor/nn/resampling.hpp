// Layers that resize images, or rearrange their pixels.
#pragma once

#include "tinytensor/nn/op_layer.hpp"
#include "tinytensor/ops/interpolate.hpp"
#include "tinytensor/ops/patches.hpp"
#include "tinytensor/ops/shuffle.hpp"

namespace tinytensor::nn {

/// Applies `interpolate`.
template <Floating T = float>
struct Upsample : OpLayer<T, const InterpolateOptions&> {
  /// The options must give `size` or `scale_factor`.
  explicit Upsample(const InterpolateOptions& options)
      : Upsample::OpLayer(interpolate, options, options.mode) {}
};

/// Applies `pixel_shuffle`.
template <Floating T = float>
struct PixelShuffle : OpLayer<T, Integer> {
  /// The factor by which the height and the width grow.
  explicit PixelShuffle(Integer upscale_factor)
      : PixelShuffle::OpLayer(pixel_shuffle, upscale_factor, upscale_factor) {}
};

/// Applies `pixel_unshuffle`.
template <Floating T = float>
struct PixelUnshuffle : OpLayer<T, Integer> {
  /// The factor by which the height and the width shrink.
  explicit PixelUnshuffle(Integer downscale_factor)
      : PixelUnshuffle::OpLayer(pixel_unshuffle, downscale_factor, downscale_factor) {}
};

/// Applies `channel_shuffle`.
template <Floating T = float>
struct ChannelShuffle : OpLayer<T, Integer> {
  /// `groups` must divide the number of channels.
  explicit ChannelShuffle(Integer groups)
      : ChannelShuffle::OpLayer(channel_shuffle, groups, groups) {}
};

/// Applies `unfold`.
template <Floating T = float>
struct Unfold : OpLayer<T, const UnfoldOptions&> {
  /// The options must give `kernel_size`.
  explicit Unfold(const UnfoldOptions& options)
      : Unfold::OpLayer(unfold, options, options.kernel_size) {}
};

/// Applies `fold`.
template <Floating T = float>
struct Fold : OpLayer<T, const FoldOptions&> {
  /// The options must give `output_size` and `kernel_size`.
  explicit Fold(const FoldOptions& options) : Fold::OpLayer(fold, options, options.kernel_size) {}
};

}  // namespace tinytensor::nn
