// A convolution for inference: it keeps its weights packed, and applies stages to its results.
#pragma once

#include <algorithm>
#include <optional>

#include "tinytensor/backend/cpu/convolution.hpp"
#include "tinytensor/backend/cpu/matmul.hpp"
#include "tinytensor/backend/cpu/packed_product.hpp"
#include "tinytensor/backend/cpu/stages.hpp"
#include "tinytensor/backend/inference.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// The form of the weights that `place` holds. If it holds none, one is made from the arguments.
template <class Form, class... Arguments>
const Form& kept_in(Shared<Counted>& place, const Arguments&... arguments) {
  struct Kept final : Counted {
    explicit Kept(const Arguments&... all) : form(all...) {}
    Form form;
  };
  if (!place) place = Shared<Counted>(new Kept(arguments...));
  return static_cast<const Kept&>(*place).form;
}

/// Takes a few whole rows of pixels at a time, and finishes them while they are in the cache.
template <class T>
void convolve_packed_groups(const PackedConvolution<T>& job, const T* bias,
                            const Stages<T>& finish) {
  const ConvolutionShape& shape = job.shape;
  const auto& weights =
      kept_in<GroupedWeights<T>>(job.packed->groups, shape, job.weight, Direction::forward);
  const ChannelBlocks<T>& blocks = weights.blocks();
  const LoadableImages<T> images(job.input, shape.batch, shape.input, blocks);
  const TapPlan plan = plan_taps<Direction::forward>(shape, longest_run(blocks));
  const auto strips = static_cast<Index>(plan.strips.size());
  const Index width = shape.output.width;
  const Index step = ceil_div(2048, width * shape.out_channels);
  // Where rows are few, threads share out the channels, as they did in the product before.
  const Index rows = shape.batch * shape.output.height;
  const Index parts = parts_for(rows * strips * strip_cost(blocks));
  const Index chunks =
      std::max(blocks.chunks(), rows < 6 * parts ? std::min(parts, blocks.count() / 2) : 1);
  const auto convolve_rows = [&](Index task, Index top, Index bottom) {
    const Index image = task / chunks;
    const Index first = blocks.count() * (task % chunks) / chunks;
    const Index end = blocks.count() * (task % chunks + 1) / chunks;
    const Index start = image * shape.output_pixels();
    const ChannelBlock& last = blocks.list[end - 1];
    for (Index row = top; row < bottom; row += step) {
      const Index stop = std::min(row + step, bottom);
      convolve_strips(images.image(image, plan), {row * strips, stop * strips, first, end},
                      job.output + start * shape.out_channels, width, weights.data(), bias);
      apply_stages(finish, {start + row * width, start + stop * width, blocks.list[first].first,
                            last.first + last.lanes});
    }
  };
  parallel_for(rows * chunks, strips * strip_cost(blocks) / chunks, [&](Index begin, Index end) {
    for_each_image_part(begin, end, shape.output.height, convolve_rows);
  });
}

/// How far the windows reach, from the start of the padding.
template <class T>
Pair reach_of(const PackedConvolution<T>& job) {
  const Window& window = job.shape;
  const auto along = [&](Index Pair::*side) {
    return (window.output.*side - 1) * window.stride.*side +
           (window.size.*side - 1) * window.dilation.*side + 1;
  };
  return {along(&Pair::height), along(&Pair::width)};
}

/// The input with its padding: a copy in `room`, unless it can be read where it lies.
template <class T>
Images<T> padded_input(const PackedConvolution<T>& job, std::optional<Scratch<T>>& room) {
  const ConvolutionShape& shape = job.shape;
  const Pair reach = reach_of(job);
  const Pair size(std::max(reach.height, shape.input.height + shape.padding.height),
                  std::max(reach.width, shape.input.width + shape.padding.width));
  // A window over many separate planes would thrash the cache. A few are not worth interleaving.
  const bool planar = job.input.strides[1] != 1;
  const bool few = shape.in_channels <= 4;
  if (size == shape.input && (few || !planar)) return job.input;
  const Shape padded{shape.batch, shape.in_channels, size.height, size.width};
  const Shape strides = planar && few ? row_major_strides(padded) : channels_last_strides(padded);
  T* const data = room.emplace(padded.numel()).data();
  if (size != shape.input) run(Fill<T>{data, padded.numel(), 0});
  const Shape sizes{shape.batch, shape.in_channels, shape.input.height, shape.input.width};
  run(Copy{{sizes, {strides, job.input.strides}},
           sizes.numel(),
           sizeof(T),
           data + shape.padding.height * strides[2] + shape.padding.width * strides[3],
           job.input.data});
  return {data, strides};
}

template <class T>
void convolve_by_panels(const PackedConvolution<T>& job, const T* bias, const Stages<T>& finish) {
  const ConvolutionShape& shape = job.shape;
  const auto& weights =
      kept_in<PackedMatrix<T>>(job.packed->panels, job.weight.data,
                               window_elements(shape, shape.in_channels, 1, job.weight.strides),
                               Axis(shape.out_channels, job.weight.strides[0]), shape.taps() == 1);
  std::optional<Scratch<T>> room;
  const Images<T> in = padded_input(job, room);
  PackedProduct<T>(in.data, window_starts(shape, shape.batch, in.strides),
                   window_elements(shape, shape.in_channels, shape.dilation, in.strides), weights,
                   bias, finish)
      .run();
}

/// Does the convolution and returns true, if it multiplies a few single pixels by a matrix. That
/// takes as long as reading the weights does, so a packed copy would gain nothing.
template <class T>
bool convolve_by_streaming(const PackedConvolution<T>& job, const T* bias) {
  const ConvolutionShape& shape = job.shape;
  if (reach_of(job) != Pair(1) || shape.padding != Pair(0)) return false;
  const Matmul<T> product{shape.batch,
                          shape.out_channels,
                          shape.in_channels,
                          {job.input.data, job.input.strides[0], job.input.strides[1]},
                          {job.weight.data, job.weight.strides[1], job.weight.strides[0]},
                          bias,
                          job.output,
                          1,
                          {}};
  if (!suits_streaming(product)) return false;
  run(product);
  return true;
}

/// Does the convolution and returns true, if Winograd's tiles suit its shape and its weights.
template <class T>
bool convolve_by_tiles(const PackedConvolution<T>& job, const T* bias) {
  const ConvolutionShape& shape = job.shape;
  const Pair evenly_padded(shape.input.height + 2 * shape.padding.height,
                           shape.input.width + 2 * shape.padding.width);
  // What is left to repay is reading the transformed weights, which are larger.
  if (reach_of(job) != evenly_padded || !winograd::pays<T>(shape, 100)) return false;
  const auto& filters = kept_in<winograd::Filters<T>>(job.packed->winograd, job.weight,
                                                      shape.out_channels, shape.in_channels);
  if (!filters.usable()) return false;
  winograd::convolve(shape, job.output, job.input, filters, bias);
  return true;
}

template <class T>
void run(const PackedConvolution<T>& job) {
  const ConvolutionShape& shape = job.shape;
  const auto isa = static_cast<int>(active_isa().load(std::memory_order_relaxed));
  if (job.packed->isa != isa) *job.packed = {isa, {}, {}, {}};

  Stages<T> finish{job.output, job.output, shape.batch * shape.output_pixels(), shape.out_channels,
                   job.stages};
  const T* bias = nullptr;
  if (job.stages.size() > 0 && job.stages[0].kind == StageKind::add &&
      job.stages[0].repeat == finish.rows) {
    bias = job.stages[0].y;
    finish.stages = {job.stages.begin() + 1, job.stages.size() - 1};
  }

  if (has_narrow_groups(shape)) return convolve_packed_groups(job, bias, finish);
  if (shape.groups > 1) {
    // A product for each group has little to pack. It takes the same padding on both sides.
    std::optional<Scratch<T>> room;
    ConvolutionShape unpadded = shape;
    unpadded.input = reach_of(job);
    unpadded.padding = 0;
    run(Convolution<T>{unpadded, job.output, padded_input(job, room), job.weight, bias});
  } else if (!convolve_by_streaming(job, bias) && !convolve_by_tiles(job, bias)) {
    return convolve_by_panels(job, bias, finish);
  }
  if (finish.stages.size() > 0) run(finish);
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
