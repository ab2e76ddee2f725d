// How elements lie in memory: dense strides, stride order, and walks over strided data.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdlib>
#include <optional>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail {

TINYTENSOR_NOINLINE inline Shape row_major_strides(const Shape& shape) {
  Shape strides = shape;
  Index step = 1;
  for (int d = shape.rank() - 1; d >= 0; --d) {
    strides[d] = step;
    step *= std::max<Index>(shape[d], 1);
  }
  return strides;
}

/// Dense strides that visit the dimensions in `order`, outermost first.
TINYTENSOR_NOINLINE inline Shape strides_in_order(const Shape& shape, const Shape& order) {
  Shape strides = shape;
  Index step = 1;
  for (int d = shape.rank() - 1; d >= 0; --d) {
    strides[order[d]] = step;
    step *= std::max<Index>(shape[order[d]], 1);
  }
  return strides;
}

/// Strides of an [N, C, H, W] shape that is stored as [N, H, W, C].
inline Shape channels_last_strides(const Shape& shape) {
  return strides_in_order(shape, {0, 2, 3, 1});
}

/// Whether two sets of strides reach the same elements: those of size-1 dimensions never matter.
TINYTENSOR_NOINLINE inline bool same_layout(const Shape& shape, const Shape& a, const Shape& b) {
  for (int d = 0; d < shape.rank(); ++d) {
    if (shape[d] != 1 && a[d] != b[d]) return shape.numel() == 0;
  }
  return true;
}

TINYTENSOR_NOINLINE inline bool is_row_major(const Shape& shape, const Shape& strides) {
  Index step = 1;
  for (int d = shape.rank() - 1; d >= 0; --d) {
    if (shape[d] != 1 && strides[d] != step) return shape.numel() == 0;
    step *= shape[d];
  }
  return true;
}

/// The dimensions from the largest stride to the smallest. Those whose stride says nothing,
/// being broadcast or of size 1, keep their place.
TINYTENSOR_NOINLINE inline Shape stride_order(const Shape& shape, const Shape& strides) {
  Shape order;
  for (int d = 0; d < shape.rank(); ++d) order.push_back(d);
  const auto telling = [&](int d) { return shape[d] > 1 && strides[d] != 0; };
  for (int i = 0; i < shape.rank(); ++i) {
    for (int j = i + 1; j < shape.rank() && telling(i); ++j) {
      if (telling(j) && std::abs(strides[order[j]]) > std::abs(strides[order[i]])) {
        std::swap(order[i], order[j]);
      }
    }
  }
  return order;
}

/// Dense strides that keep the order of the given ones.
TINYTENSOR_NOINLINE inline Shape dense_strides_like(const Shape& shape, const Shape& strides) {
  return is_row_major(shape, strides) ? strides
                                      : strides_in_order(shape, stride_order(shape, strides));
}

/// Strides that read a tensor as if broadcast to `target`, which the caller has checked.
TINYTENSOR_NOINLINE inline Shape broadcast_strides(const Shape& shape, const Shape& strides,
                                                   const Shape& target) {
  if (shape == target) return strides;
  Shape out = filled(target.rank(), 0);
  for (int d = -1; d >= -shape.rank(); --d) out[d] = shape[d] == target[d] ? strides[d] : 0;
  return out;
}

/// Strides that show the same elements under `target`, if any do.
TINYTENSOR_NOINLINE inline std::optional<Shape> reshaped_strides(const Shape& shape,
                                                                 const Shape& strides,
                                                                 const Shape& target) {
  if (is_row_major(shape, strides)) return row_major_strides(target);
  Shape out = filled(target.rank(), 1);
  int next = target.rank() - 1;
  // Each run of dimensions that are contiguous among themselves must split evenly in the target.
  for (int d = shape.rank() - 1; d >= 0;) {
    while (d > 0 && shape[d] == 1) --d;
    const Index step = strides[d];
    Index run = shape[d--];
    for (; d >= 0 && (shape[d] == 1 || strides[d] == run * step); --d) run *= shape[d];
    Index covered = 1;
    for (; next >= 0 && covered < run; covered *= target[next--]) out[next] = covered * step;
    if (covered != run) return std::nullopt;
  }
  return out;
}

/// A walk over `Count` tensors of one shape, in the memory order of the first. Dimensions that
/// are contiguous in all of them are merged, so that rows are as long as they can be.
template <std::size_t Count>
class StridedLoop {
 public:
  using Offsets = std::array<Index, Count>;

  StridedLoop() = default;
  TINYTENSOR_NOINLINE StridedLoop(const Shape& shape, const std::array<Shape, Count>& strides) {
    const Shape order = stride_order(shape, strides[0]);
    for (int i = shape.rank() - 1; i >= 0; --i) {
      const Index d = order[i];
      if (shape[d] == 1) continue;
      Offsets steps{};
      bool merges = rank_ > 0;
      for (std::size_t k = 0; k < Count; ++k) {
        steps[k] = strides[k][d];
        merges = merges && steps[k] == steps_[rank_ - 1][k] * sizes_[rank_ - 1];
      }
      if (merges) {
        sizes_[rank_ - 1] *= shape[d];
      } else {
        sizes_[rank_] = shape[d];
        steps_[rank_++] = steps;
      }
    }
  }

  /// How many dimensions are left after merging. They are numbered from the innermost.
  [[nodiscard]] std::size_t rank() const { return rank_; }
  [[nodiscard]] Index size(std::size_t dim) const { return sizes_[dim]; }
  /// Each tensor's stride along a dimension, by default along a row.
  [[nodiscard]] const Offsets& steps(std::size_t dim = 0) const { return steps_[dim]; }

  /// The walk that stays at the start of one dimension, which is not the innermost.
  [[nodiscard]] StridedLoop without(std::size_t dim) const {
    StridedLoop rest = *this;
    rest.sizes_[dim] = 1;
    return rest;
  }

  /// Calls `row(offsets, length)` for the rows that make up elements `begin` to `end - 1`.
  template <class Row>
  void for_each_row(Index begin, Index end, Row row) const {
    for (Cursor at = start_at(begin); begin < end; next_row(at)) {
      const Index length = std::min(sizes_[0] - at.position[0], end - begin);
      row(at.offsets, length);
      begin += length;
      if (begin == end) return;
    }
  }

 private:
  struct Cursor {
    std::array<Index, max_rank> position{};
    Offsets offsets{};
  };

  [[nodiscard]] TINYTENSOR_NOINLINE Cursor start_at(Index element) const {
    Cursor at;
    for (Index d = 0; element > 0; element /= sizes_[d++]) {
      at.position[d] = element % sizes_[d];
      advance(at.offsets, d, at.position[d]);
    }
    return at;
  }

  TINYTENSOR_NOINLINE void next_row(Cursor& at) const {
    for (Index d = 0;; ++d) {
      advance(at.offsets, d, -at.position[d]);
      at.position[d] = 0;
      advance(at.offsets, d + 1, 1);
      if (++at.position[d + 1] < sizes_[d + 1]) return;
    }
  }

  void advance(Offsets& offsets, Index dim, Index count) const {
    for (std::size_t k = 0; k < Count; ++k) offsets[k] += count * steps_[dim][k];
  }

  // Innermost dimension first.
  std::array<Index, max_rank> sizes_{1};
  std::array<Offsets, max_rank> steps_{};
  std::size_t rank_ = 0;
};

}  // namespace tinytensor::detail
