// Runs a kernel on a device. This is the only header of the back end that ops need.
#pragma once

#include <cstddef>

#include "tinytensor/backend/any_kernel.hpp"
#include "tinytensor/backend/kernels.hpp"
#include "tinytensor/backend/threads.hpp"
#include "tinytensor/core/device.hpp"

// nvcc compiles only the portable CPU kernels. So a header-only .cu file refers weakly to those of
// the program's other files, and runs its own only where no other file has the kernel.
#if defined(__CUDACC__) && !defined(TINYTENSOR_COMPILED)
#define TINYTENSOR_BORROWS_KERNELS 1
#endif

namespace tinytensor::detail {

/// The way into the CPU back end. A header-only program compiles it for the kernels that it
/// launches, and tinytensor::compiled has it for the whole list.
template <class Kernel>
#ifdef TINYTENSOR_BORROWS_KERNELS
__attribute__((weak))
#endif
void run_on_cpu(const Kernel& job);

void run_on_gpu(Device device, std::size_t family, std::size_t number, const void* job);

/// Nothing falls back to the CPU: a GPU's kernel runs there, or throws.
template <class Kernel>
void launch(Device device, const Kernel& job) {
  constexpr kernel::Place place = kernel::place_of<Kernel>;
  static_assert(place.family != kernel::not_listed,
                "this kernel, or this element type of it, is not listed in backend/kernels.hpp");
  if (device.is_cuda()) return run_on_gpu(device, place.family, place.number, &job);
#ifdef TINYTENSOR_BORROWS_KERNELS
  void (*const volatile borrowed)(const Kernel&) = &run_on_cpu<Kernel>;
  if (borrowed == nullptr) return run(job);
#endif
  run_on_cpu<Kernel>(job);
}

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/backend/cpu/run.hpp"
#include "tinytensor/backend/launch.ipp"
#endif
