// The innermost loops of depthwise and grouped convolution.
//
// A strip of target pixels stays in registers, one vector of channels each, while the runs of taps
// slide over the sources. Each source is loaded once for a whole run. One in the padding is
// skipped, so it costs nothing, and never makes a NaN of an infinite weight.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <type_traits>

#include "tinytensor/backend/cpu/channel_blocks.hpp"
#include "tinytensor/backend/cpu/lookahead.hpp"
#include "tinytensor/backend/cpu/prefetch.hpp"
#include "tinytensor/backend/cpu/tap_plan.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Each length up to this has a loop of its own, so long runs are kept for where they pay most.
template <class T>
constexpr int longest_run(Reading reading) {
  return reading == Reading::own && std::same_as<T, float> ? 5 : 3;
}

/// Broadcast channels go two at a time, which halves the tests for padding. An odd one out has only
/// the loop for runs of one tap.
template <class T>
Index longest_run(const ChannelBlocks<T>& blocks) {
  const bool odd = blocks.reading == Reading::shared && blocks.sources % 2 == 1;
  return odd ? 1 : longest_run<T>(blocks.reading);
}

/// Some strips of one image, counted row by row, in some blocks of channels.
struct StripRange {
  Index first_strip;
  Index end_strip;
  Index first_block;
  Index end_block;
};

/// One image's sources, whose channels are neighbours, and how a window goes over them.
template <class T>
struct StripSources {
  const TapPlan& plan;
  const ChannelBlocks<T>& blocks;
  const T* data;
  Index row_stride;
  Index column_stride;
};

/// With const weights, adds their products with the sources to the strip's pixels. With others,
/// adds the pixels' products with the sources to the weights, which makes their gradient.
template <class P, Reading How, class Weight>
class StripSlider {
 public:
  using T = typename P::value_type;
  using Pixels = std::array<P, strip_pixels>;

  TINYTENSOR_INLINE explicit StripSlider(const StripSources<T>& from)
      : runs_(from.plan.runs.data()),
        data_(from.data),
        depth_(from.blocks.sources),
        row_stride_(from.row_stride),
        column_stride_(from.column_stride),
        row_step_(from.plan.source_step.height * row_stride_),
        column_step_(from.plan.source_step.width * column_stride_),
        tap_row_size_(from.blocks.window.width * tap_size()),
        tap_row_step_(from.plan.tap_step.height * tap_row_size_),
        tap_step_(from.plan.tap_step.width * tap_size()) {
    if constexpr (How == Reading::shuffled) {
      for (int lane = 0; lane < P::width; ++lane) {
        const Index group_start = lane / from.blocks.targets * depth_;
        for (int i = 0; i < P::width; ++i) orders_[i][lane] = (group_start + i) % P::width;
      }
    }
  }

  TINYTENSOR_INLINE void slide(Pixels& pixels, Weight* weights, const TapRows& rows,
                               const Strip& strip, const ChannelBlock& block) const {
    const Index corner =
        rows.first_source * row_stride_ + strip.number * column_step_ + block.source;
    for (const TapRun* run = runs_ + strip.first_run; run != runs_ + strip.end_run; ++run) {
      const Index end = std::min(run->end - strip.number, strip.count + run->length - 1);
      const Index begin = std::max<Index>(run->begin - strip.number, 0);
      if (begin >= end) continue;
      slide_run<longest_run<T>(How)>(pixels, weights, run->length,
                                     {corner + run->first_source * column_stride_,
                                      rows.first_tap * tap_row_size_ + run->first_tap * tap_size(),
                                      rows.count, block.skipped, (1U << end) - (1U << begin)});
    }
  }

 private:
  struct Start {
    Index source;
    Index tap;
    Index rows;
    Index skipped;
    /// A bit for each source that lies in the image, and that the strip needs.
    unsigned present;
  };

  [[nodiscard]] TINYTENSOR_INLINE Index depth() const { return How == Reading::own ? 1 : depth_; }
  [[nodiscard]] TINYTENSOR_INLINE Index tap_size() const { return depth() * P::width; }

  template <int Length>
  TINYTENSOR_INLINE void slide_run(Pixels& pixels, Weight* weights, Index length, Start at) const {
    if constexpr (Length > 1) {
      if (length < Length) return slide_run<Length - 1>(pixels, weights, length, at);
    }
    for (; at.rows > 0; --at.rows, at.source += row_step_, at.tap += tap_row_step_) {
      constexpr int together = How == Reading::shared ? 2 : 1;
      Index i = 0;
      for (; i + together <= depth(); i += together) {
        slide_row<Length, together>(pixels, weights + at.tap + i * P::width, at, i);
      }
      if constexpr (together > 1 && Length == 1) {
        if (i < depth()) slide_row<1, 1>(pixels, weights + at.tap + i * P::width, at, i);
      }
    }
  }

  /// For `Channels` channels of each group, from number `i` on.
  template <int Length, int Channels>
  TINYTENSOR_INLINE void slide_row(Pixels& pixels, Weight* weights, const Start& at,
                                   Index i) const {
    constexpr int count = Length * Channels;
    std::array<P, count> taps;
#pragma GCC unroll 8
    for (int t = 0; t < count; ++t) {
      taps[t] = P::load(weights + t % Length * tap_step_ + t / Length * P::width);
    }
    Index start = How == Reading::shared ? at.source + i : at.source;
    unsigned present = at.present;
    typename P::Bits order{};
    if constexpr (How == Reading::shuffled) order = orders_[at.skipped + i];
      // Sources that lie `Length` apart add to different pixels, so none waits for the one before.
#pragma GCC unroll 8
    for (int first = 0; first < Length; ++first, start += column_step_) {
      Index offset = start;
#pragma GCC unroll 8
      for (int j = first; j < strip_pixels + Length - 1; j += Length) {
        // Hidden from the compiler, which would work out every offset and bit ahead, and spill
        // them.
        asm("" : "+r"(offset), "+r"(present));
        if ((present & (1U << j)) != 0) [[likely]] {
          multiply<Length>(pixels, taps, j, data_ + offset, order);
        }
        offset += Length * column_step_;
      }
    }
    if constexpr (!std::is_const_v<Weight>) {
#pragma GCC unroll 8
      for (int t = 0; t < count; ++t) {
        taps[t].store(weights + t % Length * tap_step_ + t / Length * P::width);
      }
    }
  }

  /// All the products of source number `j`.
  template <int Length, std::size_t Count>
  TINYTENSOR_INLINE static void multiply(Pixels& pixels, std::array<P, Count>& taps, int j,
                                         const T* from, const typename P::Bits& order) {
#pragma GCC unroll 8
    for (int t = 0; t < int{Count}; ++t) {
      const int n = j - t % Length;
      if (n < 0 || n >= strip_pixels) continue;
      const P source = read(from + t / Length, order);
      if constexpr (std::is_const_v<Weight>) {
        pixels[n] = fma(source, taps[t], pixels[n]);
      } else {
        taps[t] = fma(source, pixels[n], taps[t]);
      }
    }
  }

  TINYTENSOR_INLINE static P read(const T* from, [[maybe_unused]] const typename P::Bits& order) {
    if constexpr (How == Reading::own) return P::load(from);
    if constexpr (How == Reading::shuffled) return P::load(from).shuffled(order);
    if constexpr (How == Reading::shared) return P(*from);
  }

  const TapRun* runs_;
  const T* data_;
  Index depth_;
  Index row_stride_;
  Index column_stride_;
  Index row_step_;
  Index column_step_;
  Index tap_row_size_;
  Index tap_row_step_;
  Index tap_step_;
  /// Order `i` gives each lane the source that lies `i` after its group's first.
  typename P::Bits orders_[How == Reading::shuffled ? P::width : 1]{};
};

/// Fetches as much memory as one block of a strip takes.
template <class P, class T>
TINYTENSOR_INLINE void prefetch_block(const T* base, Index offset) {
#pragma GCC unroll 8
  for (Index at = 0; at < strip_pixels * P::width; at += line_bytes / Index{sizeof(T)}) {
    prefetch(base, offset + at);
  }
}

/// Calls `visit(rows, strip, block, its weights, the strip's first target)`. The targets are a
/// channels-last image that is `columns` wide.
template <class P, class T, class Target, class Weight, class Visit>
TINYTENSOR_INLINE void for_each_strip(const StripSources<T>& from, const StripRange& range,
                                      Target* targets, Index columns, Weight* weights,
                                      const Visit& visit) {
  const Index channels = from.blocks.groups * from.blocks.targets;
  const Index density = from.plan.sources_per_target;
  const Index block_size = from.blocks.block_size();
  const ChannelBlock* const blocks = from.blocks.list.data();
  const auto strips = static_cast<Index>(from.plan.strips.size());
  Index row = range.first_strip / strips;
  Index place = range.first_strip % strips;
  for (Index left = range.end_strip - range.first_strip; left > 0; --left) {
    const TapRows rows = from.plan.rows[row];
    const Strip strip = from.plan.strips[place];
    const Index start = (row * columns + strip.first_column) * channels;
    for (Index number = range.first_block; number < range.end_block; ++number) {
      const ChannelBlock& block = blocks[number];
      // A strip walks through dozens of short stretches of memory, which the processor does not
      // foresee. So each block fetches its share of what the next row needs, in the order of
      // memory.
      const Index done = (place * channels + block.first) * strip_pixels;
      prefetch_block<P>(targets, (row + 1) * columns * channels + done);
      for (Index i = 0; i < density; ++i) {
        prefetch_block<P>(from.data, rows.upcoming * from.row_stride + done * density +
                                         i * strip_pixels * P::width);
      }
      visit(rows, strip, block, weights + number * block_size, targets + start + block.first);
    }
    if (++place == strips) {
      place = 0;
      ++row;
    }
  }
}

template <Reading How, class T>
void convolve_strips_by(const StripSources<T>& from, const StripRange& range, T* targets,
                        Index columns, const T* weights, const T* bias) {
  const Index step = from.plan.target_step * from.blocks.groups * from.blocks.targets;
  vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
    const StripSlider<P, How, const T> slider(from);
    const auto convolve = [&](const TapRows& rows, const Strip& strip, const ChannelBlock& block,
                              const T* taps, auto* first) TINYTENSOR_INLINE_LAMBDA {
      const P start = bias == nullptr ? P(0) : P::load(bias + block.first, block.lanes);
      std::array<P, strip_pixels> sums;
#pragma GCC unroll 8
      for (int n = 0; n < strip_pixels; ++n) sums[n] = start;
      slider.slide(sums, taps, rows, strip, block);
      // Part of a vector goes by way of a buffer, so that its code is not unrolled.
      const bool direct = block.lanes == P::width;
      std::array<T, strip_pixels * P::width> buffer;
      T* const to = direct ? first : buffer.data();
      const Index to_step = direct ? step : P::width;
#pragma GCC unroll 8
      for (int n = 0; n < strip_pixels; ++n) {
        if (n >= strip.count) break;
        sums[n].store(to + n * to_step);
      }
      for (Index n = 0; !direct && n < strip.count; ++n) {
        P::load(to + n * P::width).store(first + n * step, block.lanes);
      }
    };
    for_each_strip<P>(from, range, targets, columns, weights, convolve);
  });
}

/// Writes the bias plus the sum over the window to a range of one image of targets.
template <class T>
void convolve_strips(const StripSources<T>& from, const StripRange& range, T* targets,
                     Index columns, const T* weights, const T* bias) {
  const Reading reading = from.blocks.reading;
  const auto convolve = reading == Reading::own        ? &convolve_strips_by<Reading::own, T>
                        : reading == Reading::shuffled ? &convolve_strips_by<Reading::shuffled, T>
                                                       : &convolve_strips_by<Reading::shared, T>;
  convolve(from, range, targets, columns, weights, bias);
}

/// Adds a range of one image's share to the packed gradient of the weights.
template <Reading How, class T>
void correlate_strips(const StripSources<T>& from, const StripRange& range, const T* targets,
                      Index columns, T* weights) {
  const Index step = from.plan.target_step * from.blocks.groups * from.blocks.targets;
  vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
    const StripSlider<P, How, T> slider(from);
    const auto correlate = [&](const TapRows& rows, const Strip& strip, const ChannelBlock& block,
                               T* taps, auto* first) TINYTENSOR_INLINE_LAMBDA {
      const bool direct = block.lanes == P::width;
      std::array<T, strip_pixels * P::width> buffer;
      for (Index n = 0; !direct && n < strip.count; ++n) {
        P::load(first + n * step, block.lanes).store(buffer.data() + n * P::width);
      }
      const T* const start = direct ? first : buffer.data();
      const Index start_step = direct ? step : P::width;
      std::array<P, strip_pixels> pixels;
#pragma GCC unroll 8
      for (int n = 0; n < strip_pixels; ++n) {
        pixels[n] = n < strip.count ? P::load(start + n * start_step) : P(0);
      }
      slider.slide(pixels, taps, rows, strip, block);
    };
    for_each_strip<P>(from, range, targets, columns, weights, correlate);
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
