// Defines what small_blocks.hpp declares.
#pragma once

#include <array>
#include <cstdlib>
#include <new>
#include <utility>

#include "tinytensor/core/small_blocks.hpp"

namespace tinytensor::detail {

/// One thread's idle blocks, in a linked list for each multiple of 64 bytes.
///
/// It has no destructor, because a thread may free tensors after its thread_locals have ended.
/// Instead `Closer` empties it and leaves it no room, so that later blocks go back to malloc.
struct IdleSmallBlocks {
  static constexpr std::size_t step = 64;
  static constexpr std::size_t classes = 128;
  static constexpr std::size_t most_idle_bytes = std::size_t{128} << 10U;

  struct Block {
    Block* next;
  };

  struct Closer {
    Closer() = default;
    Closer(const Closer&) = delete;
    Closer& operator=(const Closer&) = delete;
    ~Closer() {
      IdleSmallBlocks& idle = of_this_thread();
      idle.room = 0;
      for (Block*& list : idle.first) {
        while (list != nullptr) std::free(std::exchange(list, list->next));
      }
    }
  };

  static IdleSmallBlocks& of_this_thread() {
    static thread_local IdleSmallBlocks idle{};
    return idle;
  }

  /// Which list holds blocks of this size; `classes` or more if none does.
  static std::size_t size_class([[maybe_unused]] std::size_t bytes) {
#ifdef TINYTENSOR_ADDRESS_SANITIZER
    return classes;  // Never reused, so that the sanitizer sees every stray access.
#else
    return (bytes - 1) / step;
#endif
  }

  [[gnu::cold]] void open() noexcept {
    static thread_local const Closer closer;
    opened = true;
    room = most_idle_bytes;
  }

  std::array<Block*, classes> first;
  /// How many more bytes it may hold.
  std::size_t room;
  bool opened;
};

TINYTENSOR_DEFINE void* SmallBlocks::take(std::size_t bytes) noexcept {
  const std::size_t size = IdleSmallBlocks::size_class(bytes);
  if (size >= IdleSmallBlocks::classes) return std::malloc(bytes);
  const std::size_t rounded = (size + 1) * IdleSmallBlocks::step;
  IdleSmallBlocks& idle = IdleSmallBlocks::of_this_thread();
  IdleSmallBlocks::Block* const block = idle.first[size];
  if (block == nullptr) return std::malloc(rounded);
  idle.first[size] = block->next;
  idle.room += rounded;
  return block;
}

TINYTENSOR_DEFINE void SmallBlocks::give_back(void* block, std::size_t bytes) noexcept {
  const std::size_t size = IdleSmallBlocks::size_class(bytes);
  const std::size_t rounded = (size + 1) * IdleSmallBlocks::step;
  IdleSmallBlocks& idle = IdleSmallBlocks::of_this_thread();
  if (!idle.opened) idle.open();
  if (size >= IdleSmallBlocks::classes || idle.room < rounded) return std::free(block);
  idle.room -= rounded;
  idle.first[size] = new (block) IdleSmallBlocks::Block{idle.first[size]};
}

TINYTENSOR_DEFINE void* new_block(std::size_t bytes) {
  void* const block = SmallBlocks::take(bytes);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

}  // namespace tinytensor::detail
