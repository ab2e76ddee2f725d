// Winograd's convolution. An output whose window is not safe for it is summed directly instead.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "tinytensor/backend/cpu/winograd_filters.hpp"
#include "tinytensor/backend/cpu/winograd_tiles.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {
namespace winograd {

/// Adds the bias, which may be null, to the sums of the channels from `channel` to `end - 1`.
template <class P, class T>
TINYTENSOR_INLINE P with_bias(const P& sums, const T* bias, Index channel, Index end) {
  return bias == nullptr ? sums : sums + P::load(bias + channel, end - channel);
}

/// Tells which windows of a band are safe; see winograd_filters.hpp. Those that hold a huge,
/// infinite or NaN element are not.
template <class T>
class WindowTest {
 public:
  WindowTest(const Filters<T>& filters, Index width, Index rows)
      : filters_(filters), width_(width), plane_(rows * width + slack), room_(3 * plane_) {}

  TINYTENSOR_NOINLINE void measure(const Band<T>& band) const {
    // Squares of less than this could underflow.
    const T tiny = std::sqrt(std::numeric_limits<T>::min()) * 1000;
    vectorized<T>([=, data = band.data(), pitch = band.pitch(), pixels = band.pixels(),
                   scales = filters_.channel_scales(), share = 1 / filters_.least_spread(),
                   width = width_, margins = room_.data(), sums = room_.data() + plane_,
                   squares = room_.data() + 2 * plane_]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index pixel = 0; pixel < pixels; ++pixel) {
        P sum = 0;
        P square = 0;
        for (Index c = 0; c < pitch; c += P::width) {
          const P x = P::load(data + pixel * pitch + c) * P::load(scales + c);
          sum = sum + abs(x);
          square = fma(x, x, square);
        }
        sums[pixel] = sum_lanes(sum);
        squares[pixel] = sum_lanes(square);
      }
      P(0).store(sums + pixels);
      P(0).store(squares + pixels);
      for (Index pixel = 0; pixel < pixels - 2 * width - 2; pixel += P::width) {
        const auto over_window = [&](const T* plane) TINYTENSOR_INLINE_LAMBDA {
          P total = 0;
#pragma GCC unroll 9
          for (Index t = 0; t < taps; ++t)
            total = total + P::load(plane + pixel + t / 3 * width + t % 3);
          return total;
        };
        const P sum = over_window(sums);
        where(sum == 0, 0, sum * share - over_window(squares) / sum - tiny).store(margins + pixel);
      }
    });
  }

  /// For the window that starts at this pixel.
  [[nodiscard]] bool safe(Index pixel) const { return room_.data()[pixel] >= 0; }

 private:
  /// The widest pack.
  static constexpr Index slack = 16;

  const Filters<T>& filters_;
  Index width_;
  Index plane_;
  Scratch<T> room_;
};

/// Computes one thread's share. It reads a band, sorts its outputs into a block of tiles and a
/// block of single windows, and computes each block when it is full.
template <class T>
class Convolver {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): the blocks are filled before use.
  Convolver(const ConvolutionShape& shape, T* output, const Images<T>& input,
            const Filters<T>& filters, const T* bias, const Share& share)
      : shape_(shape),
        output_(output),
        filters_(filters),
        bias_(bias),
        share_(share),
        tiling_(shape),
        strips_(tiling_.per_band(share.end_strip - share.first_strip)),
        band_(tiling_, input, shape.in_channels, shape.input, shape.padding, strips_),
        test_(filters, tiling_.width(), tiling_.most_rows(strips_)),
        pixels_(block + spare, band_.pitch()),
        sums_(block + spare, std::min(group(), filters.columns().panels) * filters.columns().width),
        pixel_rows_({block + spare, pixels_.pitch()}),
        sum_rows_({block + spare, sums_.pitch()}),
        channels_({shape.in_channels, 1}),
        window_(
            Axis::nested({{shape.in_channels, 1}, {3, band_.row_pitch()}, {3, band_.pitch()}})) {}

  void run() {
    for (Index first = share_.first_strip; first < share_.end_strip; first += strips_) {
      const Index end = std::min(first + strips_, share_.end_strip);
      band_.read(first, end);
      test_.measure(band_);
      Index left = (end - first) * tiling_.across;
      next_band_ = band_.upcoming(std::min(end + strips_, share_.end_strip));
      next_band_.pace(ceil_div(left, block) * (share_.end_panel - share_.first_panel) * points);
      for (Index strip = first; strip < end; ++strip) {
        const Index y = strip % tiling_.down * 2;
        const Index row = strip / tiling_.down * shape_.output.height + y;
        const Index corner = band_.corner(strip);
        for (Index x = 0; x < shape_.output.width; x += 2) {
          add_tile(corner + x, row * shape_.output.width + x,
                   {shape_.output.height - y, shape_.output.width - x});
          if (--left > spare && tiles_ >= block) compute_tiles();
        }
      }
      if (tiles_ > 0) compute_tiles();
      if (windows_ > 0) compute_windows();
    }
  }

 private:
  /// The tiles or windows that are computed together. The last few tiles of a band join the block
  /// before them, rather than go through all the weights on their own.
  static constexpr Index block = 48;
  static constexpr Index spare = 12;
  /// The target of an output that is beyond the image, or is summed directly.
  static constexpr Index nowhere = -1;

  /// How many panels are multiplied before their sums are stored.
  [[nodiscard]] Index group() const { return Columns<T>::most_width / filters_.columns().width; }

  /// The tile's first pixel in the band and in the output, and how much of the image is left.
  void add_tile(Index corner, Index target, Pair rest) {
    Index* const targets = tile_targets_[tiles_].data();
    const Index right = shape_.out_channels;
    const Index below = shape_.output.width * right;
    Index unsafe = 0;
#pragma GCC unroll 4
    for (Index i = 0; i < 4; ++i) {
      const bool inside = i / 2 < rest.height && i % 2 < rest.width;
      targets[i] = inside ? target * right + i / 2 * below + i % 2 * right : nowhere;
      if (inside && !test_.safe(corner + i / 2 * tiling_.width() + i % 2)) ++unsafe;
    }
    // A tile costs about as much as two windows.
    const bool whole = unsafe > 1;
    for (Index i = 0; i < 4 && unsafe > 0; ++i) {
      const Index start = corner + i / 2 * tiling_.width() + i % 2;
      if (targets[i] == nowhere || (!whole && test_.safe(start))) continue;
      window_starts_[windows_] = start * band_.pitch();
      window_targets_[windows_] = std::exchange(targets[i], nowhere);
      if (++windows_ == block) compute_windows();
    }
    if (!whole) corners_[tiles_++] = corner;
  }

  TINYTENSOR_NOINLINE void compute_tiles() {
    const Columns<T>& columns = filters_.columns();
    transform_pixels(pixels_, band_, corners_.data(), tiles_);
    for (Index first = share_.first_panel; first < share_.end_panel; first += group()) {
      const Index end = std::min(first + group(), share_.end_panel);
      for (Index panel = first; panel < end; ++panel) {
        const T* const weights = filters_.transformed(panel);
        const Index stride = filters_.point_stride();
        const bool cached = columns.stay_cached(stride);
        columns.multiply({.count = points,
                          .a = {pixels_.at(0), pixels_.stride()},
                          .a_rows = pixel_rows_.data(),
                          .rows = tiles_,
                          .a_depth = channels_.data(),
                          .depth = shape_.in_channels,
                          .b = {weights, stride},
                          .panel = panel,
                          .c = {sums_.at(0) + (panel - first) * columns.width, sums_.stride()},
                          .c_rows = sum_rows_.data(),
                          .upcoming = Lookahead(weights + stride, cached ? 0 : points * stride)},
                         [&](Index point) { fetch_images(panel, point); });
      }
      store_tiles(first * columns.width, std::min(end * columns.width, columns.count));
    }
    tiles_ = 0;
  }

  /// While the products keep the processor busy, a little of the next band is fetched, and of the
  /// outputs that are about to be stored.
  void fetch_images(Index panel, Index point) {
    next_band_.step();
    const Index width = filters_.columns().width;
    for (Index tile = point; tile < tiles_; tile += points) {
      for (Index k = 0; k < width; k += line_bytes / Index{sizeof(T)}) {
#pragma GCC unroll 4
        for (const Index target : tile_targets_[tile])
          prefetch(output_, target + panel * width + k);
      }
    }
  }

  /// Finishes the channels from `begin` to `end - 1`.
  void store_tiles(Index begin, Index end) const {
    vectorized<T>([=, output = output_, bias = bias_, count = tiles_,
                   targets = tile_targets_.data(), sums = sums_.at(0), pitch = sums_.pitch(),
                   stride = sums_.stride()]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index tile = 0; tile < count; ++tile) {
        for (Index k = begin; k < end; k += P::width) {
          const T* const from = sums + tile * pitch + k - begin;
          transform<ToOutputs, P, 4, 2>(
              [&](Index i, Index j)
                  TINYTENSOR_INLINE_LAMBDA { return P::load(from + (4 * i + j) * stride); },
              [&](Index i, Index j, const P& value) TINYTENSOR_INLINE_LAMBDA {
                const Index target = targets[tile][2 * i + j];
                if (target == nowhere) return;
                with_bias(value, bias, k, end).store(output + target + k, end - k);
              });
        }
      }
    });
  }

  TINYTENSOR_NOINLINE void compute_windows() {
    const Columns<T>& columns = filters_.columns();
    for (Index panel = share_.first_panel; panel < share_.end_panel; ++panel) {
      columns.multiply({.count = 1,
                        .a = {band_.data()},
                        .a_rows = window_starts_.data(),
                        .rows = windows_,
                        .a_depth = window_.data(),
                        .depth = taps * shape_.in_channels,
                        .b = {filters_.plain(panel)},
                        .panel = panel,
                        .c = {sums_.at(0)},
                        .c_rows = sum_rows_.data()},
                       [](Index /*point*/) {});
      store_windows(panel * columns.width, panel * columns.width + columns.in(panel));
    }
    windows_ = 0;
  }

  void store_windows(Index begin, Index end) const {
    vectorized<T>([=, output = output_, bias = bias_, count = windows_,
                   targets = window_targets_.data(), sums = sums_.at(0),
                   pitch = sums_.pitch()]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index window = 0; window < count; ++window) {
        for (Index k = begin; k < end; k += P::width) {
          const Index at = targets[window] + k;
          with_bias(P::load(sums + window * pitch + k - begin), bias, k, end)
              .store(output + at, end - k);
        }
      }
    });
  }

  const ConvolutionShape& shape_;
  T* output_;
  const Filters<T>& filters_;
  const T* bias_;
  Share share_;
  Tiling tiling_;
  /// The strips in a band.
  Index strips_;
  Band<T> band_;
  WindowTest<T> test_;
  PointMatrices<T> pixels_;
  PointMatrices<T> sums_;
  Offsets pixel_rows_;
  Offsets sum_rows_;
  Offsets channels_;
  Offsets window_;
  Lookahead next_band_;

  Index tiles_ = 0;
  std::array<Index, block + spare> corners_;
  std::array<std::array<Index, 4>, block + spare> tile_targets_;
  Index windows_ = 0;
  std::array<Index, block> window_starts_;
  std::array<Index, block> window_targets_;
};

/// Writes the output channels-last. The shape `pays`, and the filters are `usable`.
template <class T>
void convolve(const ConvolutionShape& shape, T* output, const Images<T>& input,
              const Filters<T>& filters, const T* bias) {
  Shares(Tiling(shape), shape.in_channels, filters.columns())
      .for_each([&](Index /*which*/, const Share& share) {
        Convolver<T>(shape, output, input, filters, bias, share).run();
      });
}

/// Does the job and returns true, if tiles suit its shape and its weights.
template <class T>
bool try_to_run(const Convolution<T>& job) {
  if (!pays<T>(job.shape, 750)) return false;
  const Filters<T> filters(job.weight, job.shape.out_channels, job.shape.in_channels);
  if (filters.usable()) convolve(job.shape, job.output, job.input, filters, job.bias);
  return filters.usable();
}

}  // namespace winograd
}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
