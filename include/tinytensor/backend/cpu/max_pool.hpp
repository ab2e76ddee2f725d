// Max pooling on the CPU, vectorised over channels.
#pragma once

#include <algorithm>
#include <concepts>
#include <limits>
#include <type_traits>

#include "tinytensor/backend/cpu/lookahead.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"
#include "tinytensor/backend/max_pool.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Calls `visit(tap, pixel)` for the taps of one window that fall inside the image.
template <class Visit>
TINYTENSOR_INLINE void for_each_tap(const Window& window, Index output_row, Index output_column,
                                    Visit visit) {
  Index row = output_row * window.stride.height - window.padding.height;
  for (Index i = 0; i < window.size.height; ++i, row += window.dilation.height) {
    if (row < 0 || row >= window.input.height) continue;
    Index column = output_column * window.stride.width - window.padding.width;
    for (Index j = 0; j < window.size.width; ++j, column += window.dilation.width) {
      if (column < 0 || column >= window.input.width) continue;
      visit(i * window.size.width + j, row * window.input.width + column);
    }
  }
}

/// The lanes in which `value` is larger or NaN, as one comparison.
template <class P>
TINYTENSOR_INLINE auto beats(const P& value, const P& best) {
  return where(isnan(value), 1, value) > where(isnan(value), 0, best);
}

/// Integers in the same lanes as `P`'s numbers, so that a mask of one can choose in the other.
template <class P>
using TapsBeside = math::Pack<std::conditional_t<sizeof(typename P::value_type) == 4, Tap, Index>,
                              sizeof(typename P::Vector)>;

template <class Taps>
TINYTENSOR_INLINE Taps load_taps(const Tap* from, Index count) {
  if constexpr (std::same_as<typename Taps::value_type, Tap>) {
    return load_streaming<Taps>(from, count);
  } else {
    Taps taps = 0;
    for (int lane = 0; lane < Taps::width && lane < count; ++lane) taps.v[lane] = from[lane];
    return taps;
  }
}

template <class Taps>
TINYTENSOR_INLINE void store_taps(const Taps& taps, Tap* to, Index count) {
  if constexpr (std::same_as<typename Taps::value_type, Tap>) {
    taps.store(to, count);
  } else {
    for (int lane = 0; lane < Taps::width && lane < count; ++lane) {
      to[lane] = static_cast<Tap>(taps.v[lane]);
    }
  }
}

template <class T>
void max_pool_image(const Window window, Index channels, T* output, Tap* winner, const T* input) {
  vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
    using Taps = TapsBeside<P>;
    for (Index row = 0, at = 0; row < window.output.height; ++row) {
      for (Index column = 0; column < window.output.width; ++column, at += channels) {
        for (Index c = 0; c < channels; c += P::width) {
          P best = -std::numeric_limits<T>::infinity();
          Taps best_tap = -1;
          bool first = true;
          for_each_tap(window, row, column, [&](Index tap, Index pixel) TINYTENSOR_INLINE_LAMBDA {
            const P value = load_streaming<P>(input + pixel * channels + c, channels - c);
            const typename Taps::Mask wins{beats(value, best).lanes};
            best_tap = first ? Taps(tap) : where(wins, tap, best_tap);
            best = maximum(value, best);
            first = false;
          });
          prefetch_ahead(output + at + c);
          prefetch_ahead(winner + at + c);
          best.store(output + at + c, channels - c);
          store_taps(best_tap, winner + at + c, channels - c);
        }
      }
    }
  });
}

template <class T>
void unpool_image(const Window window, Index channels, T* input, const Tap* winner,
                  const T* output) {
  std::fill_n(input, window.input_pixels() * channels, T{0});
  vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
    for (Index row = 0, at = 0; row < window.output.height; ++row) {
      for (Index column = 0; column < window.output.width; ++column, at += channels) {
        for (Index c = 0; c < channels; c += P::width) {
          const P gradient = load_streaming<P>(output + at + c, channels - c);
          const auto best_tap = load_taps<TapsBeside<P>>(winner + at + c, channels - c);
          for_each_tap(window, row, column, [&](Index tap, Index pixel) TINYTENSOR_INLINE_LAMBDA {
            T* const sum = input + pixel * channels + c;
            const typename P::Mask won{(best_tap == tap).lanes};
            (P::load(sum, channels - c) + where(won, gradient, 0)).store(sum, channels - c);
          });
        }
      }
    }
  });
}

template <class T>
void run(const MaxPool<T>& job) {
  const Index inputs = job.window.input_pixels() * job.channels;
  const Index outputs = job.window.output_pixels() * job.channels;
  parallel_for(job.window.batch, outputs * job.window.taps(), [&](Index begin, Index end) {
    for (Index n = begin; n < end; ++n) {
      max_pool_image(job.window, job.channels, job.output + n * outputs, job.winner + n * outputs,
                     job.input + n * inputs);
    }
  });
}

template <class T>
void run(const MaxPoolGradient<T>& job) {
  const Index inputs = job.window.input_pixels() * job.channels;
  const Index outputs = job.window.output_pixels() * job.channels;
  parallel_for(job.window.batch, outputs * job.window.taps(), [&](Index begin, Index end) {
    for (Index n = begin; n < end; ++n) {
      unpool_image(job.window, job.channels, job.input + n * inputs, job.winner + n * outputs,
                   job.output + n * outputs);
    }
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
