// Defines what index_plan.hpp declares.
#pragma once

#include <string_view>

#include "tinytensor/core/span.hpp"
#include "tinytensor/ops/index_plan.hpp"

namespace tinytensor::detail {

/// The number of the input's dimensions that an item uses up.
inline int dimensions_taken(std::string_view op, const IndexItem& item) {
  using Kind = IndexItem::Kind;
  if (item.kind != Kind::tensor) return item.kind == Kind::integer || item.kind == Kind::slice;
  check(item.tensor != nullptr, op, ": an index tensor is undefined");
  const RawTensor& tensor = item.tensor->value;
  return tensor.dtype == DType::boolean ? tensor.shape.rank() : 1;
}

/// Goes through the items, with a place in the input's dimensions and one in the view's.
class IndexPlanner {
 public:
  IndexPlanner(IndexPlan& plan, const Shape& shape) : plan_(plan), shape_(shape) {}

  void skip(int count) {
    from_ += count;
    to_ += count;
  }

  void add_dimension() { plan_.steps.push_back({IndexItem::Kind::none, to_++}); }

  void select(Index position) {
    check_position(position);
    const Index first = position < 0 ? position + shape_[from_] : position;
    plan_.steps.push_back({IndexItem::Kind::integer, to_, indexing::Slice(first, first + 1)});
    ++from_;
  }

  void slice(const indexing::Slice& range) {
    check(range.step > 0, plan_.op, ": a slice's step, ", range.step,
          ", must be positive; flip reverses a dimension");
    if (range.start || range.stop || range.step > 1) {
      plan_.steps.push_back({IndexItem::Kind::slice, to_, range});
    }
    skip(1);
  }

  void choose(const NodePtr& tensor) {
    if (tensor->value.dtype == DType::boolean) return choose_by_mask(tensor);
    const RawTensor host = on_host(tensor->value);
    const auto* const positions = static_cast<const Index*>(host.data());
    // As in PyTorch, a tensor of rank 0 counts as an integer.
    if (host.shape.empty()) return select(positions[0]);
    for (Index i = 0, count = host.numel(); i < count; ++i) check_position(positions[i]);
    plan_.choosers.push_back({tensor, to_, 1, shape_[from_]});
    skip(1);
  }

 private:
  void choose_by_mask(const NodePtr& mask) {
    const Shape& sizes = mask->value.shape;
    const int span = sizes.rank();
    check(sizes == part(shape_, from_, from_ + span), plan_.op, ": mask ", sizes,
          " does not match shape ", shape_, " from dimension ", from_, " on");
    // A mask of rank 0 chooses from a new dimension.
    plan_.choosers.push_back({mask, to_, span > 0 ? span : 1, sizes.numel()});
    span > 0 ? skip(span) : add_dimension();
  }

  void check_position(Index position) const {
    check(position >= -shape_[from_] && position < shape_[from_], plan_.op, ": index ", position,
          " is out of range for dimension ", from_, " of shape ", shape_);
  }

  IndexPlan& plan_;
  const Shape& shape_;
  int from_ = 0;
  int to_ = 0;
};

TINYTENSOR_DEFINE IndexPlan IndexPlan::of(std::string_view op, const Shape& shape,
                                          Span<const IndexItem> items) {
  using Kind = IndexItem::Kind;
  int taken = 0;
  int ellipses = 0;
  for (const IndexItem& item : items) {
    taken += dimensions_taken(op, item);
    ellipses += item.kind == Kind::ellipsis ? 1 : 0;
  }
  check(taken <= shape.rank(), op, ": the index takes ", taken, " dimensions, but the shape is ",
        shape);
  check(ellipses <= 1, op, ": an index can have only one Ellipsis");
  IndexPlan plan{op};
  IndexPlanner planner(plan, shape);
  for (const IndexItem& item : items) {
    if (item.kind == Kind::integer) planner.select(item.position);
    if (item.kind == Kind::slice) planner.slice(item.slice);
    if (item.kind == Kind::none) planner.add_dimension();
    if (item.kind == Kind::ellipsis) planner.skip(shape.rank() - taken);
    if (item.kind == Kind::tensor) planner.choose(item.tensor);
    plan.in_graph = plan.in_graph || item.in_graph;
  }
  return plan;
}

TINYTENSOR_DEFINE MergedView MergedView::of(const IndexPlan& plan, const Shape& view) {
  Shape chosen;
  for (const Chooser& chooser : plan.choosers) {
    for (int d = chooser.dim; d < chooser.dim + chooser.span; ++d) chosen.push_back(d);
  }
  MergedView merged;
  merged.permuted = view;
  if (chosen[-1] - chosen[0] == chosen.rank() - 1) {
    merged.dim = static_cast<int>(chosen[0]);
  } else {
    merged.order = chosen;
    for (int d = 0, next = 0; d < view.rank(); ++d) {
      if (next < chosen.rank() && chosen[next] == d) {
        ++next;
      } else {
        merged.order.push_back(d);
      }
    }
    merged.order_back = merged.order;
    for (int d = 0; d < view.rank(); ++d) {
      merged.order_back[merged.order[d]] = d;
      merged.permuted[d] = view[merged.order[d]];
    }
  }
  const int end = merged.dim + chosen.rank();
  merged.shape =
      joined(part(merged.permuted, 0, merged.dim), part(merged.permuted, end, view.rank()));
  merged.shape = inserted(merged.shape, merged.dim, part(merged.permuted, merged.dim, end).numel());
  return merged;
}

TINYTENSOR_DEFINE Shape MergedView::with(const Shape& sizes) const {
  return joined(joined(part(shape, 0, dim), sizes), part(shape, dim + 1, shape.rank()));
}

TINYTENSOR_DEFINE Shape shape_to_assign(std::string_view op, const Shape& value,
                                        const Shape& target) {
  Shape shape = value;
  while (shape.rank() > target.rank() && shape[0] == 1) shape = erased(shape, 0);
  bool fits = shape.rank() <= target.rank();
  for (int d = -1; fits && d >= -shape.rank(); --d) fits = shape[d] == 1 || shape[d] == target[d];
  check(fits, op, ": the value, of shape ", value, ", does not broadcast to the indexed shape ",
        target);
  return shape;
}

}  // namespace tinytensor::detail
