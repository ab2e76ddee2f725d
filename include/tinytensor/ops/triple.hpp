// The sizes of a volume, or of a window on one.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/core/shape.hpp"

namespace tinytensor {

/// A depth, a height and a width; one number stands for all three.
struct Triple {
  constexpr Triple() = default;
  /// The same number for all three.
  constexpr Triple(std::int64_t all) : depth(all), height(all), width(all) {}
  /// The depth, the height, and then the width.
  constexpr Triple(Integer layers, Integer rows, Integer columns)
      : depth(layers), height(rows), width(columns) {}

  /// The height and the width.
  [[nodiscard]] constexpr Pair plane() const { return {height, width}; }
  /// The three numbers as a list.
  [[nodiscard]] Shape sizes() const { return {depth, height, width}; }

  /// Whether all three numbers are equal.
  friend bool operator==(const Triple&, const Triple&) = default;
  /// "3" if the three are equal, and otherwise for example "[1, 3, 3]".
  friend std::string to_string(const Triple& triple) {
    return triple == triple.depth ? detail::text(triple.depth) : to_string(triple.sizes());
  }

  /// Along the last dimension but two.
  std::int64_t depth = 0;
  /// Along the last dimension but one.
  std::int64_t height = 0;
  /// Along the last dimension.
  std::int64_t width = 0;
};

}  // namespace tinytensor
