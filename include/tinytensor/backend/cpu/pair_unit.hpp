// Whether products of bfloat16 use AVX512-BF16, whose instruction multiplies pairs of elements.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "tinytensor/backend/cpu/isa.hpp"
#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail {

/// `model` is the instruction in software: very slow, and meant for testing on any processor.
enum class PairUnit : std::uint8_t { unchosen, none, instruction, model };

/// Tests set it.
TINYTENSOR_EXPORT inline constinit std::atomic<PairUnit> process_pair_unit{PairUnit::unchosen};

/// On AMD's processors the instruction does twice the work of a float multiply-add in the same
/// time. On Intel's it gains nothing, so there TINYTENSOR_ISA must ask for it.
template <class = void>
TINYTENSOR_COLD PairUnit starting_pair_unit() {
  const char* const variable = std::getenv("TINYTENSOR_ISA");  // NOLINT(concurrency-mt-unsafe)
  const std::string_view wanted = variable == nullptr ? "" : variable;
  if (wanted == "bf16model") return PairUnit::model;
#if defined(__x86_64__) && !defined(__CUDACC__)
  if (widest_isa() == Isa::avx512 && __builtin_cpu_supports("avx512bf16") &&
      (wanted == "avx512bf16" || (wanted.empty() && __builtin_cpu_is("amd")))) {
    return PairUnit::instruction;
  }
#endif
  return PairUnit::none;
}

template <class Lazy = void>
PairUnit active_pair_unit() {
  if (process_pair_unit == PairUnit::unchosen) process_pair_unit = starting_pair_unit<Lazy>();
  const PairUnit unit = process_pair_unit;
  return unit == PairUnit::instruction && active_isa() != Isa::avx512 ? PairUnit::none : unit;
}

}  // namespace tinytensor::detail
