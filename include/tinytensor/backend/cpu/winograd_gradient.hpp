// The weight's gradient by Winograd's tiles.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>

#include "tinytensor/backend/cpu/math.hpp"
#include "tinytensor/backend/cpu/winograd_doubts.hpp"
#include "tinytensor/backend/cpu/winograd_tiles.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {
namespace winograd {

/// Transforms the output's gradient in `count` tiles, into one panel for each point. `first` is the
/// first of the panel's channels in the band.
template <class T>
void transform_outputs(T* panels, Index stride, Index width, const Band<T>& band, Index first,
                       const Index* corners, Index count) {
  vectorized<T>([=, data = band.data() + first, pitch = band.pitch(),
                 row_pitch = band.row_pitch()]<class P>() TINYTENSOR_INLINE_LAMBDA {
    for (Index tile = 0; tile < count; ++tile) {
      for (Index k = 0; k < width; k += P::width) {
        const T* const from = data + corners[tile] * pitch + k;
        T* const to = panels + tile * width + k;
        transform<FromOutputs, P, 2, 4>(
            [&](Index i, Index j)
                TINYTENSOR_INLINE_LAMBDA { return P::load(from + i * row_pitch + j * pitch); },
            [&](Index i, Index j, const P& value)
                TINYTENSOR_INLINE_LAMBDA { value.store(to + (4 * i + j) * stride); });
      }
    }
  });
}

/// The products of the transformed pixels and gradients, summed over the tiles. Each share of the
/// strips has sums of its own: for each panel and each point, a row for each input channel.
template <class T>
class PointSums {
 public:
  explicit PointSums(const ConvolutionWeightGradient<T>& job)
      : job_(job),
        tiling_(job.shape),
        columns_(job.shape.out_channels),
        shares_(tiling_, job.shape.in_channels, columns_),
        stride_((job.shape.in_channels + 1) * columns_.width),
        room_(shares_.by_strips() * columns_.panels * points * stride_) {
    shares_.for_each([&](Index which, const Share& share) { sum_share(which, share); });
  }

  /// Writes the gradient for the input channels from `begin` to `end - 1`. For each of these and
  /// each output channel, `sizes` gets the largest point's part in a tap. Returns whether all is
  /// finite.
  bool write_taps(Index begin, Index end, T* sizes) const {
    T poison = 0;
    vectorized<T>([=, &poison, sums = room_.data(), stride = stride_, width = columns_.width,
                   shares = shares_.by_strips(), share_size = columns_.panels * points * stride_,
                   weight = job_.weight, ins = job_.shape.in_channels,
                   outs = job_.shape.out_channels]<class P>() TINYTENSOR_INLINE_LAMBDA {
      P zero = 0;
      for (Index k = 0; k < outs; k += P::width) {
        for (Index c = begin; c < end; ++c) {
          const T* const from = sums + k / width * points * stride + c * width + k % width;
          P size = 0;
          transform<ToTaps, P, 4, 3>(
              [&](Index i, Index j) TINYTENSOR_INLINE_LAMBDA {
                const T* const point = from + (4 * i + j) * stride;
                P sum = P::load(point);
                for (Index s = 1; s < shares; ++s) sum = sum + P::load(point + s * share_size);
                size = larger(abs(sum) * ((i % 3 == 0 ? 1 : 0.5) * (j % 3 == 0 ? 1 : 0.5)), size);
                return sum;
              },
              [&](Index i, Index j, const P& value) TINYTENSOR_INLINE_LAMBDA {
                value.store(weight + ((3 * i + j) * ins + c) * outs + k, outs - k);
                zero = fma(value, P(0), zero);
              });
          size.store(sizes + (c - begin) * outs + k, outs - k);
        }
      }
      poison = sum_lanes(zero);
    });
    return poison == 0;
  }

 private:
  TINYTENSOR_NOINLINE void sum_share(Index which, const Share& share) const {
    const ConvolutionShape& shape = job_.shape;
    const Index ins = shape.in_channels;
    const Index first_out = share.first_panel * columns_.width;
    const Index outs = std::min(share.end_panel * columns_.width, columns_.count) - first_out;
    constexpr Index block = 96;
    const Index strips = tiling_.per_band(share.end_strip - share.first_strip);
    Band<T> input(tiling_, job_.input, ins, shape.input, shape.padding, strips);
    Band<T> output(tiling_, output_of(job_, first_out), outs, shape.output, 0, strips);
    const PointMatrices<T> pixels(block, input.pitch());
    const Index panel_size = (block + 1) * columns_.width;
    const Scratch<T> panels(points * panel_size);
    const Offsets channels({ins, 1});
    const Offsets pixel_rows({block, pixels.pitch()});
    const Offsets sum_rows({ins, columns_.width});
    const Scratch<Index> corners(strips * tiling_.across);
    std::array<Lookahead, 2> next_bands;

    const auto add_tiles = [&](const Index* tiles, Index count, bool accumulate) {
      transform_pixels(pixels, input, tiles, count);
      for (Index panel = share.first_panel; panel < share.end_panel; ++panel) {
        transform_outputs(panels.data(), panel_size, columns_.padded(panel), output,
                          panel * columns_.width - first_out, tiles, count);
        T* const sums = room_.data() + (which * columns_.panels + panel) * points * stride_;
        const bool cached = columns_.stay_cached(stride_);
        columns_.multiply({.count = points,
                           .a = {pixels.at(0), pixels.stride()},
                           .a_rows = channels.data(),
                           .rows = ins,
                           .a_depth = pixel_rows.data(),
                           .depth = count,
                           .b = {panels.data(), panel_size},
                           .panel = panel,
                           .c = {sums, stride_},
                           .c_rows = sum_rows.data(),
                           .accumulate = accumulate,
                           .upcoming = Lookahead(sums + stride_, cached ? 0 : points * stride_)},
                          [&](Index /*point*/) {
                            for (Lookahead& band : next_bands) band.step();
                          });
      }
    };
    for (Index first = share.first_strip; first < share.end_strip; first += strips) {
      const Index end = std::min(first + strips, share.end_strip);
      input.read(first, end);
      output.read(first, end);
      Index count = 0;
      for (Index strip = first; strip < end; ++strip) {
        const Index corner = input.corner(strip);
        for (Index x = 0; x < tiling_.across; ++x) corners.data()[count++] = corner + 2 * x;
      }
      const Index step = even_step(count, block, 1);
      const Index next = std::min(end + strips, share.end_strip);
      next_bands = {input.upcoming(next), output.upcoming(next)};
      for (Lookahead& band : next_bands) {
        band.pace(ceil_div(count, step) * (share.end_panel - share.first_panel) * points);
      }
      for (Index done = 0; done < count; done += step) {
        add_tiles(corners.data() + done, std::min(step, count - done),
                  first > share.first_strip || done > 0);
      }
    }
  }

  const ConvolutionWeightGradient<T>& job_;
  Tiling tiling_;
  Columns<T> columns_;
  Shares shares_;
  /// The distance between two points' sums.
  Index stride_;
  Scratch<T> room_;
};

/// Does the job and returns true, if tiles suit its operands and all of the result is finite.
template <class T>
bool try_to_run(const ConvolutionWeightGradient<T>& job) {
  const ConvolutionShape& shape = job.shape;
  if (!pays<T>(shape, 6000) || has_few_terms(job)) return false;
  const PointSums<T> sums(job);
  const Pieces<T> pieces(job);
  std::atomic<bool> finite = true;
  parallel_for(shape.in_channels, 8 * taps * shape.out_channels, [&](Index begin, Index end) {
    const Index step = even_step(end - begin, ceil_div(4096, shape.out_channels), 1);
    const Scratch<T> sizes(step * shape.out_channels);
    Doubts<T> doubts(job, pieces, step);
    for (Index first = begin; first < end && finite; first += step) {
      const Index last = std::min(first + step, end);
      if (sums.write_taps(first, last, sizes.data())) {
        doubts.settle(first, last, sizes.data());
      } else {
        finite = false;
      }
    }
  });
  return finite;
}

}  // namespace winograd
}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
