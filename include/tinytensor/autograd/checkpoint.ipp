// Defines what checkpoint.hpp declares.
#pragma once

#include <cstddef>
#include <utility>

#include "tinytensor/autograd/checkpoint.hpp"

namespace tinytensor::detail {

CheckpointScope::CheckpointScope()
    : outer_(std::exchange(innermost(), this)),
      outermost_(outer_ == nullptr ? this : outer_->outermost_) {}

CheckpointScope::~CheckpointScope() {
  innermost() = outer_;
  for (const Shared<Node>& op : entrances_) {
    op->count_links(-1);
    // No backward pass will enter a frozen block, so it need not keep its inputs either.
    if (!any_needs_gradient_) op->release_input_values();
  }
}

TINYTENSOR_DEFINE_COLD bool CheckpointScope::can_cover(const Node& op) {
  bool borrows = false;
  for (const Edge& edge : op.inputs) {
    const RawTensor& input = edge.node->value;
    borrows = borrows || (input.storage->owned_bytes() == 0 && input.numel() > 0);
  }
  return !borrows;
}

TINYTENSOR_DEFINE_COLD void CheckpointScope::cover(Node& op) {
  op.checkpoint = id_;
  if (op.requires_grad()) outermost_->any_needs_gradient_ = true;
  bool is_entrance = false;
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    // Ids grow with time, so those of the scopes inside the outermost one are larger than its own.
    if (op.inputs[i].node->checkpoint < outermost_->id_) op.hold_input(i);
    is_entrance = is_entrance || op.inputs[i].holds;
  }
  if (!is_entrance) return;
  outermost_->entrances_.push_back(Shared<Node>::again(op));
  op.count_links(1);
}

}  // namespace tinytensor::detail
