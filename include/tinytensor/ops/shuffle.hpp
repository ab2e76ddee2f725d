// Ops that move elements between the channels and the pixels, or among the channels.
#pragma once

#include <cstdint>

#include "tinytensor/ops/view.hpp"

namespace tinytensor {

/// Turns [..., C * r * r, H, W] into [..., C, H * r, W * r], where `r` is the factor.
template <Operand X>
X pixel_shuffle(const X& input, Integer upscale_factor) {
  const Shape shape = input.shape();
  const std::int64_t r = upscale_factor;
  detail::check(shape.rank() >= 3 && r > 0 && shape[-3] % r == 0 && shape[-3] / r % r == 0,
                "pixel_shuffle: input ", shape, " must be [..., channels, height, width], with ",
                "channels that are a multiple of the square of upscale_factor ", r);
  const Shape batch = detail::part(shape, 0, shape.rank() - 3);
  const std::int64_t channels = shape[-3] / r / r;
  const X blocks = reshape(input, {batch.numel(), channels, r, r, shape[-2], shape[-1]});
  return reshape(permute(blocks, {0, 1, 4, 2, 5, 3}),
                 detail::joined(batch, {channels, shape[-2] * r, shape[-1] * r}));
}

/// Undoes `pixel_shuffle`.
template <Operand X>
X pixel_unshuffle(const X& input, Integer downscale_factor) {
  const Shape shape = input.shape();
  const std::int64_t r = downscale_factor;
  detail::check(shape.rank() >= 3 && r > 0 && shape[-2] % r == 0 && shape[-1] % r == 0,
                "pixel_unshuffle: input ", shape, " must be [..., channels, height, width], with ",
                "a height and a width that are multiples of downscale_factor ", r);
  const Shape batch = detail::part(shape, 0, shape.rank() - 3);
  const X blocks = reshape(input, {batch.numel(), shape[-3], shape[-2] / r, r, shape[-1] / r, r});
  return reshape(permute(blocks, {0, 1, 3, 5, 2, 4}),
                 detail::joined(batch, {shape[-3] * r * r, shape[-2] / r, shape[-1] / r}));
}

/// Cuts the channels of [N, C, ...] into groups, and takes one from each group in turn.
template <Operand X>
X channel_shuffle(const X& input, Integer groups) {
  const Shape shape = input.shape();
  detail::check(shape.rank() >= 3 && groups > 0 && shape[1] % groups == 0,
                "channel_shuffle: input ", shape, " must be [batch, channels, ...], with ",
                "channels that are a multiple of groups ", groups);
  const std::int64_t pixels = detail::part(shape, 2, shape.rank()).numel();
  const X grouped = reshape(input, {shape[0], groups, shape[1] / groups, pixels});
  return reshape(transpose(grouped, 1, 2), shape);
}

}  // namespace tinytensor
