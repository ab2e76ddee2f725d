// Chooses the instruction set at run time, and runs a kernel compiled for it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "tinytensor/backend/cpu/pack.hpp"
#include "tinytensor/core/error.hpp"

namespace tinytensor::detail {

enum class Isa : std::uint8_t { portable, avx2, avx512 };

constexpr std::string_view to_string(Isa isa) {
  return isa == Isa::avx512 ? "avx512" : isa == Isa::avx2 ? "avx2" : "portable";
}

inline Isa widest_isa() {
#ifdef TINYTENSOR_X86
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::portable;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::avx512 : Isa::avx2;
#else
  return Isa::portable;
#endif
}

/// The widest that the processor has, or a narrower one named by TINYTENSOR_ISA.
TINYTENSOR_COLD inline Isa starting_isa() {
  const char* wanted = std::getenv("TINYTENSOR_ISA");  // NOLINT(concurrency-mt-unsafe)
  if (wanted == nullptr || *wanted == '\0') return widest_isa();
  for (const Isa isa : {Isa::portable, Isa::avx2, Isa::avx512}) {
    if (to_string(isa) == wanted) return std::min(isa, widest_isa());
  }
  fail("TINYTENSOR_ISA is \"", wanted, "\", but must be portable, avx2 or avx512");
}

TINYTENSOR_NOINLINE TINYTENSOR_EXPORT inline std::atomic<Isa>& active_isa() {
  // Initialised by hand, since a child forked during a static's own initialisation would hang.
  static constinit std::atomic<Isa> isa{Isa::portable};
  static constinit std::atomic<bool> chosen{false};
  if (!chosen) {
    isa = starting_isa();
    chosen = true;
  }
  return isa;
}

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

}  // namespace tinytensor::detail
