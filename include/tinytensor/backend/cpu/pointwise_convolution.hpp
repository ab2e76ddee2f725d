// A 1 x 1 convolution of many pixels and few channels, as thin products over blocks of pixels.
#pragma once

#include <algorithm>

#include "tinytensor/backend/convolution.hpp"
#include "tinytensor/backend/cpu/copy.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/reduce.hpp"
#include "tinytensor/backend/cpu/scratch.hpp"
#include "tinytensor/backend/cpu/thin_product.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"
#include "tinytensor/core/layout.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Whether these kernels take the job. With more weights, packing repays itself.
template <class T>
bool is_thin_pointwise(const ConvolutionShape& shape, const Images<T>& input) {
  const Shape sizes{shape.batch, shape.in_channels, shape.input.height, shape.input.width};
  return shape.groups == 1 && shape.size == Pair(1) && shape.stride == Pair(1) &&
         shape.padding == Pair(0) && shape.batch * shape.input_pixels() >= 128 &&
         shape.in_channels >= thin_tile_rows && shape.out_channels >= active_width<T>() &&
         shape.in_channels * shape.out_channels <= 10000 &&
         same_layout(sizes, input.strides, channels_last_strides(sizes));
}

/// All the pixels, in blocks of `size`. The last block also takes what is left over.
struct PixelBlocks {
  Index pixels;
  Index size;
  Index count = pixels / size;

  [[nodiscard]] Index pixels_in(Index block) const {
    return block == count - 1 ? pixels - block * size : size;
  }
};

template <class T>
void run_pointwise(const Convolution<T>& job) {
  const Index ins = job.shape.in_channels;
  const Index outs = job.shape.out_channels;
  const Scratch<T> weights(ins * outs);
  run(Copy{{{outs, ins}, {Shape{1, outs}, Shape{job.weight.strides[0], job.weight.strides[1]}}},
           ins * outs,
           sizeof(T),
           weights.data(),
           job.weight.data});
  const PixelBlocks blocks{job.shape.batch * job.shape.input_pixels(), 48};
  parallel_for(blocks.count, blocks.size * ins * outs / 12, [&](Index begin, Index end) {
    for (Index block = begin; block < end; ++block) {
      const Index rows = blocks.pixels_in(block);
      const T* const input = job.input.data + block * blocks.size * ins;
      T* const output = job.output + block * blocks.size * outs;
      multiply_thin<T>(
          {.rows = rows,
           .columns = outs,
           .depth = ins,
           .a = input,
           .a_row = ins,
           .a_step = 1,
           .b = weights.data(),
           .c = output,
           .addend = job.bias,
           .addend_row = 0,
           .upcoming = {{{input + rows * ins, rows * ins}, {output + rows * outs, rows * outs}}}});
    }
  });
}

// Each thread sums its own pixels, and their sums are added in a fixed order.
template <class T>
void run_pointwise(const ConvolutionWeightGradient<T>& job) {
  const Index ins = job.shape.in_channels;
  const Index outs = job.shape.out_channels;
  const Index size = ins * outs;
  const PixelBlocks blocks{job.shape.batch * job.shape.input_pixels(), 64};
  const Index parts = std::min(blocks.count, parts_for(blocks.pixels * size / 12));
  const Scratch<T> sums(2 * parts * size);
  for_each_part(parts, [&](Index part) {
    const Index begin = blocks.count * part / parts;
    const Index end = blocks.count * (part + 1) / parts;
    // The running sum goes to and fro between two places, and ends in the first.
    const auto sum_after = [&](Index block) {
      return sums.data() + ((end - 1 - block) % 2 * parts + part) * size;
    };
    for (Index block = begin; block < end; ++block) {
      const Index depth = blocks.pixels_in(block);
      const T* const input = job.input.data + block * blocks.size * ins;
      const T* const output = job.output + block * blocks.size * outs;
      multiply_thin<T>({.rows = ins,
                        .columns = outs,
                        .depth = depth,
                        .a = input,
                        .a_row = 1,
                        .a_step = ins,
                        .b = output,
                        .c = sum_after(block),
                        .addend = block == begin ? nullptr : sum_after(block - 1),
                        .addend_row = outs,
                        .upcoming = {{{input + depth * ins, depth * ins},
                                      {output + depth * outs, depth * outs}}}});
    }
  });
  run(Reduce<T, Plus>{job.weight, sums.data(), {1, parts, size}});
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
