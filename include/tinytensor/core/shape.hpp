// Shapes, strides and lists of dimensions, and the rules that combine them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <ostream>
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
  [[nodiscard]] TINYTENSOR_NOINLINE std::int64_t numel() const {
    std::int64_t count = 1;
    for (const std::int64_t size : *this) count *= size;
    return count;
  }

  /// Adds a last dimension.
  void push_back(std::int64_t size) {
    if (rank_ == max_rank) refuse_more();
    sizes_[static_cast<std::size_t>(rank_++)] = size;
  }

  /// Whether the ranks and all the sizes are equal.
  friend bool operator==(const Shape& a, const Shape& b) { return a.equals(b); }

  /// For example "[2, 3]".
  TINYTENSOR_COLD friend std::string to_string(const Shape& shape) {
    std::string out = "[";
    for (const std::int64_t size : shape) {
      if (out.size() > 1) out += ", ";
      out += detail::text(size);
    }
    return out + "]";
  }

  /// Prints `to_string(shape)`.
  friend std::ostream& operator<<(std::ostream& out, const Shape& shape) {
    return out << to_string(shape);
  }

 private:
  [[nodiscard]] TINYTENSOR_NOINLINE bool equals(const Shape& other) const {
    bool equal = rank_ == other.rank_;
    for (std::size_t d = 0; equal && d < size(); ++d) equal = sizes_[d] == other.sizes_[d];
    return equal;
  }

  TINYTENSOR_NOINLINE void extend(const std::int64_t* first, const std::int64_t* last) {
    for (; first != last; ++first) push_back(*first);
  }

  [[nodiscard]] std::size_t position(std::int64_t index) const {
    const auto wrapped = static_cast<std::size_t>(index < 0 ? index + rank_ : index);
    if (wrapped >= size()) [[unlikely]] {
      refuse(index);
    }
    return wrapped;
  }

  [[noreturn]] TINYTENSOR_COLD static void refuse_more() {
    detail::fail("a tensor can have at most ", max_rank, " dimensions");
  }

  [[noreturn]] TINYTENSOR_COLD void refuse(std::int64_t index) const {
    detail::fail("shape ", *this, " has no dimension ", index);
  }

  std::array<std::int64_t, max_rank> sizes_{};
  int rank_ = 0;
};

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

TINYTENSOR_NOINLINE inline Shape filled(int rank, Index value) {
  Shape shape;
  for (int d = 0; d < rank; ++d) shape.push_back(value);
  return shape;
}

/// Entries `first` to `last - 1`.
TINYTENSOR_NOINLINE inline Shape part(const Shape& shape, int first, int last) {
  Shape out;
  for (int d = first; d < last; ++d) out.push_back(shape[d]);
  return out;
}

TINYTENSOR_NOINLINE inline Shape joined(Shape front, const Shape& back) {
  for (const Index size : back) front.push_back(size);
  return front;
}

TINYTENSOR_NOINLINE inline Shape erased(const Shape& shape, int dim) {
  return joined(part(shape, 0, dim), part(shape, dim + 1, shape.rank()));
}

TINYTENSOR_NOINLINE inline Shape inserted(const Shape& shape, int dim, Index value) {
  return joined(joined(part(shape, 0, dim), {value}), part(shape, dim, shape.rank()));
}

TINYTENSOR_NOINLINE inline Shape replaced(Shape shape, int dim, Index value) {
  shape[dim] = value;
  return shape;
}

/// Refuses negative sizes, and shapes whose bytes or strides would overflow.
TINYTENSOR_NOINLINE inline void check_shape(std::string_view op, const Shape& shape) {
  Index bytes = sizeof(double);
  for (const Index size : shape) {
    check(size >= 0, op, ": shape ", shape, " has a negative size");
    check(!__builtin_mul_overflow(bytes, std::max<Index>(size, 1), &bytes), op, ": shape ", shape,
          " has too many elements");
  }
}

/// Turns a possibly negative dimension into a position. As in PyTorch, a rank-0 tensor accepts
/// 0 and -1.
TINYTENSOR_NOINLINE inline int wrap_dim(std::string_view op, Index dim, const Shape& shape) {
  const Index rank = std::max(shape.rank(), 1);
  check(dim >= -rank && dim < rank, op, ": dimension ", dim, " is out of range for shape ", shape);
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

/// The shape that both broadcast to.
TINYTENSOR_NOINLINE inline Shape broadcast_shapes(std::string_view op, const Shape& a,
                                                  const Shape& b) {
  if (a == b) return a;
  Shape out = a.rank() >= b.rank() ? a : b;
  for (int d = -1; d >= -std::min(a.rank(), b.rank()); --d) {
    check(a[d] == b[d] || a[d] == 1 || b[d] == 1, op, ": shapes ", a, " and ", b,
          " do not broadcast: sizes ", a[d], " and ", b[d], " differ and neither is 1");
    out[d] = a[d] == 1 ? b[d] : a[d];
  }
  return out;
}

}  // namespace detail
}  // namespace tinytensor
