// Average pooling on the CPU, vectorised over channels.
#pragma once

#include <algorithm>

#include "tinytensor/backend/avg_pool.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// One output of one image. `image` and `output` are offsets into the job's arrays.
template <class P, class T>
TINYTENSOR_INLINE void average_window(const AvgPool<T>& job, Index image, Index output,
                                      Averaging::Span rows, Averaging::Span columns) {
  const Index channels = job.averaging.channels;
  const P divisor = job.averaging.divisor_of(rows, columns);
  for (Index c = 0; c < channels; c += P::width) {
    const Index lanes = channels - c;
    const P share = job.transposed ? P::load(job.from + output + c, lanes) / divisor : P(0);
    P sum = 0;
    for (Index row = rows.first; row < rows.end; ++row) {
      for (Index column = columns.first; column < columns.end; ++column) {
        const Index at = image + (row * job.averaging.window.input.width + column) * channels + c;
        if (job.transposed) {
          (P::load(job.to + at, lanes) + share).store(job.to + at, lanes);
        } else {
          sum = sum + P::load(job.from + at, lanes);
        }
      }
    }
    if (!job.transposed) (sum / divisor).store(job.to + output + c, lanes);
  }
}

template <class T>
void run(const AvgPool<T>& job) {
  const Index channels = job.averaging.channels;
  const Pair size = job.averaging.window.output;
  const Index inputs = job.averaging.window.input_pixels() * channels;
  const Index outputs = job.averaging.window.output_pixels() * channels;
  parallel_for(job.averaging.window.batch, inputs + outputs, [&](Index begin, Index end) {
    if (job.transposed) std::fill(job.to + begin * inputs, job.to + end * inputs, T{0});
    vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index n = begin, output = begin * outputs; n < end; ++n) {
        for (Index row = 0; row < size.height; ++row) {
          const Averaging::Span rows = job.averaging.span(row, true);
          for (Index column = 0; column < size.width; ++column, output += channels) {
            average_window<P>(job, n * inputs, output, rows, job.averaging.span(column, false));
          }
        }
      }
    });
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
