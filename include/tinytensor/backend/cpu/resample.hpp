// Resampling on the CPU, vectorised over the inner dimension.
#pragma once

#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"
#include "tinytensor/backend/resample.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Writes to `out` the `inner` elements of one output, whose inputs start at `in`.
template <class P, class T>
TINYTENSOR_INLINE void resample_row(const Resample<T>& job, T* out, const T* in, Index output) {
  const Index inner = job.extent.inner;
  for (Index i = 0; i < inner; i += P::width) {
    P sum = 0;
    for (Index k = job.starts[output]; k < job.starts[output + 1]; ++k) {
      sum = sum + P(job.weights[k]) * P::load(in + job.sources[k] * inner + i, inner - i);
    }
    sum.store(out + i, inner - i);
  }
}

template <class T>
void run(const Resample<T>& job) {
  const Index inner = job.extent.inner;
  parallel_for(job.extent.outer * job.outputs, 4 + inner, [&](Index begin, Index end) {
    vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
      Index first = begin / job.outputs * job.extent.count * inner;
      for (Index row = begin, output = begin % job.outputs; row < end; ++row) {
        if (inner == 1) {
          job.out[row] = job.element(first, output);
        } else {
          resample_row<P>(job, job.out + row * inner, job.in + first, output);
        }
        if (++output < job.outputs) continue;
        output = 0;
        first += job.extent.count * inner;
      }
    });
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
