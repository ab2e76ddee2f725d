// Gives a shape or a list of tensors a length that structured bindings can see.
#pragma once

#include <array>
#include <cstddef>

#include "tinytensor/core/error.hpp"

namespace tinytensor {

/// Python's `a, b = items`, as in `auto [n, c, h, w] = unpack<4>(x.shape())` or
/// `auto [q, k, v] = unpack<3>(qkv.chunk(3, -1))`. It throws unless there are exactly `Count`.
template <std::size_t Count, class Items>
std::array<typename Items::value_type, Count> unpack(const Items& items) {
  detail::check(items.size() == Count, "unpack: expected ", Count, " values, but there are ",
                items.size());
  std::array<typename Items::value_type, Count> values{};
  std::size_t next = 0;
  for (const auto& item : items) values[next++] = item;
  return values;
}

}  // namespace tinytensor
