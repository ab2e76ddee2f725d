// Keeps each thread's small freed blocks for its next nodes and tensors. malloc is quick for only
// a few blocks of a size, and a training step frees dozens at once.
#pragma once

#include <cstddef>
#include <vector>

#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail {

struct SmallBlocks {
  /// Null if memory has run out.
  static void* take(std::size_t bytes) noexcept;
  /// Any thread may give a block back, with the size that it was taken for.
  static void give_back(void* block, std::size_t bytes) noexcept;
};

/// As `SmallBlocks::take`, but throws as `new` does.
void* new_block(std::size_t bytes);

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

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/core/small_blocks.ipp"
#endif
