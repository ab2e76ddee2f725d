// The optimizers' kernels on the CPU.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "tinytensor/backend/cpu/lookahead.hpp"
#include "tinytensor/backend/cpu/math.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"
#include "tinytensor/backend/update.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Updates at most one pack's worth of the `left` elements from `at` on.
template <class P, class Item, std::size_t... K>
TINYTENSOR_INLINE void update_pack(const Item& item, Index at, Index left,
                                   std::index_sequence<K...> /*states*/) {
  P value = load_streaming<P>(item.value + at, left);
  std::array<P, sizeof...(K)> state{
      (item.state[K] != nullptr ? load_streaming<P>(item.state[K] + at, left) : P(0))...};
  item.rule(value, load_streaming<P>(item.grad + at, left), state);
  value.store(item.value + at, left);
  ((item.state[K] != nullptr ? state[K].store(item.state[K] + at, left) : void()), ...);
}

template <class T, class Rule>
void run(const Update<T, Rule>& job) {
  // Each thread takes whole cache lines, so that no two write to the same one.
  constexpr Index line = 64 / sizeof(T);
  for (const auto& item : job.items) {
    parallel_for(ceil_div(item.count, line), 2 * line, [&](Index first, Index last) {
      const Index begin = first * line;
      const Index end = std::min(last * line, item.count);
      vectorized<T>([item, begin, end]<class P>() TINYTENSOR_INLINE_LAMBDA {
        for (Index at = begin; at < end; at += P::width) {
          update_pack<P>(item, at, end - at, std::make_index_sequence<Rule::states>{});
        }
      });
    });
  }
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
