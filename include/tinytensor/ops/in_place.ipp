// Defines what in_place.hpp declares.
#pragma once

#include <string_view>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/formulas/functions.hpp"
#include "tinytensor/ops/in_place.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/support/map.hpp"

namespace tinytensor::detail {

template <Floating T>
void move_towards(const RawTensor& target, const RawTensor& end, double weight) {
  const Tensor<T> goal = typed<T>(to_device(end, target.device()));
  const Tensor<T> moved = map("lerp_", Lerp{weight}, typed<T>(target), goal);
  note_update(raw(moved), target);
  note_update(raw(moved), end);
  overwrite_with("lerp_", target, raw(moved));
}

TINYTENSOR_DEFINE const RawTensor& outside_graph(std::string_view op, const AnyOperand& operand) {
  check(operand.defined(), op, ": an input is undefined");
  if (const Node* const node = operand.node();
      node != nullptr && grad_mode() && node->requires_grad()) {
    fail(op, ": ", node->label(), " needs a gradient, and this op carries none; ",
         "use a NoGradGuard or value(), or slice_scatter to stay in the graph");
  }
  return operand.value();
}

TINYTENSOR_DEFINE void overwrite_with(std::string_view op, const RawTensor& target,
                                      const RawTensor& source) {
  check_writable(op, target);
  check(broadcast_shapes(op, target.shape, source.shape) == target.shape, op, ": source ",
        source.shape, " does not broadcast to target ", target.shape);
  RawTensor near = to_device(source, target.device());
  // Autocast may store either of them narrow.
  if (near.dtype != target.dtype) near = autocaster()->converted(near, target.dtype);
  const Storage& to = *target.storage;
  const Storage& from = *near.storage;
  // Borrowed memory may be anyone's, and a stand-in may be the target's.
  const bool may_overlap =
      &to == &from || to.owned_bytes() == 0 || from.owned_bytes() == 0 || from.stands_in();
  write_in_place(target, may_overlap ? clone(near) : near);
}

TINYTENSOR_DEFINE const RawTensor& target_of_assignment(const AnyOperand& target,
                                                        bool seen_elsewhere) {
  constexpr std::string_view op = "assignment";
  check(target.defined(), op, ": the target is undefined, so there is nothing to write into; ",
        "a leaf has no grad() before backward(), and x.backward(gradient) gives it one");
  check(target.shape().numel() == 0 || seen_elsewhere, op, ": the target is a temporary that ",
        "is no view of another tensor, so the values would be lost; assign to a named tensor, or ",
        "to a view such as slice or select. reshape and contiguous may copy");
  return outside_graph(op, target);
}

#ifdef TINYTENSOR_COMPILED
#define TINYTENSOR_ROW(T, ...) \
  template void move_towards<T>(const RawTensor&, const RawTensor&, double);
TINYTENSOR_FLOATING_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW
#endif

}  // namespace tinytensor::detail
