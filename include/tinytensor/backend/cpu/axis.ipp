// Defines what axis.hpp declares.
#pragma once

#include <algorithm>
#include <cstddef>

#include "tinytensor/backend/cpu/axis.hpp"

namespace tinytensor::detail::kernel {

TINYTENSOR_DEFINE Axis Axis::nested(std::initializer_list<Level> levels) {
  Axis axis(1, 1);
  Level* top = axis.levels_.data();
  for (std::size_t i = levels.size(); i-- > 0;) {
    const Level* const level = levels.begin() + i;
    axis.size_ *= level->size;
    if (level->size == 1) continue;
    if (top->size == 1) {
      *top = *level;
    } else if (level->stride == top->size * top->stride) {
      top->size *= level->size;
    } else {
      *++top = *level;
    }
  }
  return axis;
}

TINYTENSOR_DEFINE void Axis::list(Index begin, Index count, Index* offsets) const {
  std::array<Index, 4> position{};
  Index start = 0;
  for (std::size_t d = 0; begin > 0; begin /= levels_[d++].size) {
    position[d] = begin % levels_[d].size;
    if (d > 0) start += position[d] * levels_[d].stride;
  }
  const Level inner = levels_[0];
  for (Index i = position[0];; i = 0) {
    const Index length = std::min(inner.size - i, count);
    Index offset = start + i * inner.stride;
#pragma GCC unroll 4
    for (Index k = 0; k < length; ++k, offset += inner.stride) offsets[k] = offset;
    offsets += length;
    count -= length;
    if (count == 0) return;
    std::size_t d = 1;
    for (; ++position[d] == levels_[d].size; position[d++] = 0) {
      start -= (levels_[d].size - 1) * levels_[d].stride;
    }
    start += levels_[d].stride;
  }
}

}  // namespace tinytensor::detail::kernel
