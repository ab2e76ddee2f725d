// Keeps the weight's gradient by Winograd's tiles about as exact as a direct sum.
//
// The transforms mix the terms of the nine taps that join one input and one output channel, and no
// others. So each tap gets a rounding error in proportion to the largest of those sums. That is
// harmless if the tap is nearly as large itself, or if its terms are, since a direct sum would then
// round as much. Most taps pass the first test. For the others, which are *in doubt*, the terms are
// gone through until they prove large enough, which usually takes a few rows of one image. If they
// never do, their direct sum is the result.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tinytensor/backend/cpu/math.hpp"
#include "tinytensor/backend/cpu/winograd_tiles.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {
namespace winograd {

/// The output's gradient, from channel `first` on.
template <class T>
Images<T> output_of(const ConvolutionWeightGradient<T>& job, Index first = 0) {
  const Pair size = job.shape.output;
  return {job.output + first,
          channels_last_strides({1, job.shape.out_channels, size.height, size.width})};
}

/// Estimates the share of some images' elements that are not negligible, from a few pixels.
template <class T>
double density(const Images<T>& images, Index batch, Index channels, Pair size) {
  constexpr Index samples = 64;
  const Shape& strides = images.strides;
  const auto for_each_size = [&](const auto& visit) {
    for (Index i = 0; i < samples; ++i) {
      // Steps by primes cover any image about evenly.
      const T* const pixel = images.data + i * batch / samples * strides[0] +
                             i * 7919 % size.height * strides[2] +
                             (i * 104729 + i / 8) % size.width * strides[3];
      for (Index c = 0; c < channels; ++c) visit(std::abs(pixel[c * strides[1]]));
    }
  };
  T most = 0;
  for_each_size([&](T value) { most = std::max(most, value); });
  Index count = 0;
  for_each_size([&](T value) { count += static_cast<Index>(value > most * T(1e-6)); });
  return static_cast<double>(count) / static_cast<double>(samples * channels);
}

/// Whether a tap has so few terms that a direct sum would hardly round at all.
template <class T>
bool has_few_terms(const ConvolutionWeightGradient<T>& job) {
  const ConvolutionShape& shape = job.shape;
  if (shape.input_pixels() == 0) return true;
  return density(job.input, shape.batch, shape.in_channels, shape.input) *
             density(output_of(job), shape.batch, shape.out_channels, shape.output) *
             static_cast<double>(shape.batch * shape.output_pixels()) <
         64;
}

/// Cuts the output's gradient into *pieces*, a few rows of one image each, and lists those that
/// seem large first. Where a few samples hold most of a gradient, they settle most doubts.
template <class T>
class Pieces {
 public:
  explicit Pieces(const ConvolutionWeightGradient<T>& job)
      : rows_(rows_for(job.shape)),
        per_image_(ceil_div(job.shape.output.height, rows_)),
        count_(job.shape.batch * per_image_),
        order_(count_) {
    const ConvolutionShape& shape = job.shape;
    const Scratch<T> sizes(count_);
    T mean = 0;
    for (Index piece = 0; piece < count_; ++piece) {
      const Index row = std::min(piece % per_image_ * rows_ + rows_ / 2, shape.output.height - 1);
      const Index pixel = piece / per_image_ * shape.output_pixels() + row * shape.output.width +
                          shape.output.width / 2;
      T size = 0;
      for (Index k = 0; k < shape.out_channels; ++k) {
        size += std::abs(job.output[pixel * shape.out_channels + k]);
      }
      sizes.data()[piece] = size;
      mean += size / static_cast<T>(count_);
    }
    Index front = 0;
    Index back = count_;
    for (Index piece = 0; piece < count_; ++piece) {
      order_.data()[sizes.data()[piece] > 2 * mean ? front++ : --back] = piece;
    }
  }

  [[nodiscard]] Index count() const { return count_; }
  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index image(Index place) const { return order_.data()[place] / per_image_; }
  [[nodiscard]] Index top(Index place) const { return order_.data()[place] % per_image_ * rows_; }

 private:
  /// About as many pixels as settle a doubt among terms of one size.
  static Index rows_for(const ConvolutionShape& shape) {
    const Index pixels = std::clamp<Index>(shape.batch * shape.output_pixels() / 32, 64, 512);
    return even_step(shape.output.height, ceil_div(pixels, shape.output.width), 1);
  }

  Index rows_;
  Index per_image_;
  Index count_;
  Scratch<Index> order_;
};

/// One piece, with a plane for each channel. The channels of a cache line are copied
/// when one of them is first asked for. Around the image a plane holds zeros.
template <class T>
class Planes {
 public:
  /// A plane has `rows` rows of `width` pixels, and the image begins `left` pixels into each.
  Planes(const Images<T>& images, Index channels, Pair size, Index rows, Index width, Index left)
      : images_(images),
        channels_(channels),
        size_(size),
        rows_(rows),
        width_(width),
        left_(left),
        stride_(round_up(rows * width + 2, overrun) + overrun + line),
        room_(channels * stride_),
        holds_(ceil_div(channels, line)) {
    std::fill_n(room_.data(), channels * stride_, T{0});
    std::fill_n(holds_.data(), ceil_div(channels, line), 0);
  }

  void move_to(Index image, Index top) {
    ++moves_;
    image_ = image;
    top_ = top;
  }

  TINYTENSOR_INLINE const T* of(Index channel) {
    if (holds_.data()[channel / line] != moves_) read(channel / line * line);
    return room_.data() + channel * stride_;
  }

 private:
  static constexpr Index line = 16;
  /// How far past a plane its readers may go: two of the widest packs.
  static constexpr Index overrun = 32;

  TINYTENSOR_NOINLINE void read(Index first) {
    static constexpr std::array<Index, line> in_order{0, 1, 2,  3,  4,  5,  6,  7,
                                                      8, 9, 10, 11, 12, 13, 14, 15};
    holds_.data()[first / line] = moves_;
    const Shape& strides = images_.strides;
    const Index count = std::min(line, channels_ - first);
    const std::array<Index, 4> pixels{0, strides[3], 2 * strides[3], 3 * strides[3]};
    for (Index y = top_; y < top_ + rows_; ++y) {
      T* const to = room_.data() + first * stride_ + (y - top_) * width_ + left_;
      if (y < 0 || y >= size_.height) {
        for (Index c = 0; c < count; ++c) std::fill_n(to + c * stride_, size_.width, T{0});
        continue;
      }
      const T* const from =
          images_.data + image_ * strides[0] + first * strides[1] + y * strides[2];
      Index done = 0;
      for (; strides[1] == 1 && done + 4 <= size_.width; done += 4) {
        pack_four_columns(to + done, stride_, in_order.data(), from + done * pixels[1],
                          pixels.data(), count);
      }
      for (Index c = 0; c < count && done < size_.width; ++c) {
        const T* const channel = from + c * strides[1];
        for (Index x = done; x < size_.width; ++x) to[c * stride_ + x] = channel[x * pixels[1]];
      }
    }
  }

  Images<T> images_;
  Index channels_;
  Pair size_;
  Index rows_;
  Index width_;
  Index left_;
  Index stride_;
  Scratch<T> room_;
  /// The move at which each line's planes were copied.
  Scratch<Index> holds_;
  Index moves_ = 0;
  Index image_ = 0;
  Index top_ = 0;
};

/// Finds the taps that are in doubt, and settles them.
template <class T>
class Doubts {
 public:
  /// It takes up to `channels` input channels at a time.
  Doubts(const ConvolutionWeightGradient<T>& job, const Pieces<T>& pieces, Index channels)
      : job_(job),
        pieces_(pieces),
        width_(job.shape.output.width + 2),
        input_(job.input, job.shape.in_channels, job.shape.input, pieces.rows() + 2, width_,
               job.shape.padding.width),
        output_(output_of(job), job.shape.out_channels, job.shape.output, pieces.rows(), width_, 0),
        places_(job.shape.out_channels + 1),
        list_(taps * channels * job.shape.out_channels) {}

  /// `sizes` is what `write_taps` wrote for these channels.
  TINYTENSOR_NOINLINE void settle(Index begin, Index end, const T* sizes) {
    const ConvolutionShape& shape = job_.shape;
    count_ = 0;
    for (Index c = begin; c < end; ++c) find(c, sizes + (c - begin) * shape.out_channels);
    for (Index place = 0; place < pieces_.count() && count_ > 0; ++place) {
      input_.move_to(pieces_.image(place), pieces_.top(place) - shape.padding.height);
      output_.move_to(pieces_.image(place), pieces_.top(place));
      add_terms();
    }
    for (Index i = 0; i < count_; ++i) {
      const Doubt& doubt = list_.data()[i];
      job_.weight[(doubt.tap * shape.in_channels + doubt.in) * shape.out_channels + doubt.out] =
          static_cast<T>(doubt.sum);
    }
  }

 private:
  /// How far a tap, or the norm of its terms, may be below the largest point.
  static constexpr T leeway = 8;

  struct Doubt {
    int in;
    int out;
    int tap;
    /// What the squares of the terms still have to reach.
    T missing;
    double sum;
  };

  void find(Index c, const T* sizes) {
    const Index outs = job_.shape.out_channels;
    int* const places = places_.data();
    for (Index tap = 0; tap < taps; ++tap) {
      const T* const values = job_.weight + (tap * job_.shape.in_channels + c) * outs;
      // Without a branch, which would often be mispredicted.
      Index found = 0;
#pragma GCC unroll 4
      for (Index k = 0; k < outs; ++k) {
        places[found] = static_cast<int>(k);
        found += static_cast<Index>(std::abs(values[k]) * leeway < sizes[k]);
      }
      for (Index i = 0; i < found; ++i) {
        // Where squares could overflow or underflow, none are enough.
        const T norm = sizes[places[i]] / leeway;
        const T missing =
            norm > T(1e-15) && norm < T(1e15) ? norm * norm : std::numeric_limits<T>::quiet_NaN();
        list_.data()[count_++] = {static_cast<int>(c), places[i], static_cast<int>(tap), missing,
                                  0};
      }
    }
  }

  /// Adds the current piece's terms to each doubt, and drops those that this settles.
  void add_terms() {
    vectorized<T>([this, list = list_.data(), count = count_,
                   length = pieces_.rows() * width_]<class P>() TINYTENSOR_INLINE_LAMBDA {
      Index kept = 0;
      for (Index i = 0; i < count; ++i) {
        Doubt doubt = list[i];
        const T* const x = input_.of(doubt.in) + doubt.tap / 3 * width_ + doubt.tap % 3;
        const T* const y = output_.of(doubt.out);
        std::array<P, 2> sums{0, 0};
        std::array<P, 2> squares{0, 0};
        for (Index p = 0; p < length; p += 2 * P::width) {
#pragma GCC unroll 2
          for (Index half = 0; half < 2; ++half) {
            const P term = P::load(x + p + half * P::width) * P::load(y + p + half * P::width);
            sums[half] = sums[half] + term;
            squares[half] = fma(term, term, squares[half]);
          }
        }
        doubt.sum += sum_lanes(sums[0] + sums[1]);
        doubt.missing -= sum_lanes(squares[0] + squares[1]);
        list[kept] = doubt;
        kept += static_cast<Index>(!(doubt.missing <= 0));
      }
      count_ = kept;
    });
  }

  const ConvolutionWeightGradient<T>& job_;
  const Pieces<T>& pieces_;
  Index width_;
  Planes<T> input_;
  Planes<T> output_;
  Scratch<int> places_;
  Scratch<Doubt> list_;
  Index count_ = 0;
};

}  // namespace winograd
}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
