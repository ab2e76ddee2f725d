// Shows every value of a graph in turn, dropped or not, without holding them all at once.
#pragma once

#include <cstddef>

#include "tinytensor/autograd/rebuild.hpp"
#include "tinytensor/autograd/walk.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::detail {

/// Visit the nodes of a walk that follows everything, in the reverse of its `order()`. A dropped
/// value is rebuilt from its inputs when it is visited, and dropped again after its last consumer.
class ValueStream {
 public:
  TINYTENSOR_COLD explicit ValueStream(const Walk& walk)
      : walk_(walk), held_(walk.size()), uses_(walk.size()) {
    for (std::size_t id = 0; id < walk.size(); ++id) {
      for (const Edge& edge : walk.node(id)->inputs) ++uses_[walk.id(*edge.node)];
    }
  }

  /// Until the next visit, `node` and its inputs have their values. Returns whether the node's had
  /// to be rebuilt. If that throws, later nodes can still be visited.
  TINYTENSOR_COLD bool visit(const Node& node) {
    if (previous_ != nullptr) {
      for (const Edge& edge : previous_->inputs) {
        const std::size_t input = walk_.id(*edge.node);
        if (--uses_[input] == 0) held_[input] = nullptr;
      }
    }
    previous_ = &node;
    NodePtr& held = held_[walk_.id(node)];
    held = node.if_kept();
    if (held) return false;
    held = hold(node);
    return true;
  }

 private:
  const Walk& walk_;
  List<NodePtr> held_;
  /// By id, the edges that lead to the node from consumers whose visits are not over.
  List<std::size_t> uses_;
  const Node* previous_ = nullptr;
};

}  // namespace tinytensor::detail
