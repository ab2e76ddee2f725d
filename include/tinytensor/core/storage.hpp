// The memory behind tensors: owned or borrowed, with a count of the times it was changed.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "tinytensor/core/buffer_cache.hpp"
#include "tinytensor/core/device.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/shared.hpp"

namespace tinytensor::detail {

class Storage final : public Counted {
 public:
  static constexpr std::size_t alignment = 64;

  TINYTENSOR_NOINLINE Storage(std::size_t bytes, Device device) : bytes_(bytes), device_(device) {
    if (device.is_cpu()) {
      allocate_on_host();
    } else {
      data_ = block_ = table_for(device).allocate(device.index(), bytes);
    }
  }

  /// Borrows the caller's memory.
  Storage(void* data, Device device) : data_(data), device_(device) {}

  TINYTENSOR_NOINLINE ~Storage() override {
    if (block_ == nullptr) return;
    if (device_.is_cuda()) {
      cuda_table->release(device_.index(), block_);
    } else if (cached_bytes_ > 0) {
      buffer_cache().give_back(block_, cached_bytes_);
    } else {
      SmallBlocks::give_back(block_, bytes_ + alignment);
    }
  }

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] Device device() const { return device_; }
  /// Zero for borrowed memory.
  [[nodiscard]] std::size_t owned_bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  // Two racing writers may count as one change, which is still a change.
  void mark_changed() { version_.store(version() + 1, std::memory_order_relaxed); }

 private:
  void allocate_on_host() {
#ifdef TINYTENSOR_ADDRESS_SANITIZER
    // Exact and never reused, so that the sanitizer sees every stray access.
    if (posix_memalign(&block_, alignment, bytes_ > 0 ? bytes_ : 1) != 0) block_ = nullptr;
    data_ = block_;
#else
    std::size_t room = bytes_ + alignment;
    if (room >= BufferCache::smallest) cached_bytes_ = BufferCache::size_class(room);
    data_ = block_ =
        cached_bytes_ > 0 ? buffer_cache().take(cached_bytes_) : SmallBlocks::take(room);
    std::align(alignment, bytes_, data_, room);
#endif
    check(block_ != nullptr, "out of memory: cannot allocate ", bytes_, " bytes on the cpu");
  }

  void* block_ = nullptr;
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
  std::size_t cached_bytes_ = 0;
  std::atomic<std::uint64_t> version_{0};
  Device device_;
};

}  // namespace tinytensor::detail
