// PyTorch's indexing rules, as far as they need only shapes.
//
// Integers, slices and None come first, and give a view. Index tensors and masks then choose from
// that view: the dimensions that they cover are merged into one, from which one list of positions
// picks.
#pragma once

#include <cstdint>
#include <string_view>

#include "tinytensor/core/list.hpp"
#include "tinytensor/core/span.hpp"
#include "tinytensor/ops/tensor_index.hpp"

namespace tinytensor::detail {

/// One `select`, `slice` or `unsqueeze`.
struct ViewStep {
  IndexItem::Kind kind;
  int dim;
  /// For a `select`, the slice of its one position.
  indexing::Slice range{None};
};

/// An index tensor or a mask.
struct Chooser {
  NodePtr tensor;
  /// The first dimension of the view that it covers, and how many.
  int dim;
  int span;
  /// The number of positions that it chooses from.
  Index size;
};

struct IndexPlan {
  /// Throws if the items do not suit the shape. It reads index tensors on the host to check them,
  /// so nothing has been written when a position turns out to be out of range.
  static IndexPlan of(std::string_view op, const Shape& shape, Span<const IndexItem> items);

  std::string_view op;
  List<ViewStep> steps{};
  List<Chooser> choosers{};
  /// Whether any chooser was given as a Variable.
  bool in_graph = false;
};

/// How the view is seen as [before..., chosen, after...]. The chosen dimensions stay where they are
/// if they are neighbours, and otherwise go to the front.
struct MergedView {
  static MergedView of(const IndexPlan& plan, const Shape& view);

  /// `shape`, with `sizes` in place of the chosen dimension.
  [[nodiscard]] Shape with(const Shape& sizes) const;

  /// The permutation that makes them neighbours, and the one that undoes it. Both are empty if none
  /// is needed.
  Shape order;
  Shape order_back;
  /// After the permutation, and after the merge.
  Shape permuted;
  Shape shape;
  int dim = 0;
};

/// The shape of an assigned value without the leading 1s that `target` has no room for. Throws
/// unless it broadcasts to `target`.
Shape shape_to_assign(std::string_view op, const Shape& value, const Shape& target);

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/index_plan.ipp"
#endif
