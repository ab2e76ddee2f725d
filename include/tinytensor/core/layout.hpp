// How elements lie in memory: dense strides, stride order, and walks over strided data.
#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail {

Shape row_major_strides(const Shape& shape);

/// Dense strides that visit the dimensions in `order`, outermost first.
Shape strides_in_order(const Shape& shape, const Shape& order);

/// Strides of an [N, C, H, W] shape that is stored as [N, H, W, C].
Shape channels_last_strides(const Shape& shape);

/// Whether two sets of strides reach the same elements: those of size-1 dimensions never matter.
bool same_layout(const Shape& shape, const Shape& a, const Shape& b);

bool is_row_major(const Shape& shape, const Shape& strides);

/// The dimensions from the largest stride to the smallest. Those whose stride says nothing,
/// being broadcast or of size 1, keep their place.
Shape stride_order(const Shape& shape, const Shape& strides);

/// Dense strides that keep the order of the given ones.
Shape dense_strides_like(const Shape& shape, const Shape& strides);

/// Strides that read a tensor as if broadcast to `target`, which the caller has checked.
Shape broadcast_strides(const Shape& shape, const Shape& strides, const Shape& target);

/// Strides that show the same elements under `target`, if any do.
std::optional<Shape> reshaped_strides(const Shape& shape, const Shape& strides,
                                      const Shape& target);

/// A walk over `Count` tensors of one shape, in the memory order of the first. Dimensions that
/// are contiguous in all of them are merged, so that rows are as long as they can be. Many kernels
/// share its larger members, so those are not inlined.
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
      const Index rest = sizes_[0] - at.position[0];
      const Index length = rest < end - begin ? rest : end - begin;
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

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/core/layout.ipp"
#endif
