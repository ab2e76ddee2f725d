// The optimizers' kernels on the CPU.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "tinytensor/backend/cpu/isa.hpp"
#include "tinytensor/backend/cpu/lookahead.hpp"
#include "tinytensor/backend/cpu/math.hpp"
#include "tinytensor/backend/cpu/threads.hpp"
#include "tinytensor/backend/update.hpp"

namespace tinytensor::detail::kernel {

/// Updates at most one pack's worth of the `left` elements from `at` on.
template <class P, class Kernel, std::size_t... K>
TINYTENSOR_INLINE void update_pack(const Kernel& kernel, Index at, Index left,
                                   std::index_sequence<K...> /*states*/) {
  P value = load_streaming<P>(kernel.value + at, left);
  std::array<P, sizeof...(K)> state{
      (kernel.state[K] != nullptr ? load_streaming<P>(kernel.state[K] + at, left) : P(0))...};
  kernel.rule(value, load_streaming<P>(kernel.grad + at, left), state);
  value.store(kernel.value + at, left);
  ((kernel.state[K] != nullptr ? state[K].store(kernel.state[K] + at, left) : void()), ...);
}

template <class T, class Rule>
void run_on_cpu(const Update<T, Rule>& kernel) {
  // Threads meet only at the edges of cache lines.
  constexpr Index line = 64 / sizeof(T);
  parallel_for(ceil_div(kernel.count, line), 2 * line, [&](Index first, Index last) {
    const Index begin = first * line;
    const Index end = std::min(last * line, kernel.count);
    vectorized<T>([kernel, begin, end]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index at = begin; at < end; at += P::width) {
        update_pack<P>(kernel, at, end - at, std::make_index_sequence<Rule::states>{});
      }
    });
  });
}

}  // namespace tinytensor::detail::kernel
