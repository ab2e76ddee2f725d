// Fills and copies on the CPU.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>

#include "tinytensor/backend/copy.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/strided_copy.hpp"
#include "tinytensor/backend/cpu/target.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

template <class T>
void run(const Fill<T>& job) {
  const bool zero = job.value == T{} && !std::signbit(static_cast<double>(job.value));
  const Index parts = parts_for(job.count / 4);
  for_each_part(job.count == 0 ? 0 : parts, [&](Index part) {
    const Index begin = job.count * part / parts;
    const Index count = job.count * (part + 1) / parts - begin;
    if (zero) {
      std::memset(job.out + begin, 0, static_cast<std::size_t>(count) * sizeof(T));
    } else {
      std::fill_n(job.out + begin, count, job.value);
    }
  });
}

inline void run(const Copy& job) {
  const Index parts = parts_for(job.count);
  for_each_part(parts, [&](Index part) { copy_part(job, part, parts); });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
