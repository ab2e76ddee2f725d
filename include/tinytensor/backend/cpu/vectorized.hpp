// Compiles a loop for each instruction set, and runs the one that is in use.
#pragma once

#include "tinytensor/backend/cpu/isa.hpp"
#include "tinytensor/backend/cpu/pack.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

// Each runs a copy of the body, so that the compiler knows that no store changes its captures.
template <class T, class Body>
void run_portable(const Body& body) {
  const Body copy = body;
  copy.template operator()<math::Pack<T, 16>>();
}

#ifdef TINYTENSOR_X86
template <class T, class Body>
TINYTENSOR_AVX2 void run_avx2(const Body& body) {
  const Body copy = body;
  copy.template operator()<math::Pack<T, 32>>();
}

template <class T, class Body>
TINYTENSOR_AVX512 void run_avx512(const Body& body) {
  const Body copy = body;
  copy.template operator()<math::Pack<T, 64>>();
}
#endif

/// Calls `body`, written as `[=]<class P>() TINYTENSOR_INLINE_LAMBDA {...}`, with the widest pack
/// of `T` in use. Whatever takes or returns a pack inside it must be marked to be inlined.
template <class T, class Body>
void vectorized(const Body& body) {
#ifdef TINYTENSOR_X86
  // In the order of `Isa`.
  static constexpr void (*versions[])(const Body&) = {&run_portable<T, Body>, &run_avx2<T, Body>,
                                                      &run_avx512<T, Body>};
  versions[static_cast<int>(active_isa().load(std::memory_order_relaxed))](body);
#else
  run_portable<T>(body);
#endif
}

/// The lanes of the pack that `vectorized` uses.
template <class T>
int active_width() {
  int width = 0;
  vectorized<T>([&width]<class P>() TINYTENSOR_INLINE_LAMBDA { width = P::width; });
  return width;
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
