// Depthwise and grouped convolution on the CPU, with a vector's lanes across the channels.
//
// A matrix product for each group would fill as few lanes as the group has channels. Here
// tap_plan.hpp says which taps meet which pixels, channel_blocks.hpp which channel goes in which
// lane, and strip.hpp multiplies. This file shares the work between threads.
#pragma once

#include <algorithm>
#include <optional>

#include "tinytensor/backend/convolution.hpp"
#include "tinytensor/backend/cpu/channel_blocks.hpp"
#include "tinytensor/backend/cpu/copy.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/scratch.hpp"
#include "tinytensor/backend/cpu/strip.hpp"
#include "tinytensor/backend/cpu/tap_plan.hpp"
#include "tinytensor/core/layout.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Whether these kernels are faster than a matrix product for each group.
inline bool has_narrow_groups(const ConvolutionShape& shape) {
  const Index channels = std::min(shape.in_channels, shape.out_channels) / shape.groups;
  return shape.groups > 1 && channels <= (shape.size.width > 1 ? 32 : 8);
}

/// Images from which whole vectors of channels can be loaded: those given, or else a copy.
template <class T>
class LoadableImages {
 public:
  LoadableImages(const Images<T>& given, Index batch, Pair size, const ChannelBlocks<T>& blocks)
      : blocks_(blocks), images_(given) {
    const Shape sizes{batch, blocks.groups * blocks.sources, size.height, size.width};
    if (given.strides[1] == 1 && sizes[1] >= blocks.width) return;
    // A load from a pixel of few channels runs on into the next pixel, or into these zeros.
    T* const room = copy_.emplace(sizes.numel() + blocks.width).data();
    std::fill_n(room + sizes.numel(), blocks.width, T{0});
    images_ = {room, channels_last_strides(sizes)};
    run(Copy{
        {sizes, {images_.strides, given.strides}}, sizes.numel(), sizeof(T), room, given.data});
  }

  [[nodiscard]] StripSources<T> image(Index number, const TapPlan& plan) const {
    const Shape& strides = images_.strides;
    return {plan, blocks_, images_.data + number * strides[0], strides[2], strides[3]};
  }

 private:
  const ChannelBlocks<T>& blocks_;
  Images<T> images_;
  std::optional<Scratch<T>> copy_;
};

/// About how many cycles one strip takes, in all its channels.
template <class T>
Index strip_cost(const ChannelBlocks<T>& blocks) {
  return blocks.count() * (40 + 4 * blocks.block_size() / blocks.width);
}

/// Of several images' strips, counted on end, calls `visit(image, first, end)` for each image's
/// part of those from `begin` to `end - 1`.
template <class Visit>
void for_each_image_part(Index begin, Index end, Index strips, const Visit& visit) {
  for (Index image = begin / strips; image * strips < end; ++image) {
    visit(image, std::max<Index>(begin - image * strips, 0),
          std::min(end - image * strips, strips));
  }
}

/// Writes the channels-last targets: a convolution's output, or going back its input's gradient.
/// `bias` may be null.
template <Direction Way, class T>
void convolve_groups(const Window& window, T* targets, const Images<T>& sources,
                     const GroupedWeights<T>& weights, const T* bias) {
  const ChannelBlocks<T>& blocks = weights.blocks();
  const Pair source_size = Way == Direction::back ? window.output : window.input;
  const Pair size = Way == Direction::back ? window.input : window.output;
  const Index image_size = size.height * size.width * blocks.groups * blocks.targets;
  const LoadableImages<T> images(sources, window.batch, source_size, blocks);
  const TapPlan plan = plan_taps<Way>(window, longest_run(blocks));
  const Index chunks = blocks.chunks();
  const Index strips = plan.strips_in_image();
  const auto convolve_part = [&](Index task, Index first, Index end) {
    const Index image = task / chunks;
    const Index chunk = task % chunks;
    convolve_strips(
        images.image(image, plan),
        {first, end, blocks.count() * chunk / chunks, blocks.count() * (chunk + 1) / chunks},
        targets + image * image_size, size.width, weights.data(), bias);
  };
  parallel_for(
      window.batch * chunks * strips, strip_cost(blocks) / chunks,
      [&](Index begin, Index end) { for_each_image_part(begin, end, strips, convolve_part); });
}

template <class T>
void run_grouped(const Convolution<T>& job) {
  const GroupedWeights<T> weights(job.shape, job.weight, Direction::forward);
  convolve_groups<Direction::forward>(job.shape, job.output, job.input, weights, job.bias);
}

template <class T>
void run_grouped(const ConvolutionInputGradient<T>& job) {
  const ConvolutionShape& shape = job.shape;
  const GroupedWeights<T> weights(shape, job.weight, Direction::back);
  const Shape sizes{shape.batch, shape.out_channels, shape.output.height, shape.output.width};
  convolve_groups<Direction::back, T>(shape, job.input, {job.output, channels_last_strides(sizes)},
                                      weights, nullptr);
}

/// Adds up the pieces' packed sums, and returns whether all the totals are finite.
template <class T>
bool unpack_sums(T* gradient, const T* sums, Index pieces, const ChannelBlocks<T>& blocks) {
  const Index size = blocks.count() * blocks.block_size();
  const Index channels = blocks.groups * blocks.targets;
  bool finite = true;
  vectorized<T>([=, &blocks, &finite]<class P>() TINYTENSOR_INLINE_LAMBDA {
    const T* from = sums;
    P zero_if_finite = 0;
    for (const ChannelBlock& block : blocks.list) {
      for (Index row = 0; row < blocks.block_size() / P::width; ++row, from += P::width) {
        P total = P::load(from);
        for (Index piece = 1; piece < pieces; ++piece) total = total + P::load(from + piece * size);
        total.store(gradient + row * channels + block.first, block.lanes);
        zero_if_finite = zero_if_finite + (total * 0).first(block.lanes);
      }
    }
    finite = sum_lanes(zero_if_finite) == 0;
  });
  return finite;
}

/// Writes the weight's gradient, and returns whether it is finite. The strips are cut into pieces
/// with sums of their own, which keeps long sums accurate and gives the threads something to share.
template <class T>
bool correlate_groups(const ConvolutionWeightGradient<T>& job, const ChannelBlocks<T>& blocks,
                      const LoadableImages<T>& images, Index longest) {
  const ConvolutionShape& shape = job.shape;
  const TapPlan plan = plan_taps<Direction::forward>(shape, longest);
  const auto correlate = blocks.reading == Reading::own ? &correlate_strips<Reading::own, T>
                         : blocks.reading == Reading::shuffled
                             ? &correlate_strips<Reading::shuffled, T>
                             : &correlate_strips<Reading::shared, T>;
  const Index chunks = blocks.chunks();
  const Index strips = shape.batch * plan.strips_in_image();
  const Index parts = parts_for(strips * strip_cost(blocks));
  const Index pieces = round_up(strips / 256 + 1, std::min(parts, ceil_div(4 * parts, chunks)));
  const Index size = blocks.count() * blocks.block_size();
  const Scratch<T> sums(pieces * size);
  const auto sum_task = [&](Index piece, Index chunk) {
    const Index first_block = blocks.count() * chunk / chunks;
    const Index end_block = blocks.count() * (chunk + 1) / chunks;
    T* const own = sums.data() + piece * size;
    std::fill(own + first_block * blocks.block_size(), own + end_block * blocks.block_size(), T{0});
    for_each_image_part(strips * piece / pieces, strips * (piece + 1) / pieces,
                        plan.strips_in_image(), [&](Index image, Index first, Index end) {
                          correlate(images.image(image, plan), {first, end, first_block, end_block},
                                    job.output + image * shape.output_pixels() * shape.out_channels,
                                    shape.output.width, own);
                        });
  };
  const Index tasks = pieces * chunks;
  parallel_for(tasks, strips * strip_cost(blocks) / tasks, [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) sum_task(task / chunks, task % chunks);
  });
  return unpack_sums(job.weight, sums.data(), pieces, blocks);
}

template <class T>
void run_grouped(const ConvolutionWeightGradient<T>& job) {
  const ChannelBlocks<T> blocks(job.shape, Direction::forward);
  const LoadableImages<T> images(job.input, job.shape.batch, job.shape.input, blocks);
  if (correlate_groups(job, blocks, images, longest_run(blocks))) return;
  // A short strip ends in zeros, by which a run may have multiplied an infinite input. A run of one
  // tap reads only the inputs that it needs.
  correlate_groups(job, blocks, images, 1);
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
