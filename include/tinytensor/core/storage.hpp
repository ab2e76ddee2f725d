// The memory behind tensors: owned or borrowed, with a count of the times it was changed.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "tinytensor/core/device.hpp"
#include "tinytensor/core/flow_observer.hpp"
#include "tinytensor/core/shared.hpp"

namespace tinytensor::detail {

/// One block of memory on one device. Tensors that are views of each other share a Storage.
class Storage final : public Counted {
 public:
  static constexpr std::size_t alignment = 64;

  /// Allocates, and leaves the bytes uninitialised.
  TINYTENSOR_DEFINE Storage(std::size_t bytes, Device device);
  /// Borrows the caller's memory.
  TINYTENSOR_DEFINE Storage(void* data, Device device);
  TINYTENSOR_DEFINE ~Storage() override;

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] Device device() const { return device_; }
  /// Zero for borrowed memory.
  [[nodiscard]] std::size_t owned_bytes() const { return bytes_; }
  /// Grows with each write, so that a graph can tell whether a value that it read has changed.
  [[nodiscard]] std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  // Two racing writers may count as one change, which is still a change.
  void mark_changed() { version_.store(version() + 1, std::memory_order_relaxed); }

  /// What the `flow_observer` notes about the elements; null if there is none.
  [[nodiscard]] Counted* origin() const { return origin_.get(); }

 private:
  /// What was allocated, and `data_` before it was aligned. Null for borrowed memory.
  void* block_ = nullptr;
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
  std::atomic<std::uint64_t> version_{0};
  Device device_;
  Shared<Counted> origin_ = flow_observer != nullptr ? flow_observer->on_new_storage() : nullptr;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/core/storage.ipp"
#endif
