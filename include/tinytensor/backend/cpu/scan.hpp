// Running sums and products, and partial sorts, on the CPU.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/scratch.hpp"
#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/backend/scan.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

template <class T>
void run(const RunningSum<T>& job) {
  const Index count = job.extent.count;
  const Index inner = job.extent.inner;
  parallel_for(job.extent.outer * inner, 4 * count, [&](Index begin, Index end) {
    for (Index line = begin; line < end; ++line) {
      // Floats add up in double, and integers wrap around, as in PyTorch.
      std::conditional_t<Floating<T>, double, std::uint64_t> sum = 0;
      for (Index i = 0, at = line / inner * count * inner + line % inner; i < count;
           ++i, at += inner) {
        sum += static_cast<decltype(sum)>(job.in[at]);
        job.out[at] = static_cast<T>(sum);
      }
    }
  });
}

template <class T>
void run(const RunningProduct<T>& job) {
  parallel_for(job.extent.outer * job.extent.inner, 4 * job.extent.count,
               [&](Index begin, Index end) {
                 for (Index line = begin; line < end; ++line) job.run_line(line);
               });
}

template <class T>
void run(const RunningProductGradient<T>& job) {
  parallel_for(job.extent.outer * job.extent.inner, 8 * job.extent.count,
               [&](Index begin, Index end) {
                 for (Index line = begin; line < end; ++line) job.run_line(line);
               });
}

template <class T>
void run(const TopPositions<T>& job) {
  const Index count = job.extent.count;
  const Index inner = job.extent.inner;
  const auto above = [](T a, T b) { return a > b || (std::isnan(a) && !std::isnan(b)); };
  parallel_for(job.extent.outer * inner, 8 * count, [&](Index begin, Index end) {
    const Scratch<Index> scratch(count);
    Index* const order = scratch.data();
    for (Index line = begin; line < end; ++line) {
      const T* const in = job.in + line / inner * count * inner + line % inner;
      for (Index i = 0; i < count; ++i) order[i] = i;
      std::partial_sort(order, order + job.kept, order + count, [&](Index i, Index j) {
        if (above(in[i * inner], in[j * inner])) return job.largest;
        return above(in[j * inner], in[i * inner]) ? !job.largest : i < j;
      });
      Index* const out = job.out + line / inner * job.kept * inner + line % inner;
      for (Index i = 0; i < job.kept; ++i) out[i * inner] = order[i];
    }
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
