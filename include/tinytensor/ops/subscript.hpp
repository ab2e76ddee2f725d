// `x[index]`, to read and to assign, and the functions that index in the same way.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "tinytensor/ops/indexed.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/update.hpp"

namespace tinytensor {
namespace detail {

template <class X>
IndexPlan plan_for(std::string_view op, const X& x, const Subscript& subscript) {
  check(x.defined(), op, ": the input is undefined");
  return IndexPlan::of(op, x.shape(), Access::inside(subscript).items);
}

/// A Tensor if the input and the value both are outside the graph, and otherwise a Variable.
template <class X, class Value>
using PutResult = std::conditional_t<IsVariable<Value>, Value, X>;

/// An operand, or a number as one.
template <class X, class Value>
X value_to_put(std::string_view op, const Value& value, Device device) {
  if constexpr (Scalar<Value>) {
    return full<ElementOf<X>>({}, value, device);
  } else {
    check(value.defined(), op, ": the value is undefined");
    return value;
  }
}

/// `x[index] = value`.
template <class X>
void assign_through(const SubscriptOrigin& origin, const AnyOperand& value) {
  using T = ElementOf<X>;
  constexpr std::string_view op = "assignment";
  const auto base_of = [](const SubscriptOrigin& at) -> const X& {
    return *static_cast<const X*>(at.base);
  };
  const auto plan_of = [&](const SubscriptOrigin& at) {
    return IndexPlan::of(op, base_of(at).shape(), *at.items);
  };
  check(origin.base_is_seen, op, ": the indexed value is a temporary that is no view of another ",
        "tensor, so the values would be lost; x[mask] and x[indices] are copies");
  const SubscriptOrigin* root = &origin;
  while (root->parent != nullptr) root = root->parent;
  if constexpr (IsVariable<X>) {
    if (root->named_base != nullptr && write_rebinds(op, Access::inside(base_of(*root)), value)) {
      X part = variable<T>(value.as_node());
      for (const SubscriptOrigin* at = &origin; at != nullptr; at = at->parent) {
        part = with_part_replaced(plan_of(*at), base_of(*at), part);
      }
      *static_cast<X*>(root->named_base) = stored_like(part, base_of(*root));
      return;
    }
  }
  check_no_gradient(op, base_of(*root), value);
  const IndexPlan plan = plan_of(origin);
  write_elements(op, base_of(origin), [&](const Tensor<T>& elements) {
    write_part(plan, elements, elements_as<T>(value.value()));
  });
}

template <class X>
X read_subscript(const X& x, const Subscript& subscript) {
  return read_part(plan_for("index", x, subscript), x);
}

template <class X, class Base>
X subscripted(Base&& base, const Subscript& subscript) {
  const IndexPlan plan = plan_for("index", base, subscript);
  SubscriptOrigin& origin = Access::inside(subscript).origin;
  origin.base = &base;
  origin.items = &Access::inside(subscript).items;
  origin.gives_view = plan.choosers.empty();
  origin.assign = &assign_through<X>;
  if constexpr (std::is_same_v<Base, X&>) origin.named_base = &base;
  if constexpr (std::is_lvalue_reference_v<Base>) {
    origin.base_is_seen = true;
  } else {
    const SubscriptOrigin* const parent = origin.parent = SubscriptOrigin::of(&base);
    origin.base_is_seen =
        parent != nullptr ? parent->base_is_seen && parent->gives_view : is_seen_elsewhere(base);
  }
  origin.list();
  // `x[Slice()]` is a view like any other. As a second handle on x, it would bar a write to x.
  const bool is_whole = plan.steps.empty() && plan.choosers.empty();
  return Access::place<X>(is_whole ? reshape(base, base.shape()) : read_part<X>(plan, base),
                          origin.result);
}

template <class X, class Value>
X& put_in_place(X& target, const Subscript& indices, const Value& value, bool accumulate) {
  using Handle = std::remove_const_t<X>;
  using T = ElementOf<Handle>;
  static_assert(ValueInto<Value, Handle>, "the value needs the target's element type; cast it");
  constexpr std::string_view op = "index_put_";
  const IndexPlan plan = plan_for(op, target, indices);
  const auto source = value_to_put<PutResult<Tensor<T>, Value>>(op, value, target.device());
  if constexpr (IsVariable<X>) {
    if (write_rebinds(op, Access::inside(target), source)) {
      return target = stored_like(with_part_replaced<X>(plan, target, source, accumulate), target);
    }
  }
  check_no_gradient(op, target, source);
  write_elements(op, target, [&](const Tensor<T>& elements) {
    if (accumulate) {
      overwrite_with(op, raw(elements),
                     raw(with_part_replaced(plan, elements, value_of(source), true)));
    } else {
      write_part(plan, elements, value_of(source));
    }
  });
  return target;
}

}  // namespace detail

/// A copy of `input` after `input[indices] = values`. With `accumulate` the values are added, also
/// where a position is named twice; without it, the last of those wins.
template <Operand X, ValueInto<X> Value>
auto index_put(const X& input, const Subscript& indices, const Value& values,
               Flag accumulate = false) {
  using Result = detail::PutResult<X, Value>;
  const detail::IndexPlan plan = detail::plan_for("index_put", input, indices);
  return detail::with_part_replaced<Result>(
      plan, input, detail::value_to_put<Result>(plan.op, values, input.device()), accumulate);
}

/// The elements where the mask holds, as a vector. The two are broadcast against each other.
template <Operand X, OperandOf<bool> Mask>
X masked_select(const X& input, const Mask& mask) {
  constexpr std::string_view op = "masked_select";
  detail::check(input.defined() && mask.defined(), op, ": an input is undefined");
  const Shape shape = detail::broadcast_shapes(op, input.shape(), mask.shape());
  const X whole = expand(input, shape);
  return detail::read_part(detail::plan_for(op, whole, expand(mask, shape)), whole);
}

/// A copy of `input` with the first elements of `source`, in order, where the mask holds.
template <Operand X, OperandOf<bool> Mask, OperandLike<X> Source>
auto masked_scatter(const X& input, const Mask& mask, const Source& source) {
  constexpr std::string_view op = "masked_scatter";
  detail::check(input.defined() && mask.defined() && source.defined(), op,
                ": an input is undefined");
  const Shape shape = detail::broadcast_shapes(op, input.shape(), mask.shape());
  const Mask chosen = expand(mask, shape);
  const std::int64_t count = sum(detail::value_of(chosen)).item();
  detail::check(count <= source.numel(), op, ": the mask holds in ", count,
                " places, but the source has only ", source.numel(), " elements");
  return index_put(expand(input, shape), chosen, narrow(flatten(source), 0, 0, count));
}

/// The elements at positions of the flattened input, in the shape of `index`.
template <Operand X, OperandOf<std::int64_t> Indices>
X take(const X& input, const Indices& index) {
  const X all = flatten(input);
  return reshape(detail::read_part(detail::plan_for("take", all, flatten(index)), all),
                 index.shape());
}

}  // namespace tinytensor
