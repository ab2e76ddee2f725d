// Defines what storage.hpp declares.
#pragma once

#include <cstdlib>

#include "tinytensor/core/buffer_cache.hpp"
#include "tinytensor/core/storage.hpp"

namespace tinytensor::detail {

// A block on the host has `alignment` bytes to spare, so that the elements can start at a multiple
// of that. Under AddressSanitizer it is exact and never reused, so that every stray access is seen.

/// Null if memory has run out.
inline void* take_host_block(std::size_t bytes) {
#ifdef TINYTENSOR_ADDRESS_SANITIZER
  void* block = nullptr;
  return posix_memalign(&block, Storage::alignment, bytes > 0 ? bytes : 1) == 0 ? block : nullptr;
#else
  static_assert(BufferCache::padding >= Storage::alignment);
  if (bytes < BufferCache::smallest) return SmallBlocks::take(bytes + Storage::alignment);
  return buffer_cache().take(BufferCache::size_class(bytes));
#endif
}

inline void give_back_host_block(void* block, [[maybe_unused]] std::size_t bytes) {
#ifdef TINYTENSOR_ADDRESS_SANITIZER
  std::free(block);
#else
  if (bytes < BufferCache::smallest)
    return SmallBlocks::give_back(block, bytes + Storage::alignment);
  buffer_cache().give_back(block, BufferCache::size_class(bytes));
#endif
}

Storage::Storage(std::size_t bytes, Device device) : bytes_(bytes), device_(device) {
  if (device.is_cuda()) {
    data_ = block_ = table_for(device).allocate(device.index(), bytes);
    return;
  }
  block_ = take_host_block(bytes);
  check(block_ != nullptr, "out of memory: cannot allocate ", bytes_, " bytes on the cpu");
  const std::size_t past = reinterpret_cast<std::uintptr_t>(block_) % alignment;
  data_ = static_cast<std::byte*>(block_) + (alignment - past) % alignment;
}

Storage::Storage(void* data, Device device) : data_(data), device_(device) {}

Storage::~Storage() {
  if (block_ == nullptr) return;
  if (device_.is_cuda()) {
    cuda_table->release(device_.index(), block_);
  } else {
    give_back_host_block(block_, bytes_);
  }
}

}  // namespace tinytensor::detail
