// Defines what isa.hpp declares.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "tinytensor/backend/cpu/isa.hpp"
#include "tinytensor/core/error.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD Isa widest_isa() {
#if defined(__x86_64__) && !defined(__CUDA_ARCH__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::portable;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::avx512 : Isa::avx2;
#else
  return Isa::portable;
#endif
}

TINYTENSOR_DEFINE_COLD Isa starting_isa() {
  const char* wanted = std::getenv("TINYTENSOR_ISA");  // NOLINT(concurrency-mt-unsafe)
  if (wanted == nullptr || *wanted == '\0') return widest_isa();
  for (const Isa isa : {Isa::portable, Isa::avx2, Isa::avx512}) {
    if (to_string(isa) == wanted) return std::min(isa, widest_isa());
  }
  // These also choose how bfloat16 is multiplied: see pair_unit.hpp.
  if (std::string_view(wanted) == "avx512bf16" || std::string_view(wanted) == "bf16model") {
    return widest_isa();
  }
  fail("TINYTENSOR_ISA is \"", wanted,
       "\", but must be portable, avx2, avx512, avx512bf16 or bf16model");
}

// Not a function's static: a child forked during that one's initialisation would hang on its guard.
TINYTENSOR_EXPORT inline constinit std::atomic<Isa> process_isa{Isa::portable};
TINYTENSOR_EXPORT inline constinit std::atomic<bool> isa_is_chosen{false};

TINYTENSOR_DEFINE std::atomic<Isa>& active_isa() {
  if (!isa_is_chosen) {
    process_isa = starting_isa();
    isa_is_chosen = true;
  }
  return process_isa;
}

}  // namespace tinytensor::detail
