// Keeps large freed buffers for the next training step, so that it meets no page faults.
//
// A buffer is reused only for its own size, so idle buffers of other sizes add to the program's
// memory. To keep that small, the cache starts with a limit of the most bytes that were ever in use
// at once: before it allocates past that, it frees the buffers that have been idle longest. So
// those of a weights file that was loaded make way for activations. If a size that it freed is
// asked for again, the program evidently needs it in each step, and the limit rises by that buffer,
// up to `most_extra`. After two or three equal steps, nothing is freed or allocated any more.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <mutex>
#include <new>
#include <utility>

#include "tinytensor/core/locks.hpp"
#include "tinytensor/core/page_source.hpp"

namespace tinytensor::detail {

/// Each idle block is in two chains: that of its size, for reuse, and that of all blocks, for
/// freeing the oldest. The links lie in the block itself, so nothing is searched or allocated.
class BufferCache {
 public:
  /// Below this size malloc is quick, and keeps its own pages.
  static constexpr std::size_t smallest = std::size_t{16} << 10U;
  /// Each block is this much longer than its size, which leaves room to align what it holds.
  static constexpr std::size_t padding = 64;

  BufferCache() = default;
  BufferCache(const BufferCache&) = delete;
  BufferCache& operator=(const BufferCache&) = delete;
  ~BufferCache() { shrink_to(0); }

  /// Rounds up by at most an eighth, so that nearby sizes share buffers.
  static std::size_t size_class(std::size_t bytes) {
    const std::size_t step = std::bit_floor(bytes) / classes_per_doubling;
    return (bytes + step - 1) / step * step;
  }

  /// `bytes` is a `size_class`. Null if memory has run out.
  void* take(std::size_t bytes) {
    const std::lock_guard lock(mutex_of(Lock::buffer_cache));
    // The newest block is the likeliest to be in the processor's cache.
    if (Idle* const block = group_of(bytes).idle.newest) return lend(unlink(block), bytes);
    return allocate(bytes);
  }

  void give_back(void* data, std::size_t bytes) noexcept {
    const std::lock_guard lock(mutex_of(Lock::buffer_cache));
    Idle* const block = new (data) Idle{bytes, {}, {}};
    all_.append(block, &Idle::among_all);
    group_of(bytes).idle.append(block, &Idle::among_its_size);
    lent_bytes_ -= bytes;
    idle_bytes_ += bytes;
  }

  [[nodiscard]] std::size_t idle_bytes() const {
    const std::lock_guard lock(mutex_of(Lock::buffer_cache));
    return idle_bytes_;
  }

  [[nodiscard]] std::size_t lent_bytes() const {
    const std::lock_guard lock(mutex_of(Lock::buffer_cache));
    return lent_bytes_;
  }

  /// The most bytes that were lent at once. The count then starts again from those lent now.
  std::size_t restart_peak() {
    const std::lock_guard lock(mutex_of(Lock::buffer_cache));
    return std::exchange(peak_bytes_, lent_bytes_);
  }

 private:
  static constexpr std::size_t classes_per_doubling = 8;

  struct Idle {
    struct Neighbours {
      Idle* older;
      Idle* newer;
    };

    std::size_t bytes;
    Neighbours among_all;
    Neighbours among_its_size;
  };

  struct Chain {
    using Links = Idle::Neighbours Idle::*;

    void append(Idle* block, Links links) {
      (block->*links).older = newest;
      (newest != nullptr ? (newest->*links).newer : oldest) = block;
      newest = block;
    }

    void remove(const Idle* block, Links links) {
      const auto [older, newer] = block->*links;
      (older != nullptr ? (older->*links).newer : oldest) = newer;
      (newer != nullptr ? (newer->*links).older : newest) = older;
    }

    Idle* oldest;
    Idle* newest;
  };

  /// The blocks of one size class.
  struct Group {
    Chain idle;
    /// How many were freed to make room, and have not been asked for since.
    std::size_t freed;
  };

  /// How far lent and idle bytes together may exceed the most that was ever lent.
  static std::size_t most_extra(std::size_t peak) { return peak / 2; }

  TINYTENSOR_COLD void* allocate(std::size_t bytes) {
    make_room_for(bytes);
    void* data = pages_.take(bytes + padding);
    if (data == nullptr) {
      shrink_to(0);
      data = pages_.take(bytes + padding);
    }
    return data == nullptr ? nullptr : lend(data, bytes);
  }

  void make_room_for(std::size_t bytes) {
    const std::size_t lent = lent_bytes_ + bytes;
    const std::size_t peak = std::max(peak_bytes_, lent);
    if (std::size_t& freed = group_of(bytes).freed; freed > 0) {
      --freed;
      extra_bytes_ = std::min(extra_bytes_ + bytes, most_extra(peak));
    }
    shrink_to(peak + extra_bytes_ - lent);
  }

  Group& group_of(std::size_t bytes) {
    const auto doublings = static_cast<std::size_t>(std::bit_width(bytes)) - 1;
    const std::size_t steps = bytes / (std::bit_floor(bytes) / classes_per_doubling);
    return by_size_[doublings * classes_per_doubling + steps % classes_per_doubling];
  }

  void* lend(void* data, std::size_t bytes) {
    lent_bytes_ += bytes;
    peak_bytes_ = std::max(peak_bytes_, lent_bytes_);
    return data;
  }

  TINYTENSOR_NOINLINE void* unlink(Idle* block) {
    all_.remove(block, &Idle::among_all);
    group_of(block->bytes).idle.remove(block, &Idle::among_its_size);
    idle_bytes_ -= block->bytes;
    return block;
  }

  TINYTENSOR_COLD void shrink_to(std::size_t bytes) {
    while (idle_bytes_ > bytes) {
      const std::size_t size = all_.oldest->bytes;
      ++group_of(size).freed;
      PageSource::give_back(unlink(all_.oldest), size + padding);
    }
  }

  PageSource pages_;
  Chain all_{};
  std::array<Group, 64 * classes_per_doubling> by_size_{};
  std::size_t idle_bytes_ = 0;
  std::size_t lent_bytes_ = 0;
  std::size_t peak_bytes_ = 0;
  /// What the limit has risen by.
  std::size_t extra_bytes_ = 0;
};

/// A static tensor may give its buffer back at any point of the program's exit.
TINYTENSOR_EXPORT inline constinit Immortal<BufferCache> process_buffer_cache;

inline BufferCache& buffer_cache() { return process_buffer_cache.value; }

}  // namespace tinytensor::detail
