// Adds one tensor to a strided part of another, in one pass.
#pragma once

#include "tinytensor/backend/cpu/isa.hpp"
#include "tinytensor/backend/cpu/threads.hpp"
#include "tinytensor/core/layout.hpp"

namespace tinytensor::detail::kernel {

/// `loop` runs over `count` elements of `to` and of `from`, and the rows of both are dense.
template <class T>
void add_rows(const StridedLoop<2>& loop, Index count, T* to, const T* from) {
  parallel_for(count, 1, [&](Index begin, Index end) {
    loop.for_each_row(begin, end, [&](const auto& offsets, Index length) {
      vectorized<T>([length, sum = to + offsets[0],
                     term = from + offsets[1]]<class P>() TINYTENSOR_INLINE_LAMBDA {
        for (Index i = 0; i < length; i += P::width) {
          (P::load(sum + i, length - i) + P::load(term + i, length - i)).store(sum + i, length - i);
        }
      });
    });
  });
}

}  // namespace tinytensor::detail::kernel
