// Writes into existing tensors. They are not part of any graph, and graphs that used the old
// values notice the change.
#pragma once

#include <string_view>

#include "tinytensor/formulas/functions.hpp"
#include "tinytensor/ops/elementwise.hpp"

namespace tinytensor {
namespace detail {

inline void check_writable(std::string_view op, const RawTensor& target) {
  for (int d = 0; d < target.shape.rank(); ++d) {
    check(target.shape[d] <= 1 || target.strides[d] != 0 || target.numel() == 0, op,
          ": the elements of target ", target.shape,
          " share memory, as after expand; clone it first");
  }
}

/// An operand's value, unless a gradient would be lost on the way.
template <Operand X>
Tensor<ElementOf<X>> outside_graph(std::string_view op, const X& operand) {
  check(operand.defined(), op, ": an input is undefined");
  if constexpr (IsVariable<X>) {
    if (grad_mode() && operand.requires_grad()) {
      fail(op, ": ", node_of(operand)->label(), " needs a gradient, and this op carries none; ",
           "use a NoGradGuard or value(), or slice_scatter to stay in the graph");
    }
  }
  return value_of(operand);
}

template <class T>
void overwrite_with(std::string_view op, const Tensor<T>& target, const Tensor<T>& source) {
  check_writable(op, raw(target));
  check(broadcast_shapes(op, target.shape(), source.shape()) == target.shape(), op, ": source ",
        raw(source).shape, " does not broadcast to target ", raw(target).shape);
  const Tensor<T> near = source.to(target.device());
  const Storage& to = *raw(target).storage;
  const Storage& from = *raw(near).storage;
  // Borrowed memory may be anyone's.
  const bool may_overlap = &to == &from || to.owned_bytes() == 0 || from.owned_bytes() == 0;
  write_in_place(target, may_overlap ? near.clone() : near);
}

/// Whether anything but this handle can see its elements.
template <Operand X>
bool is_seen_elsewhere(const X& handle) {
  if constexpr (IsVariable<X>) {
    const NodePtr& node = node_of(handle);
    return node.use_count() > 1 || node->value.is_shared();
  } else {
    return raw(handle).is_shared();
  }
}

template <class Target, class Source>
void assign_to_temporary(const Target& target, const Source& source) {
  constexpr std::string_view op = "assignment";
  check(target.defined(), op, ": the target is undefined, so there is nothing to write into; ",
        "a leaf has no grad() before backward(), and x.backward(gradient) gives it one");
  check(target.numel() == 0 || is_seen_elsewhere(target), op, ": the target is a temporary that ",
        "is no view of another tensor, so the values would be lost; assign to a named tensor, or ",
        "to a view such as slice or select. reshape and contiguous may copy");
  const auto tensor = outside_graph(op, target);
  if constexpr (Scalar<Source>) {
    static_assert(NumberFor<Source, Target>, "the number would be truncated; cast it");
    overwrite_with(op, tensor, full<ElementOf<Target>>({}, source, tensor.device()));
  } else {
    check(source.defined(), op, ": the source is undefined; zero_grad() forgets a gradient");
    overwrite_with(op, tensor, outside_graph(op, source));
  }
}

}  // namespace detail

/// Writes `source`, broadcast and from any device, into `target`; the two may overlap. For a
/// temporary view, `slice(t, 0, 2, 5) = rows` does the same.
template <Operand X, OperandLike<X> Source>
void copy_(const X& target, const Source& source) {
  detail::overwrite_with("copy_", detail::outside_graph("copy_", target),
                         detail::outside_graph("copy_", source));
}

/// Sets every element of `target`, which may be a view.
template <Operand X, detail::NumberFor<X> Number>
void fill_(const X& target, Number value) {
  const auto tensor = detail::outside_graph("fill_", target);
  detail::overwrite_with("fill_", tensor, full<detail::ElementOf<X>>({}, value, tensor.device()));
}

/// Moves `target` by the fraction `weight` of the way to `end`.
template <FloatingOperand X, OperandLike<X> End>
void lerp_(const X& target, const End& end, double weight) {
  const auto start = detail::outside_graph("lerp_", target);
  const auto goal = detail::outside_graph("lerp_", end).to(start.device());
  detail::overwrite_with("lerp_", start, detail::map("lerp_", detail::Lerp{weight}, start, goal));
}

}  // namespace tinytensor
