// Defines what node_handle.hpp declares.
#pragma once

#include "tinytensor/autograd/node_handle.hpp"

namespace tinytensor::detail {

NodeHandle::NodeHandle(const NodeHandle& other) noexcept : node_(other.node_to_copy()) {
  note_copied_from(other, false);
}

NodeHandle::NodeHandle(NodeHandle&& other) noexcept : node_(other.node_to_move()) {
  note_copied_from(other, true);
}

TINYTENSOR_DEFINE NodeHandle& NodeHandle::operator=(const NodeHandle& other) {
  if (this != &other) assign(other.node_to_copy(), other, false);
  return *this;
}

// NOLINTNEXTLINE(performance-noexcept-move-constructor): a module may refuse the value
TINYTENSOR_DEFINE NodeHandle& NodeHandle::operator=(NodeHandle&& other) {
  // If the slot refuses the value, `other` must still have it.
  if (this != &other) {
    assign(slot() != nullptr ? other.node_to_copy() : other.node_to_move(), other, true);
  }
  return *this;
}

NodeHandle::~NodeHandle() {}

TINYTENSOR_DEFINE const NodePtr& NodeHandle::bound_node() const {
  const Slot* const place = slot();
  if (place == nullptr) return node_;
  if (sequential_in_function() != nullptr) place->check_use_in_function();
  return place->node;
}

TINYTENSOR_DEFINE void NodeHandle::assign(NodePtr value, const NodeHandle& source, bool moving) {
  if (Slot* const place = slot()) {
    place->assign(value);
    forget_copies();
  } else if (const Slot* const watched = watched_slot()) {
    note_watcher_assigned(source, moving, watched->node != value);
  } else {
    note_copied_from(source, moving);
  }
  node_ = std::move(value);
}

}  // namespace tinytensor::detail
