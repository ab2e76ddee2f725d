// An axis of a matrix whose elements are spread over up to four dimensions of a tensor.
#pragma once

#include <array>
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
  static Axis nested(std::initializer_list<Level> levels);

  [[nodiscard]] Index size() const { return size_; }
  /// From the first element to the second.
  [[nodiscard]] Index stride() const { return levels_[0].stride; }
  /// Whether the elements are evenly spaced.
  [[nodiscard]] bool is_regular() const { return levels_[1].size == 1; }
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
  void list(Index begin, Index count, Index* offsets) const;

 private:
  // Innermost first.
  std::array<Level, 4> levels_{};
  Index size_;
};

}  // namespace tinytensor::detail::kernel

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/backend/cpu/axis.ipp"
#endif
