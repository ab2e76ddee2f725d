// Convolution on the CPU, as matrix products that read the patches where they lie.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "tinytensor/backend/convolution.hpp"
#include "tinytensor/backend/cpu/accumulate.hpp"
#include "tinytensor/backend/cpu/copy.hpp"
#include "tinytensor/backend/cpu/grouped_convolution.hpp"
#include "tinytensor/backend/cpu/pointwise_convolution.hpp"
#include "tinytensor/backend/cpu/product.hpp"
#include "tinytensor/backend/cpu/reduce.hpp"
#include "tinytensor/backend/cpu/winograd.hpp"
#include "tinytensor/backend/cpu/winograd_gradient.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Channels-last room for a few images with their padding, which starts as zeros.
template <class T>
class PaddedImages {
 public:
  PaddedImages(const ConvolutionShape& shape, Index capacity)
      : shape_(shape),
        strides_(channels_last_strides({capacity, shape.in_channels,
                                        shape.input.height + 2 * shape.padding.height,
                                        shape.input.width + 2 * shape.padding.width})),
        room_(capacity * strides_[0]) {
    clear(capacity);
  }

  [[nodiscard]] T* data() const { return room_.data(); }
  [[nodiscard]] const Shape& strides() const { return strides_; }
  void clear(Index count) const { std::fill_n(data(), count * strides_[0], T{0}); }

  void read(const T* images, const Shape& strides, Index count) const {
    copy(inside(), strides_, images, strides, count);
  }
  void write(T* images, const Shape& strides, Index count) const {
    copy(images, strides, inside(), strides_, count);
  }

 private:
  [[nodiscard]] T* inside() const {
    return data() + shape_.padding.height * strides_[2] + shape_.padding.width * strides_[3];
  }

  void copy(T* to, const Shape& to_strides, const T* from, const Shape& from_strides,
            Index count) const {
    const Shape sizes{count, shape_.in_channels, shape_.input.height, shape_.input.width};
    copy_part({{sizes, {to_strides, from_strides}}, sizes.numel(), sizeof(T), to, from});
  }

  const ConvolutionShape& shape_;
  Shape strides_;
  Scratch<T> room_;
};

/// How many images one product takes: enough rows to repay packing the weights, and few enough to
/// stay in the cache.
inline Index images_at_once(const ConvolutionShape& shape, Index available) {
  constexpr Index rows = 1024;
  const Index most = std::max<Index>(rows / std::max<Index>(shape.output_pixels(), 1), 1);
  return available == 0 ? 1 : ceil_div(available, ceil_div(available, most));
}

inline Index cost_per_image(const ConvolutionShape& shape) {
  return product_cost(shape.output_pixels(), shape.out_channels,
                      shape.taps() * shape.in_channels / shape.groups);
}

/// How many threads share out the images. Each of them has to pack all the weights. Where there are
/// more weights than outputs that would not pay, so this is 1, and the threads share each product.
inline Index image_shares(const ConvolutionShape& shape) {
  const Index pixels = shape.batch * shape.output_pixels();
  const bool wide = shape.groups == 1 && shape.out_channels >= 128;
  if (wide && shape.taps() * shape.in_channels > pixels) return 1;
  return std::min(shape.batch, parts_for(shape.batch * cost_per_image(shape)));
}

/// Where each output pixel's window starts, in images with these strides.
inline Axis window_starts(const ConvolutionShape& shape, Index images, const Shape& strides) {
  return Axis::nested({{images, strides[0]},
                       {shape.output.height, shape.stride.height * strides[2]},
                       {shape.output.width, shape.stride.width * strides[3]}});
}

/// One group's share of a window, in images or weights with these strides: every tap of the first
/// `block` channels, then every tap of the next.
inline Axis window_elements(const ConvolutionShape& shape, Index block, Pair dilation,
                            const Shape& strides) {
  return Axis::nested({{shape.in_channels / shape.groups / block, block * strides[1]},
                       {shape.size.height, dilation.height * strides[2]},
                       {shape.size.width, dilation.width * strides[3]},
                       {block, strides[1]}});
}

/// The most channels whose taps fit one block of a product's depth. Their weights are neighbours in
/// memory, and so are quick to pack. A block may grow to use whole cache lines of channels.
template <class T>
Index channel_block(const ConvolutionShape& shape) {
  const Index channels = shape.in_channels / shape.groups;
  const Tiles<T> tiles = active_tiles<T>();
  const Index depth = tiles.can_pair(shape.out_channels / shape.groups)
                          ? most_depth
                          : std::clamp(16 * shape.taps(), tiles.depth, most_depth);
  for (Index block = std::min(channels, depth / shape.taps()); block >= 4; --block) {
    if (channels % block == 0) return shape.taps() == 1 ? channels : block;
  }
  return channels;
}

/// Calls `visit(first, count, images, upcoming)` for runs of images `begin` to `end - 1`, padded.
/// `upcoming` is the next run.
template <class T, class Visit>
void for_each_run(const ConvolutionShape& shape, const Images<T>& input, Index begin, Index end,
                  Visit visit) {
  const Index step = images_at_once(shape, end - begin);
  // A window over many separate planes would thrash the cache.
  const bool scattered = input.strides[1] != 1 && shape.in_channels / shape.groups > 4;
  std::optional<PaddedImages<T>> padded;
  if (shape.padding != Pair(0) || scattered) padded.emplace(shape, step);
  for (Index first = begin; first < end; first += step) {
    const Index count = std::min(step, end - first);
    const T* const images = input.data + first * input.strides[0];
    const Index upcoming = std::min(step, end - first - count) * input.strides[0];
    if (padded) padded->read(images, input.strides, count);
    visit(first, count,
          padded ? Images<T>{padded->data(), padded->strides()} : Images<T>{images, input.strides},
          Lookahead(upcoming > 0 ? images + count * input.strides[0] : images, upcoming));
  }
}

// output[pixel, out] = patch[pixel, element] * weight[element, out]
template <class T>
void run(const Convolution<T>& job) {
  if (is_thin_pointwise(job.shape, job.input)) return run_pointwise(job);
  if (has_narrow_groups(job.shape)) return run_grouped(job);
  if (winograd::try_to_run(job)) return;
  const ConvolutionShape& shape = job.shape;
  const Index ins = shape.in_channels / shape.groups;
  const Index outs = shape.out_channels / shape.groups;
  const Shape& weight_strides = job.weight.strides;
  const Index block = channel_block<T>(shape);
  const Index parts = shape.batch == 0 ? 0 : image_shares(shape);
  for_each_part(parts, [&](Index part) {
    const Index begin = shape.batch * part / parts;
    const Index end = shape.batch * (part + 1) / parts;
    for_each_run(
        shape, job.input, begin, end,
        [&](Index first, Index count, const Images<T>& in, const Lookahead& upcoming) {
          T* const output = job.output + first * shape.output_pixels() * shape.out_channels;
          for (Index group = 0; group < shape.groups; ++group) {
            multiply<T>({.a = in.data + group * ins * in.strides[1],
                         .a_rows = window_starts(shape, count, in.strides),
                         .a_depth = window_elements(shape, block, shape.dilation, in.strides),
                         .b = job.weight.data + group * outs * weight_strides[0],
                         .b_depth = window_elements(shape, block, 1, weight_strides),
                         .b_columns = {outs, weight_strides[0]},
                         .c = output + group * outs,
                         .c_rows = {count * shape.output_pixels(), shape.out_channels},
                         .bias = job.bias == nullptr ? nullptr : job.bias + group * outs,
                         .depth_unit = block < ins ? block * shape.taps() : 1,
                         .upcoming = upcoming});
          }
        });
  });
}

// weight[element, out] = patch[pixel, element]^T * output[pixel, out]
// Each thread sums its own images, and their sums are added in a fixed order.
template <class T>
void run(const ConvolutionWeightGradient<T>& job) {
  if (is_thin_pointwise(job.shape, job.input)) return run_pointwise(job);
  if (has_narrow_groups(job.shape)) return run_grouped(job);
  if (winograd::try_to_run(job)) return;
  const ConvolutionShape& shape = job.shape;
  const Index ins = shape.in_channels / shape.groups;
  const Index outs = shape.out_channels / shape.groups;
  const Index size = shape.taps() * ins * shape.out_channels;
  if (shape.batch == 0) std::fill_n(job.weight, size, T{0});
  if (shape.batch == 0) return;
  const Index parts = image_shares(shape);
  const Scratch<T> others((parts - 1) * size);
  for_each_part(parts, [&](Index part) {
    T* const sum = part == 0 ? job.weight : others.data() + (part - 1) * size;
    const Index begin = shape.batch * part / parts;
    const Index end = shape.batch * (part + 1) / parts;
    for_each_run(shape, job.input, begin, end,
                 [&](Index first, Index count, const Images<T>& in, const Lookahead& upcoming) {
                   const T* const output =
                       job.output + first * shape.output_pixels() * shape.out_channels;
                   for (Index group = 0; group < shape.groups; ++group) {
                     multiply<T>({.a = in.data + group * ins * in.strides[1],
                                  .a_rows = window_elements(shape, ins, shape.dilation, in.strides),
                                  .a_depth = window_starts(shape, count, in.strides),
                                  .b = output + group * outs,
                                  .b_depth = {count * shape.output_pixels(), shape.out_channels},
                                  .b_columns = {outs, 1},
                                  .c = sum + group * outs,
                                  .c_rows = {shape.taps() * ins, shape.out_channels},
                                  .accumulate = first > begin,
                                  .upcoming = upcoming});
                   }
                 });
  });
  for (Index part = 1; part < parts; ++part) {
    run(Accumulate<T>{
        {{size}, {Shape{1}, Shape{1}}}, size, job.weight, others.data() + (part - 1) * size});
  }
}

/// patch[pixel, element] += output[pixel, out] * weight[element, out]^T, for as many elements of
/// the patch at a time as are neighbours in memory.
template <class T>
void add_to_patches(const ConvolutionInputGradient<T>& job, Index first, Index count, T* images,
                    const Shape& strides) {
  const ConvolutionShape& shape = job.shape;
  const Index ins = shape.in_channels / shape.groups;
  const Index outs = shape.out_channels / shape.groups;
  const Shape& weight_strides = job.weight.strides;
  const Index joined_taps = shape.groups == 1 && shape.dilation.width == 1 ? shape.size.width : 1;
  const T* const output = job.output + first * shape.output_pixels() * shape.out_channels;
  for (Index group = 0; group < shape.groups; ++group) {
    for (Index tap = 0; tap < shape.taps(); tap += joined_taps) {
      const Index row = tap / shape.size.width;
      const Index column = tap % shape.size.width;
      multiply<T>(
          {.a = output + group * outs,
           .a_rows = {count * shape.output_pixels(), shape.out_channels},
           .a_depth = {outs, 1},
           .b = job.weight.data + group * outs * weight_strides[0] + row * weight_strides[2] +
                column * weight_strides[3],
           .b_depth = {outs, weight_strides[0]},
           .b_columns = Axis::nested({{joined_taps, weight_strides[3]}, {ins, weight_strides[1]}}),
           .c = images + group * ins + row * shape.dilation.height * strides[2] +
                column * shape.dilation.width * strides[3],
           .c_rows = window_starts(shape, count, strides),
           .accumulate = true,
           .overlaps = joined_taps > shape.stride.width});
    }
  }
}

/// Whether the weights are dense and finite.
template <class T>
bool all_finite(const Images<T>& weights, const ConvolutionShape& shape) {
  const Shape sizes{shape.out_channels, shape.in_channels, shape.size.height, shape.size.width};
  if (!same_layout(sizes, weights.strides, dense_strides_like(sizes, weights.strides)))
    return false;
  T sum = 0;
  run(Reduce<T, Plus>{&sum, weights.data, {1, sizes.numel(), 1}});
  return std::isfinite(sum);
}

/// At stride 1 the input's gradient is a convolution of the output's, by the flipped weight with
/// its channels swapped. That has a longer depth than `add_to_patches` and writes each element
/// once, but multiplies by padding. So it serves only where the image keeps its size, and not for
/// an infinite or NaN weight, which would reach elements that it has no part in.
template <class T>
bool convolve_back(const ConvolutionInputGradient<T>& job) {
  const ConvolutionShape& shape = job.shape;
  if (shape.stride != Pair(1) || shape.input != shape.output || shape.groups > 1) return false;
  if (!all_finite(job.weight, shape)) return false;
  ConvolutionShape back = shape;
  std::swap(back.in_channels, back.out_channels);
  const Shape& strides = job.weight.strides;
  const T* const last_tap =
      job.weight.data + (shape.size.height - 1) * strides[2] + (shape.size.width - 1) * strides[3];
  const Shape gradient{1, shape.out_channels, shape.output.height, shape.output.width};
  run(Convolution<T>{back,
                     job.input,
                     {job.output, channels_last_strides(gradient)},
                     {last_tap, {strides[1], strides[0], -strides[2], -strides[3]}},
                     nullptr});
  return true;
}

template <class T>
void run(ConvolutionInputGradient<T> job) {
  if (has_narrow_groups(job.shape)) return run_grouped(job);
  if (convolve_back(job)) return;
  const ConvolutionShape& shape = job.shape;
  // Channels-last, the weights are in the order of the patches, and so are quick to pack.
  const Shape sizes{shape.out_channels, shape.in_channels / shape.groups, shape.size.height,
                    shape.size.width};
  const Scratch<T> weights(sizes.numel());
  const Images<T> given = std::exchange(job.weight, {weights.data(), channels_last_strides(sizes)});
  run(Copy{{sizes, {job.weight.strides, given.strides}},
           sizes.numel(),
           sizeof(T),
           weights.data(),
           given.data});
  const Shape strides =
      channels_last_strides({1, shape.in_channels, shape.input.height, shape.input.width});
  parallel_for(shape.batch, cost_per_image(shape), [&](Index begin, Index end) {
    const Index step = images_at_once(shape, end - begin);
    const PaddedImages<T> sums(shape, step);
    for (Index first = begin; first < end; first += step) {
      const Index count = std::min(step, end - first);
      if (first > begin) sums.clear(count);
      add_to_patches(job, first, count, sums.data(), sums.strides());
      sums.write(job.input + first * strides[0], strides, count);
    }
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
