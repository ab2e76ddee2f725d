// The 3 x 3 weights of Winograd's convolution: measured, transformed and packed, for many uses.
//
// The transforms multiply each pixel of a window by every tap, and let the wrong products cancel.
// Their rounding stays. That is harmless if the output's own terms are about as large, and is not
// if the window's large elements all meet weights near zero. So each filter's *weak* weights are
// counted here. A window is then safe if its bulk is spread over more elements than that.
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

/// Holds its own copy of the weights. It serves images of any size, on any number of threads at
/// once, under the instruction set that it was made with.
template <class T>
class Filters {
 public:
  Filters(const Images<T>& weight, Index out_channels, Index in_channels)
      : columns_(out_channels),
        channels_(in_channels),
        pitch_(round_up(in_channels, columns_.tiles.vector_width)),
        plain_(columns_.panels * columns_.width * taps * in_channels),
        transformed_(columns_.panels * points * point_stride()),
        channel_scales_(pitch_) {
    const Index panels = columns_.panels;
    const Index cost = 2 * columns_.width * taps * channels_;
    const Scratch<T> filter_factors(panels * columns_.width);
    const Scratch<T> partial_scales(panels * channels_);
    const Scratch<T> weak(panels);
    parallel_for(panels, cost, [&](Index begin, Index end) {
      for (Index panel = begin; panel < end; ++panel) {
        pack(weight, panel);
        measure(panel, filter_factors.data(), partial_scales.data() + panel * channels_);
      }
    });
    if (!add_up_scales(partial_scales.data())) return;
    parallel_for(panels, cost, [&](Index begin, Index end) {
      for (Index panel = begin; panel < end; ++panel) {
        weak.data()[panel] = most_weak(panel, filter_factors.data());
        transform_panel(panel);
      }
    });
    // By Cauchy and Schwarz, what then lies on the other weights is at least the window's norm.
    const T root = std::sqrt(*std::max_element(weak.data(), weak.data() + panels)) + 1;
    least_spread_ = std::max<T>(root * root, 8);
    // Below this a channel would count for nothing, though its pixels can overflow a transform.
    for (Index c = 0; c < channels_; ++c) {
      channel_scales_.data()[c] = std::max(channel_scales_.data()[c], T(1e-15));
    }
  }

  /// False if few windows could be safe: the weights are sparse, huge or not finite.
  [[nodiscard]] bool usable() const {
    return 2 * least_spread_ <= static_cast<T>(taps * channels_);
  }
  /// A window is safe if `(sum |x|)^2 / sum x^2` reaches this, where each element is multiplied by
  /// its channel's scale. For n equal elements among zeros, that ratio is n.
  [[nodiscard]] T least_spread() const { return least_spread_; }
  [[nodiscard]] const T* channel_scales() const { return channel_scales_.data(); }

  [[nodiscard]] const Columns<T>& columns() const { return columns_; }
  [[nodiscard]] Index in_channels() const { return channels_; }
  /// A panel with a row for each tap of the first channel, then of the second, and so on.
  [[nodiscard]] T* plain(Index panel) const {
    return plain_.data() + panel * columns_.width * taps * channels_;
  }
  /// For each point, a panel with a row for each channel. The next panel's follow.
  [[nodiscard]] T* transformed(Index panel) const {
    return transformed_.data() + panel * points * point_stride();
  }
  /// A spare row keeps the points in different sets of the cache.
  [[nodiscard]] Index point_stride() const { return (channels_ + 1) * columns_.width; }

 private:
  static constexpr T smallest = std::numeric_limits<T>::min();

  void pack(const Images<T>& weight, Index panel) const {
    const Shape& strides = weight.strides;
    constexpr Index step = 32;
    const Axis elements = Axis::nested({{channels_, strides[1]}, {3, strides[2]}, {3, strides[3]}});
    std::array<Index, Columns<T>::most_width> filters;
    Axis(columns_.count, strides[0])
        .list(panel * columns_.width, columns_.in(panel), filters.data());
    for (Index row = 0; row < elements.size(); row += taps * step) {
      const Panels<T> block{plain(panel) + row * columns_.padded(panel),
                            std::min(taps * step, elements.size() - row), columns_.in(panel),
                            columns_.width, columns_.tiles.vector_width};
      pack_block(block, weight.data, elements, row, filters.data(), strides[0] == 1);
    }
  }

  /// Weights are compared once each filter and each channel has been brought to the same size. This
  /// writes the factor for each of a panel's filters, and the panel's part of each channel's scale.
  void measure(Index panel, T* factors, T* scales) const {
    vectorized<T>([=, weights = plain(panel), factors = factors + panel * columns_.width,
                   width = columns_.padded(panel), channels = channels_]<class P>()
                      TINYTENSOR_INLINE_LAMBDA {
                        const auto size = [&](Index c, Index j) TINYTENSOR_INLINE_LAMBDA {
                          P sum = 0;
#pragma GCC unroll 9
                          for (Index t = 0; t < taps; ++t)
                            sum = sum + abs(P::load(weights + (c * taps + t) * width + j));
                          return sum;
                        };
                        for (Index j = 0; j < width; j += P::width) {
                          P sum = smallest;
                          for (Index c = 0; c < channels; ++c) sum = sum + size(c, j);
                          // With smaller weights, no safe window can overflow.
                          where(sum < 1e12, 1 / sum, NAN).store(factors + j);
                        }
                        for (Index c = 0; c < channels; ++c) {
                          P sum = 0;
                          for (Index j = 0; j < width; j += P::width)
                            sum = fma(size(c, j), P::load(factors + j), sum);
                          scales[c] = sum_lanes(sum);
                        }
                      });
  }

  /// Returns whether the scales are numbers.
  bool add_up_scales(const T* partial) const {
    T* const scales = channel_scales_.data();
    std::fill_n(scales, pitch_, T{0});
    for (Index panel = 0; panel < columns_.panels; ++panel) {
      for (Index c = 0; c < channels_; ++c) scales[c] += partial[panel * channels_ + c];
    }
    return !std::isnan(scales[0]);
  }

  /// The most weak weights in any filter of a panel. A weight is weak if it is far below the
  /// filter's mean, or if its tap, over all channels, is well below another: a bright pixel meets
  /// all of those at once. All are weak if one outweighs the norm of the rest several times.
  T most_weak(Index panel, const T* factors) const {
    const auto count = static_cast<T>(taps * channels_);
    T most = 0;
    vectorized<T>([=, &most, weights = plain(panel), factors = factors + panel * columns_.width,
                   scales = channel_scales(), width = columns_.padded(panel),
                   channels = channels_]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index j = 0; j < width; j += P::width) {
        const auto for_each_weight = [&](const auto& visit) TINYTENSOR_INLINE_LAMBDA {
          for (Index c = 0; c < channels; ++c) {
            if (scales[c] < smallest) continue;
            const P factor = P::load(factors + j);
            const P even = 1 / scales[c];
#pragma GCC unroll 9
            for (Index t = 0; t < taps; ++t) {
              visit(t, abs(P::load(weights + (c * taps + t) * width + j)) * factor * even);
            }
          }
        };
        std::array<P, taps> sums;
        std::array<P, 3> peaks;
        for (P& each : sums) each = 0;
        for (P& each : peaks) each = 0;
        for_each_weight([&](Index t, const P& size) TINYTENSOR_INLINE_LAMBDA {
          sums[t] = sums[t] + size;
          peaks[t % 3] = larger(peaks[t % 3], size);
        });
        P total = 0;
        P strongest = 0;
        for (const P& sum : sums) {
          total = total + sum;
          strongest = larger(strongest, sum);
        }
        const P limit = total / (128 * count);
        P weak = 0;
        for_each_weight([&](Index /*t*/, const P& size) TINYTENSOR_INLINE_LAMBDA {
          weak = weak + where(size < limit, P(1), 0);
        });
        P in_weak_taps = 0;
        for (const P& sum : sums) {
          in_weak_taps = in_weak_taps + where(sum * 12 < strongest, P(channels), 0);
        }
        const P peak = larger(larger(peaks[0], peaks[1]), peaks[2]);
        weak = where(peak * std::sqrt(count) > total * 4, count, larger(weak, in_weak_taps));
        most = std::max(most, max_lanes(weak));
      }
    });
    return most;
  }

  void transform_panel(Index panel) const {
    vectorized<T>([weights = plain(panel), out = transformed(panel), stride = point_stride(),
                   width = columns_.padded(panel),
                   channels = channels_]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index c = 0; c < channels; ++c) {
        for (Index k = 0; k < width; k += P::width) {
          const T* const from = weights + c * taps * width + k;
          T* const to = out + c * width + k;
          transform<FromTaps, P, 3, 4>(
              [&](Index i, Index j)
                  TINYTENSOR_INLINE_LAMBDA { return P::load(from + (3 * i + j) * width); },
              [&](Index i, Index j, const P& value)
                  TINYTENSOR_INLINE_LAMBDA { value.store(to + (4 * i + j) * stride); });
        }
      }
    });
  }

  Columns<T> columns_;
  Index channels_;
  Index pitch_;
  Scratch<T> plain_;
  Scratch<T> transformed_;
  Scratch<T> channel_scales_;
  T least_spread_ = std::numeric_limits<T>::infinity();
};

}  // namespace winograd
}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
