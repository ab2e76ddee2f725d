// Fills, random masks, copies between layouts, and conversions between types.
#include "copy.hpp"
#include "packet.cuh"
#include "table.hpp"

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>

#include "tinytensor/backend/bernoulli.hpp"
#include "tinytensor/backend/map.hpp"
#include "tinytensor/core/dtype.hpp"

namespace tinytensor::detail::gpu {
namespace {

template <class T>
TINYTENSOR_KERNEL fill_kernel(const Fill<T> job) {
  for (const Index i : grid_stride(job.count)) job.out[i] = job.value;
}

template <class T>
void fill(Gpu& gpu, const Fill<T>& job) {
  launch(gpu, job.count, fill_kernel<T>, job);
}

// A draw depends on its position alone, so the mask is the one that the CPU would draw.
TINYTENSOR_KERNEL bernoulli_kernel(const kernel::Bernoulli job) {
  for (const Index i : grid_stride(job.count)) {
    job.out[i] = job.stream.uniform<double>(i) >= job.threshold;
  }
}

void bernoulli(Gpu& gpu, const kernel::Bernoulli& job) {
  launch(gpu, job.count, bernoulli_kernel, job);
}

// The walk follows the target's memory order, so the writes merge whatever the reads do.
template <class Bits, int Width>
TINYTENSOR_KERNEL copy_kernel(const Walk<2> walk, void* to, const void* from, const Fault* stop) {
  if (stop != nullptr && stop->raised != 0) return;
  for (const Index i : grid_stride(walk.count())) {
    const auto at = walk(i);
    Packet<Bits, Width>::load(static_cast<const Bits*>(from) + at[1])
        .store(static_cast<Bits*>(to) + at[0]);
  }
}

template <class Bits>
void copy_bits(Gpu& gpu, const Copy& job) {
  const bool is_wide = divides_into_packets(job.loop, 0, job.to, sizeof(Bits), wide<Bits>) &&
                       divides_into_packets(job.loop, 1, job.from, sizeof(Bits), wide<Bits>);
  const Walk<2> walk(job.loop, is_wide ? wide<Bits> : 1);
  launch(gpu, walk.count(), is_wide ? copy_kernel<Bits, wide<Bits>> : copy_kernel<Bits, 1>, walk,
         job.to, job.from, job.in_place ? gpu.fault() : nullptr);
}

template <class To, class From>
TINYTENSOR_KERNEL cast_kernel(const kernel::Cast<To, From> job) {
  for (const Index i : grid_stride(job.count)) {
    const From value = job.in[i];
    if constexpr (std::same_as<To, std::int64_t> && Floating<From>) {
      // Left alone, a GPU would saturate; this is what the CPU gives.
      const bool fits = std::abs(value) < From{0x1p63};
      job.out[i] = fits ? static_cast<To>(value) : std::numeric_limits<To>::min();
    } else {
      job.out[i] = static_cast<To>(value);
    }
  }
}

template <class To, class From>
void cast(Gpu& gpu, const kernel::Cast<To, From>& job) {
  launch(gpu, job.count, cast_kernel<To, From>, job);
}

template <class T>
void add_copies_to(Table& table) {
  table.add<fill<T>, cast<T, float>, cast<T, double>, cast<T, std::int64_t>, cast<T, bool>>();
}

}  // namespace

void copy(Gpu& gpu, const Copy& job) {
  if (job.count == 0) return;
  if (job.element_bytes == 1) return copy_bits<std::uint8_t>(gpu, job);
  if (job.element_bytes == 4) return copy_bits<std::uint32_t>(gpu, job);
  check(job.element_bytes == 8, "cuda: no copy of elements of ", job.element_bytes, " bytes");
  copy_bits<std::uint64_t>(gpu, job);
}

void add_copy_kernels(Table& table) {
  table.add<copy, bernoulli>();
  add_copies_to<float>(table);
  add_copies_to<double>(table);
  add_copies_to<std::int64_t>(table);
  add_copies_to<bool>(table);
}

}  // namespace tinytensor::detail::gpu
