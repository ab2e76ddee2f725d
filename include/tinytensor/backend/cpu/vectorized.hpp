// Compiles a loop for each instruction set, and runs the one that is in use.
#pragma once

#include "tinytensor/backend/cpu/isa.hpp"
#include "tinytensor/backend/cpu/pack.hpp"

namespace tinytensor::detail::kernel::inline TINYTENSOR_TARGET {

// The body is taken by value, so that the compiler knows that no store changes its captures.
template <class T, class Body>
TINYTENSOR_NOINLINE void run_portable(Body body) {
  body.template operator()<math::Pack<T, 16>>();
}

#ifdef TINYTENSOR_X86
template <class T, class Body>
TINYTENSOR_AVX2 TINYTENSOR_NOINLINE void run_avx2(Body body) {
  body.template operator()<math::Pack<T, 32>>();
}

template <class T, class Body>
TINYTENSOR_AVX512 TINYTENSOR_NOINLINE void run_avx512(Body body) {
  body.template operator()<math::Pack<T, 64>>();
}
#endif

/// Calls `body`, written as `[=]<class P>() TINYTENSOR_INLINE_LAMBDA {...}`, with the widest pack
/// of `T` in use. Whatever takes or returns a pack inside it must be marked to be inlined.
template <class T, class Body>
void vectorized(const Body& body) {
#ifdef TINYTENSOR_X86
  const Isa isa = active_isa().load(std::memory_order_relaxed);
  if (isa == Isa::avx512) return run_avx512<T>(body);
  if (isa == Isa::avx2) return run_avx2<T>(body);
#endif
  run_portable<T>(body);
}

}  // namespace tinytensor::detail::kernel::inline TINYTENSOR_TARGET
