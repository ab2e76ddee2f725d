// Keeps each thread's small freed blocks for its next nodes and tensors. malloc is quick for only
// a few blocks of a size, and a training step frees dozens at once.
#pragma once

#include <cstddef>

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

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/core/small_blocks.ipp"
#endif
