// Adds one tensor to a strided part of another, in one pass.
#pragma once

#include "tinytensor/backend/copy.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

template <class T>
void run(const Accumulate<T>& job) {
  const auto steps = job.loop.steps();
  parallel_for(job.count, 1, [&](Index begin, Index end) {
    job.loop.for_each_row(begin, end, [&](const auto& offsets, Index length) {
      T* const sum = job.to + offsets[0];
      const T* const term = job.from + offsets[1];
      if (steps[0] != 1 || steps[1] != 1) {
        for (Index i = 0; i < length; ++i) sum[i * steps[0]] += term[i * steps[1]];
        return;
      }
      vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
        for (Index i = 0; i < length; i += P::width) {
          (P::load(sum + i, length - i) + P::load(term + i, length - i)).store(sum + i, length - i);
        }
      });
    });
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
