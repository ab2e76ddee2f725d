// checkpoint(): trades a block's activations for computing them a second time.
#pragma once

#include <cstdint>
#include <utility>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor {
namespace detail {

/// While one lives, the ops of this thread keep nothing for their backward rules. They hold only
/// the values that come from outside the outermost scope, from which all else can be rebuilt.
class CheckpointScope {
 public:
  TINYTENSOR_DEFINE_COLD CheckpointScope();
  CheckpointScope(const CheckpointScope&) = delete;
  CheckpointScope& operator=(const CheckpointScope&) = delete;
  TINYTENSOR_DEFINE_COLD ~CheckpointScope();

  /// Null if there is none.
  TINYTENSOR_EXPORT static CheckpointScope*& innermost() {
    static thread_local CheckpointScope* scope = nullptr;
    return scope;
  }

  /// Whether an op with these inputs can be rebuilt safely. One that reads borrowed memory cannot,
  /// since nothing tells us when its owner writes to that.
  [[nodiscard]] static bool can_cover(const Node& op);
  /// Takes in the node of an op that has just run.
  void cover(Node& op);

 private:
  CheckpointScope* outer_;
  CheckpointScope* outermost_;
  /// Larger than that of any earlier scope, also on another thread.
  std::uint64_t id_ = next_timestamp();
  // The outermost scope alone uses these two.
  bool any_needs_gradient_ = false;
  /// The ops that hold a value from outside.
  List<Shared<Node>> entrances_;
};

}  // namespace detail

/// Returns `block(arguments...)`, and keeps none of the values computed inside it for the backward
/// pass, which computes them again when it gets there. `block` is any function or module, and is
/// called only once: what runs again are the ops that it recorded, with the same dropout masks and
/// without updating any running statistics. The gradients are the same to the last bit.
template <class Block, class... Arguments>
auto checkpoint(Block&& block, Arguments&&... arguments) {
  detail::CheckpointScope scope;
  return std::forward<Block>(block)(std::forward<Arguments>(arguments)...);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/autograd/checkpoint.ipp"
#endif
