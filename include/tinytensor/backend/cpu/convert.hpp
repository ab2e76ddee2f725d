// Converts between a narrow type and the type that it is computed in, on the CPU.
#pragma once

#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"
#include "tinytensor/backend/map.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// At -O2, g++ vectorises a loop only if it knows the length, and that the arrays lie apart.
template <Index Length, class To, class From>
TINYTENSOR_INLINE void convert_run(To* __restrict out, const From* __restrict in) {
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 holds numbers
  for (Index i = 0; i < Length; ++i) out[i] = static_cast<To>(in[i]);
}

template <class To, class From>
requires NarrowElement<To> || NarrowElement<From>
void run(const Cast<To, From>& cast) {
  constexpr Index length = 64;
  parallel_for(cast.count, 1, [cast](Index begin, Index end) {
    vectorized<float>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
      Index i = begin;
      for (; i + length <= end; i += length) convert_run<length>(cast.out + i, cast.in + i);
      for (; i < end; ++i) convert_run<1>(cast.out + i, cast.in + i);
    });
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
