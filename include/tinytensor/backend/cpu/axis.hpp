// An axis of a matrix whose elements are spread over up to four dimensions of a tensor.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail::kernel {

/// With such axes a convolution's patches are a matrix as they lie, and need no im2col copy.
class Axis {
 public:
  struct Level {
    Index size = 1;
    Index stride = 0;
  };

  Axis(Index size, Index stride) : size_(size) { levels_[0] = {size, stride}; }

  /// The last level varies fastest.
  TINYTENSOR_NOINLINE static Axis nested(std::initializer_list<Level> levels) {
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

  [[nodiscard]] Index size() const { return size_; }
  /// Whether every element is `stride` after the one before.
  [[nodiscard]] bool steps_by(Index stride) const {
    return levels_[0].stride == stride && levels_[1].size == 1;
  }
  /// Whether each odd element follows the one before it in memory, and the size is even.
  [[nodiscard]] bool has_pairs() const {
    return levels_[0].stride == 1 && levels_[0].size % 2 == 0;
  }
  /// The first of each pair.
  [[nodiscard]] Axis halved() const {
    Axis firsts = *this;
    firsts.size_ /= 2;
    firsts.levels_[0] = {levels_[0].size / 2, 2};
    return firsts;
  }

  /// Writes the offsets of `count` elements, from element `begin` on.
  TINYTENSOR_NOINLINE void list(Index begin, Index count, Index* offsets) const {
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

 private:
  // Innermost first.
  std::array<Level, 4> levels_{};
  Index size_;
};

}  // namespace tinytensor::detail::kernel
