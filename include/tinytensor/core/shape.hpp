// Shapes, strides and lists of dimensions, and the rules that combine them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/core/arguments.hpp"
#include "tinytensor/core/error.hpp"

namespace tinytensor {

/// The most dimensions that a tensor can have.
inline constexpr int max_rank = 8;

/// A tensor's sizes or strides. An index may be negative, to count from the end.
class Shape {
 public:
  /// The type of one size.
  using value_type = std::int64_t;

  Shape() = default;
  /// From a list of at most `max_rank` sizes, outermost first.
  Shape(std::initializer_list<std::int64_t> sizes) { extend(sizes.begin(), sizes.end()); }
  Shape(const std::vector<std::int64_t>& sizes) {
    extend(sizes.data(), sizes.data() + sizes.size());
  }

  /// The number of dimensions.
  [[nodiscard]] int rank() const { return rank_; }
  /// `rank()`, for use as a container. The number of elements is `numel()`.
  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(rank_); }
  /// Whether there are no dimensions, as for a scalar.
  [[nodiscard]] bool empty() const { return rank_ == 0; }
  /// Points at the first size.
  [[nodiscard]] const std::int64_t* begin() const { return sizes_.data(); }
  /// Points past the last size.
  [[nodiscard]] const std::int64_t* end() const { return sizes_.data() + rank_; }
  /// Points at the first size, which may be changed.
  [[nodiscard]] std::int64_t* begin() { return sizes_.data(); }
  /// Points past the last size.
  [[nodiscard]] std::int64_t* end() { return sizes_.data() + rank_; }
  /// One size. A negative index counts from the end.
  std::int64_t operator[](std::int64_t index) const { return sizes_[position(index)]; }
  std::int64_t& operator[](std::int64_t index) { return sizes_[position(index)]; }

  /// The product of the sizes.
  [[nodiscard]] std::int64_t numel() const;

  /// Adds a last dimension.
  void push_back(std::int64_t size) {
    if (rank_ == max_rank) refuse_more();
    sizes_[static_cast<std::size_t>(rank_++)] = size;
  }

  /// Whether the ranks and all the sizes are equal.
  friend bool operator==(const Shape& a, const Shape& b) { return a.equals(b); }

 private:
  [[nodiscard]] bool equals(const Shape& other) const;
  void extend(const std::int64_t* first, const std::int64_t* last);

  [[nodiscard]] std::size_t position(std::int64_t index) const {
    const auto wrapped = static_cast<std::size_t>(index < 0 ? index + rank_ : index);
    if (wrapped >= size()) [[unlikely]] {
      refuse(index);
    }
    return wrapped;
  }

  [[noreturn, gnu::cold]] static void refuse_more();
  [[noreturn, gnu::cold]] void refuse(std::int64_t index) const;

  std::array<std::int64_t, max_rank> sizes_{};
  int rank_ = 0;
};

/// For example "[2, 3]".
std::string to_string(const Shape& shape);
/// Prints `to_string(shape)`.
std::ostream& operator<<(std::ostream& out, const Shape& shape);

/// The dimensions that an op works on: one number, or a braced list.
class Dims : public Shape {
 public:
  using Shape::Shape;
  Dims() = default;
  /// Takes a Shape's numbers as dimensions.
  Dims(const Shape& dims) : Shape(dims) {}
  /// One dimension. A bool is refused, since it would be a misplaced `keepdim`.
  Dims(WholeNumber auto dim) : Shape{static_cast<std::int64_t>(dim)} {}
};

/// A height and a width; one number stands for both.
struct Pair {
  constexpr Pair() = default;
  /// The same number for the height and the width.
  constexpr Pair(std::int64_t both) : height(both), width(both) {}
  /// The height, and then the width.
  constexpr Pair(Integer rows, Integer columns) : height(rows), width(columns) {}

  /// Whether both numbers are equal.
  friend bool operator==(const Pair&, const Pair&) = default;
  /// "3" if the two are equal, and otherwise for example "(3, 5)".
  friend std::string to_string(const Pair& pair) {
    return pair.height == pair.width ? detail::text(pair.height)
                                     : detail::text('(', pair.height, ", ", pair.width, ')');
  }

  /// Along the last dimension but one.
  std::int64_t height = 0;
  /// Along the last dimension.
  std::int64_t width = 0;
};

namespace detail {

using Index = std::int64_t;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

/// `rank` entries, all `value`.
Shape filled(int rank, Index value);

/// Entries `first` to `last - 1`.
Shape part(const Shape& shape, int first, int last);

/// The entries of `front`, then those of `back`.
Shape joined(Shape front, const Shape& back);

// Copies of a shape with one entry taken out, put in or changed.
Shape erased(const Shape& shape, int dim);
Shape inserted(const Shape& shape, int dim, Index value);
Shape replaced(Shape shape, int dim, Index value);

/// Refuses negative sizes, and shapes whose bytes or strides would overflow.
void check_shape(std::string_view op, const Shape& shape);

/// Turns a possibly negative dimension into a position. As in PyTorch, a rank-0 tensor accepts
/// 0 and -1.
int wrap_dim(std::string_view op, Index dim, const Shape& shape);

/// The shape that both broadcast to.
Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);

}  // namespace detail
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/core/shape.ipp"
#endif
