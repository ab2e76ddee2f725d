// Which instruction set the CPU kernels use. It is chosen at run time, once for the process.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

namespace tinytensor::detail {

enum class Isa : std::uint8_t { portable, avx2, avx512 };

constexpr std::string_view to_string(Isa isa) {
  return isa == Isa::avx512 ? "avx512" : isa == Isa::avx2 ? "avx2" : "portable";
}

/// The widest that the processor has.
Isa widest_isa();

/// At first the widest, or a narrower one named by TINYTENSOR_ISA. Tests change it.
std::atomic<Isa>& active_isa();

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/backend/cpu/isa.ipp"
#endif
