// Keeps large freed buffers for the next training step, so that it meets no page faults.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdlib>
#include <mutex>

#include "tinytensor/core/list.hpp"

namespace tinytensor::detail {

class BufferCache {
 public:
  /// Below this size malloc is quick, and keeps its own pages.
  static constexpr std::size_t smallest = std::size_t{16} << 10U;

  BufferCache() = default;
  BufferCache(const BufferCache&) = delete;
  BufferCache& operator=(const BufferCache&) = delete;
  ~BufferCache() { shrink_to(0); }

  /// Rounds up by at most an eighth, so that nearby sizes share buffers.
  static std::size_t size_class(std::size_t bytes) {
    const std::size_t step = std::bit_floor(bytes) / 8;
    return (bytes + step - 1) / step * step;
  }

  /// A block of `size_class` bytes, or null if memory has run out.
  TINYTENSOR_NOINLINE void* take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    // The newest block is the likeliest to be in the processor's cache.
    for (std::size_t i = idle_.size(); i-- > 0;) {
      if (idle_[i].bytes != bytes) continue;
      void* data = idle_[i].data;
      forget(i);
      return lend(data, bytes);
    }
    // Lent and idle blocks together stay within one and a half times the most ever lent.
    const std::size_t lent = lent_bytes_ + bytes;
    const std::size_t peak = std::max(peak_bytes_, lent);
    shrink_to(peak + peak / 2 - lent);
    void* data = std::malloc(bytes);
    if (data == nullptr) {
      shrink_to(0);
      data = std::malloc(bytes);
    }
    return data == nullptr ? nullptr : lend(data, bytes);
  }

  void give_back(void* data, std::size_t bytes) noexcept {
    const std::lock_guard lock(mutex_);
    lent_bytes_ -= bytes;
    try {
      idle_.push_back({data, bytes});
      idle_bytes_ += bytes;
    } catch (const std::bad_alloc&) {
      std::free(data);
    }
  }

  [[nodiscard]] std::size_t idle_bytes() {
    const std::lock_guard lock(mutex_);
    return idle_bytes_;
  }

 private:
  struct Block {
    void* data;
    std::size_t bytes;
  };

  void* lend(void* data, std::size_t bytes) {
    lent_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, lent_bytes_);
    return data;
  }

  TINYTENSOR_NOINLINE void shrink_to(std::size_t bytes) {
    for (; idle_bytes_ > bytes; forget(0)) std::free(idle_[0].data);
  }

  TINYTENSOR_NOINLINE void forget(std::size_t position) {
    idle_bytes_ -= idle_[position].bytes;
    for (; position + 1 < idle_.size(); ++position) idle_[position] = idle_[position + 1];
    idle_.pop_back();
  }

  std::mutex mutex_;
  List<Block> idle_;
  std::size_t idle_bytes_ = 0;
  std::size_t lent_bytes_ = 0;
  std::size_t peak_bytes_ = 0;
};

/// Never destroyed: a static tensor may give its buffer back at any point of the program's exit.
TINYTENSOR_EXPORT inline BufferCache& buffer_cache() {
  static auto* const cache = new BufferCache;
  return *cache;
}

}  // namespace tinytensor::detail
