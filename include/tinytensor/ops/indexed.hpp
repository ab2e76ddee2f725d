// Reads and writes the part of a tensor that an IndexPlan names. `X` is a Tensor or a Variable.
#pragma once

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/device.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/in_place.hpp"
#include "tinytensor/ops/index_plan.hpp"
#include "tinytensor/ops/index_select.hpp"
#include "tinytensor/ops/nonzero.hpp"
#include "tinytensor/ops/promotion.hpp"
#include "tinytensor/ops/scatter.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor::detail {

/// A Tensor of `T` if `X` is a Tensor, and otherwise a Variable.
template <class X, class T>
using HandleLike = std::conditional_t<IsTensor<X>, Tensor<T>, Variable<T>>;

template <class X>
X handle_on(const NodePtr& node) {
  if constexpr (IsTensor<X>) {
    return typed<ElementOf<X>>(node->value);
  } else {
    return variable<ElementOf<X>>(node);
  }
}

// These two add no node to the graph where they would change nothing.
template <class X>
X in_shape(const X& x, const Shape& shape) {
  return x.shape() == shape ? x : reshape(x, shape);
}

template <class X>
X in_order(const X& x, const Shape& order) {
  return order.empty() ? x : permute(x, order);
}

template <class X>
X view_after(const ViewStep& step, const X& x) {
  const auto& [start, stop, every] = step.range;
  if (step.kind == IndexItem::Kind::none) return unsqueeze(x, step.dim);
  if (step.kind == IndexItem::Kind::integer) return select(x, step.dim, *start);
  return slice(x, step.dim, start, stop, every);
}

template <class X>
X view_after(const IndexPlan& plan, X x) {
  for (const ViewStep& step : plan.steps) x = view_after(step, x);
  return x;
}

/// A copy of `x` with `part` in place of `view_after(step, x)`.
template <class X>
X with_view_replaced(const ViewStep& step, const X& x, const X& part) {
  const auto& [start, stop, every] = step.range;
  if (step.kind == IndexItem::Kind::none) return reshape(part, x.shape());
  const bool dropped = step.kind == IndexItem::Kind::integer;
  return slice_scatter(x, dropped ? unsqueeze(part, step.dim) : part, step.dim, start, stop, every);
}

/// The chosen positions in the merged dimension, in the shape that the choosers broadcast to.
template <class X, class Positions = HandleLike<X, Index>>
Positions chosen_positions(const IndexPlan& plan, Device device) {
  if constexpr (IsVariable<X>) {
    if (!plan.in_graph) return chosen_positions<Tensor<ElementOf<X>>>(plan, device);
  }
  Positions all;
  for (const Chooser& chooser : plan.choosers) {
    Positions next;
    if (chooser.tensor->value.dtype == DType::boolean) {
      next = flatten(nonzero(flatten(handle_on<HandleLike<X, bool>>(chooser.tensor))));
    } else {
      next = handle_on<Positions>(chooser.tensor);
      next = where(next < 0, next + chooser.size, next);
    }
    next = to(next, device);
    if (all.defined()) broadcast_shapes(plan.op, all.shape(), next.shape());
    all = all.defined() ? all * chooser.size + next : next;
  }
  return all;
}

template <class X>
X read_part(const IndexPlan& plan, const X& x) {
  X view = view_after(plan, x);
  if (plan.choosers.empty()) return view;
  const MergedView merged = MergedView::of(plan, view.shape());
  const auto positions = chosen_positions<X>(plan, x.device());
  const X table = in_shape(in_order(view, merged.order), merged.shape);
  return in_shape(index_select(table, merged.dim, in_shape(positions, {positions.numel()})),
                  merged.with(positions.shape()));
}

/// An assigned value, on the device of `target` and broadcast to `shape`.
template <class X>
X fitted(std::string_view op, const X& value, const X& target, const Shape& shape) {
  const X near = in_shape(to(value, target.device()), shape_to_assign(op, value.shape(), shape));
  return near.shape() == shape ? near : expand(near, shape);
}

/// The arguments of the `scatter` that writes `value` to the chosen positions of `view`.
template <class X>
struct ScatterCall {
  ScatterCall(const IndexPlan& plan, const X& view, const X& value)
      : merged(MergedView::of(plan, view.shape())),
        table(in_shape(in_order(view, merged.order), merged.shape)) {
    const auto positions = chosen_positions<X>(plan, view.device());
    const Shape shape = merged.with({positions.numel()});
    const Shape column = replaced(filled(shape.rank(), 1), merged.dim, positions.numel());
    index = expand(in_shape(positions, column), shape);
    source = in_shape(fitted(plan.op, value, view, merged.with(positions.shape())), shape);
  }

  /// A table in the shape of the view.
  [[nodiscard]] X unmerged(const X& written) const {
    return in_order(in_shape(written, merged.permuted), merged.order_back);
  }

  MergedView merged;
  X table;
  HandleLike<X, Index> index;
  X source;
};

template <class X>
X with_chosen_replaced(const IndexPlan& plan, const X& view, const X& value, bool accumulate) {
  const Chooser& first = plan.choosers[0];
  const bool one_mask = plan.choosers.size() == 1 && first.tensor->value.dtype == DType::boolean;
  if (one_mask && value.numel() == 1 && !accumulate) {
    // No size then depends on the mask's elements, so the graph can be saved as ONNX.
    const Shape shape = joined(part(view.shape(), first.dim, first.dim + first.span),
                               filled(view.dim() - first.dim - first.span, 1));
    const auto mask = to(handle_on<HandleLike<X, bool>>(first.tensor), view.device());
    return where(in_shape(mask, shape), fitted(plan.op, value, view, {}), view);
  }
  const ScatterCall<X> call(plan, view, value);
  const auto& [merged, table, index, source] = call;
  if (!accumulate) return call.unmerged(scatter(table, merged.dim, index, source));
  // Masks are counted as integers.
  using Sum = std::conditional_t<NumericOperand<X>, ElementOf<X>, Index>;
  return call.unmerged(
      type_as(scatter_add(cast<Sum>(table), merged.dim, index, cast<Sum>(source)), table));
}

/// A copy of `x` with `value` in place of the part, or added to it.
template <class X>
X with_part_replaced(const IndexPlan& plan, const X& x, const X& value, bool accumulate = false) {
  List<X> views{x};
  bool copies = false;
  for (const ViewStep& step : plan.steps) {
    views.push_back(view_after(step, views.back()));
    copies = copies || step.kind != IndexItem::Kind::none;
  }
  const X& view = views.back();
  X part;
  if (!plan.choosers.empty()) {
    part = with_chosen_replaced(plan, view, value, accumulate);
  } else if (accumulate) {
    part = view + fitted(plan.op, value, view, view.shape());
  } else {
    part = fitted(plan.op, value, view, view.shape());
    // The result must not be a view of `value`, and `x` must get its gradient of zeros.
    if (!copies) part = where(full<bool>({}, true, x.device()), part, view);
  }
  for (std::size_t i = plan.steps.size(); i-- > 0;) {
    part = with_view_replaced(plan.steps[i], views[i], part);
  }
  return part;
}

/// `scatter`, into the table's own elements.
template <Element T>
void scatter_in_place(const ScatterCall<Tensor<T>>& call, std::string_view op);

/// Writes `value` into the part of `x`. The two may overlap.
template <class T>
void write_part(const IndexPlan& plan, const Tensor<T>& x, const Tensor<T>& value) {
  const Tensor<T> view = view_after(plan, x);
  if (plan.choosers.empty()) {
    const Shape shape = shape_to_assign(plan.op, value.shape(), view.shape());
    return overwrite_with(plan.op, raw(view), raw(in_shape(value, shape)));
  }
  const ScatterCall<Tensor<T>> call(plan, view, value.clone());
  // If the strides allowed no view with merged dimensions, the table is a copy, and is copied back.
  const bool is_copy = raw(call.table).storage != raw(view).storage;
  if (is_copy) raw(call.table).storage->make_independent();
  if constexpr (NarrowElement<T>) {
    const Tensor<T> written = scatter(call.table, call.merged.dim, call.index, call.source);
    overwrite_with(plan.op, raw(call.table), raw(written));
  } else {
    scatter_in_place(call, plan.op);
  }
  if (is_copy) overwrite_with(plan.op, raw(view), raw(call.unmerged(call.table)));
}

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/indexed.ipp"
#endif
