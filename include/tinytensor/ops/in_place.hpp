// Writes into existing tensors. They are not part of any graph, and graphs that used the old
// values notice the change.
#pragma once

#include <string_view>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/operands.hpp"
#include "tinytensor/ops/subscript_origin.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor {
namespace detail {

/// An operand's elements, unless a gradient would be lost on the way.
const RawTensor& outside_graph(std::string_view op, const AnyOperand& operand);

/// Writes `source`, broadcast and from any device, into `target`. They may overlap.
void overwrite_with(std::string_view op, const RawTensor& target, const RawTensor& source);

/// The elements that an assignment to a temporary writes to. Throws if nobody would see them.
const RawTensor& target_of_assignment(const AnyOperand& target, bool seen_elsewhere);

/// Whether anything but this handle can see its elements, or those that they stand in for.
template <Operand X>
bool is_seen_elsewhere(const X& handle) {
  if constexpr (IsVariable<X>) {
    if (node_of(handle).use_count() > 1) return true;
  }
  const AnyOperand operand(handle);
  return operand.value().is_shared() || operand.value().storage->stands_in();
}

template <class Target, class Source>
void assign_to_temporary(const Target& target, const Source& source) {
  if constexpr (Scalar<Source>) {
    static_assert(WritableTo<Source, Target>, "the number would be truncated; cast it");
    const Device device = target.defined() ? target.device() : Device::cpu();
    assign_to_temporary(target, full<ElementOf<Target>>({}, source, device));
  } else if constexpr (WidensTo<Source, ElementOf<Target>>) {
    assign_to_temporary(target, cast<ElementOf<Target>>(source));
  } else {
    constexpr std::string_view op = "assignment";
    check(source.defined(), op, ": the source is undefined; zero_grad() forgets a gradient");
    if (const SubscriptOrigin* const origin = SubscriptOrigin::of(&target)) {
      return origin->assign(*origin, source);
    }
    const RawTensor& tensor =
        target_of_assignment(target, target.defined() && is_seen_elsewhere(target));
    overwrite_with(op, tensor, outside_graph(op, source));
  }
}

/// Calls `write` with the elements of `target`, as a Tensor that it may change.
template <Operand X, class Write>
void write_elements(std::string_view op, const X& target, const Write& write) {
  if (!is_stored_narrow(target)) return write(value_of(target));
  const Tensor<ElementOf<X>> wide = value_of(target).clone();
  write(wide);
  overwrite_with(op, AnyOperand(target).value(), raw(wide));
}

/// `lerp_`, on elements of type `T`.
template <Floating T>
void move_towards(const RawTensor& target, const RawTensor& end, double weight);

}  // namespace detail

/// Writes `source`, broadcast and from any device, into `target`; the two may overlap. For a
/// temporary view, `slice(t, 0, 2, 5) = rows` does the same.
template <Operand X, OperandLike<X> Source>
void copy_(const X& target, const Source& source) {
  detail::overwrite_with("copy_", detail::outside_graph("copy_", target),
                         detail::outside_graph("copy_", source));
}

/// The same from a bool or integer source, which is cast.
template <Operand X, WidensTo<ElementOf<X>> Source>
void copy_(const X& target, const Source& source) {
  copy_(target, cast<ElementOf<X>>(source));
}

/// Sets every element of `target`, which may be a view.
template <Operand X, WritableTo<X> Number>
void fill_(const X& target, Number value) {
  const auto& tensor = detail::outside_graph("fill_", target);
  detail::overwrite_with("fill_", tensor,
                         detail::raw(full<ElementOf<X>>({}, value, tensor.device())));
}

/// Moves `target` by the fraction `weight` of the way to `end`.
template <FloatingOperand X, OperandLike<X> End>
void lerp_(const X& target, const End& end, double weight) {
  [[maybe_unused]] const auto& start = detail::outside_graph("lerp_", target);
  const auto& goal = detail::outside_graph("lerp_", end);
  if constexpr (NarrowFloatOperand<X>) {
    const auto wide = detail::clone(detail::change_width(start, detail::DType::float32));
    detail::move_towards<float>(wide, detail::change_width(goal, wide.dtype), weight);
    detail::overwrite_with("lerp_", start, detail::change_width(wide, start.dtype));
  } else {
    using T = ElementOf<X>;
    detail::write_elements("lerp_", target, [&](const Tensor<T>& elements) {
      detail::move_towards<T>(detail::raw(elements), detail::raw(detail::elements_as<T>(goal)),
                              weight);
    });
  }
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/in_place.ipp"
#endif
