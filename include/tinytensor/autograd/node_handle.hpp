// What a Variable holds: a node of its own or, for a module's member, whatever is in its slot.
#pragma once

#include <utility>

#include "tinytensor/autograd/membership.hpp"

namespace tinytensor::detail {

class NodeHandle : public Membership {
 public:
  NodeHandle() = default;
  explicit NodeHandle(NodePtr node) : node_(std::move(node)) {}
  TINYTENSOR_DEFINE NodeHandle(const NodeHandle& other) noexcept;
  /// A member that is moved from stays whole.
  TINYTENSOR_DEFINE NodeHandle(NodeHandle&& other) noexcept;
  /// Assigning to a member writes to its slot, which may throw.
  NodeHandle& operator=(const NodeHandle& other);
  NodeHandle& operator=(NodeHandle&& other);  // NOLINT(performance-noexcept-move-constructor)
  TINYTENSOR_DEFINE ~NodeHandle();

  [[nodiscard]] const NodePtr& node() const { return has_binding() ? bound_node() : node_; }

 private:
  [[nodiscard]] const NodePtr& bound_node() const;

  /// As `node()`, for a copy, which does not count as a use of the parameter.
  [[nodiscard]] const NodePtr& node_to_copy() const noexcept {
    const Slot* const place = slot();
    return place != nullptr ? place->node : node_;
  }

  NodePtr node_to_move() noexcept {
    if (const Slot* const place = slot()) return place->node;
    return std::move(node_);
  }

  void assign(NodePtr value, const NodeHandle& source, bool moving);

  NodePtr node_;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/autograd/node_handle.ipp"
#endif
