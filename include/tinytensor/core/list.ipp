// Defines what list.hpp declares.
#pragma once

#include <cstring>

#include "tinytensor/core/list.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void ListMemory::grow(std::size_t count, std::size_t item_bytes,
                                        Relocate move_items) {
  if (count <= capacity_) return;
  const std::size_t capacity = count > 2 * capacity_ ? count : 2 * capacity_;
  void* const larger = new_block(capacity * item_bytes);
  if (items_ != nullptr) {
    if (move_items != nullptr) {
      move_items(larger, items_, size_);
    } else {
      std::memcpy(larger, items_, size_ * item_bytes);
    }
    free_memory(item_bytes);
  }
  items_ = larger;
  capacity_ = capacity;
}

}  // namespace tinytensor::detail
