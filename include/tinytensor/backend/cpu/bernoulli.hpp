// Random masks on the CPU.
#pragma once

#include "tinytensor/backend/bernoulli.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/target.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

inline void run(const Bernoulli& job) {
  parallel_for(job.count, 4, [job](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      job.out[i] = job.stream.uniform<double>(i) >= job.threshold;
    }
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
