// Keeps each thread's small freed blocks for its next nodes and tensors. malloc is quick for only
// a few blocks of a size, and a training step frees dozens at once.
#pragma once

#include <array>
#include <cstddef>
#include <cstdlib>
#include <new>
#include <utility>
#include <vector>

#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail {

class SmallBlocks {
 public:
  /// Null if memory has run out.
  TINYTENSOR_NOINLINE static void* take(std::size_t bytes) noexcept {
    const std::size_t size = size_class(bytes);
    if (size >= classes) return std::malloc(bytes);
    Lists& lists = of_this_thread();
    Idle* const block = lists.first[size];
    if (block == nullptr) return std::malloc((size + 1) * step);
    lists.first[size] = block->next;
    lists.room += (size + 1) * step;
    return block;
  }

  /// Any thread may give a block back, with the size that it was taken for.
  TINYTENSOR_NOINLINE static void give_back(void* block, std::size_t bytes) noexcept {
    const std::size_t size = size_class(bytes);
    Lists& lists = of_this_thread();
    if (!lists.opened) open(lists);
    if (size >= classes || lists.room < (size + 1) * step) return std::free(block);
    lists.room -= (size + 1) * step;
    lists.first[size] = new (block) Idle{lists.first[size]};
  }

 private:
  static constexpr std::size_t step = 64;
  static constexpr std::size_t classes = 128;
  static constexpr std::size_t most_idle_bytes = std::size_t{128} << 10U;

  static std::size_t size_class([[maybe_unused]] std::size_t bytes) {
#ifdef TINYTENSOR_ADDRESS_SANITIZER
    return classes;  // Never reused, so that the sanitizer sees every stray access.
#else
    return (bytes - 1) / step;
#endif
  }

  struct Idle {
    Idle* next;
  };

  // With no destructor, these outlive whatever a thread destroys as it ends. `Closer` leaves them
  // no room, so later blocks go back to malloc.
  struct Lists {
    std::array<Idle*, classes> first;
    std::size_t room;
    bool opened;
  };

  static Lists& of_this_thread() {
    static thread_local Lists lists{};
    return lists;
  }

  struct Closer {
    Closer() = default;
    Closer(const Closer&) = delete;
    Closer& operator=(const Closer&) = delete;
    ~Closer() {
      Lists& lists = of_this_thread();
      lists.room = 0;
      for (Idle*& first : lists.first) {
        while (first != nullptr) std::free(std::exchange(first, first->next));
      }
    }
  };

  TINYTENSOR_COLD static void open(Lists& lists) noexcept {
    static thread_local const Closer closer;
    lists.opened = true;
    lists.room = most_idle_bytes;
  }
};

/// As `SmallBlocks::take`, but throws as `new` does.
TINYTENSOR_NOINLINE inline void* new_block(std::size_t bytes) {
  void* const block = SmallBlocks::take(bytes);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

template <class T>
struct SmallBlockAllocator {
  using value_type = T;

  SmallBlockAllocator() = default;
  template <class Other>
  SmallBlockAllocator(const SmallBlockAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(new_block(count * sizeof(T))); }
  void deallocate(T* items, std::size_t count) { SmallBlocks::give_back(items, count * sizeof(T)); }
  friend bool operator==(SmallBlockAllocator /*a*/, SmallBlockAllocator /*b*/) { return true; }
};

/// For the lists that every op or every step makes, such as a node's edges. With plain vectors
/// there, a step of benchmarks/tiny.cpp takes 2.5% more instructions.
template <class T>
using PooledVector = std::vector<T, SmallBlockAllocator<T>>;

}  // namespace tinytensor::detail
