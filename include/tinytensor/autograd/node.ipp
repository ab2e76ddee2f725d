// Defines what node.hpp declares.
#pragma once

#include <sched.h>

#include <utility>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::detail {

/// A spin lock, since it is held for a few instructions and there is one in every node.
class Node::ValueLock {
 public:
  explicit ValueLock(const Node& node) : locked_(node.value_locked_) {
    if (!node.may_drop_ || single_threaded()) return;
    while (locked_.exchange(true, std::memory_order_acquire)) sched_yield();
  }
  ValueLock(const ValueLock&) = delete;
  ValueLock& operator=(const ValueLock&) = delete;
  ~ValueLock() { locked_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& locked_;
};

TINYTENSOR_DEFINE void NodePtr::retain(Node* node) noexcept {
  if (node->may_drop_) node->count_holders(1);
  node->add_owner();
}

TINYTENSOR_DEFINE void NodePtr::release(Node* node) noexcept {
  // A node that is about to be destroyed need not drop its value first.
  if (node->may_drop_ && node->owners() > 1) node->remove_holder();
  node->remove_owner();
}

Node::Node(const RawTensor& result, OpType op) : value(result), type(op), made_(Stamp::of(value)) {}

Node::~Node() {
  if (!inputs.empty()) release_graph();
}

// Inputs are released in a loop, since recursion would overflow the stack on a deep graph. The
// loop allocates nothing, since it may run because memory has run out.
TINYTENSOR_DEFINE void Node::release_graph() noexcept {
  Shared<Node> dying;
  release_inputs(dying);
  while (dying) {
    const Shared<Node> node = std::move(dying);
    dying = std::move(node->next_dying_);
    node->release_inputs(dying);
  }
}

/// Puts the inputs that nothing else points at on the stack `dying`, and lets go of the others.
TINYTENSOR_DEFINE void Node::release_inputs(Shared<Node>& dying) noexcept {
  for (; !inputs.empty(); inputs.pop_back()) {
    Shared<Node>& input = inputs.back().node;
    if (input.use_count() > 1) {
      if (inputs.back().holds) input->remove_holder();
      input->count_links(-1);
    } else if (!input->inputs.empty()) {
      input->next_dying_ = std::move(dying);
      dying = std::move(input);
    }
  }
}

TINYTENSOR_DEFINE_COLD NodePtr Node::replay(Span<const NodePtr> /*others*/) const {
  fail(op_name(), ": cannot be run again");
}

TINYTENSOR_DEFINE_COLD NodePtr Node::recompute(Span<const NodePtr> /*same_inputs*/) const {
  fail(op_name(), ": cannot be run again");
}

TINYTENSOR_DEFINE void Node::remove_holder() noexcept {
  if (!may_drop_ || count_holders(-1) > 0) return;
  // Declared first, so that the memory is freed after the lock is.
  Shared<Storage> dropped;
  const ValueLock lock(*this);
  // Another thread may have taken hold meanwhile. A value that was written to stays, since running
  // the op again would not give it back.
  if (holders_.load(std::memory_order_acquire) == 0 && Stamp::of(value) == made_) {
    dropped = std::move(value.storage);
  }
}

/// The caller has counted the new holder.
inline NodePtr Node::held_pointer() const {
  Node* const node = const_cast<Node*>(this);
  node->add_owner();
  return NodePtr(node);
}

TINYTENSOR_DEFINE NodePtr Node::if_kept() const {
  if (!may_drop_) return held_pointer();
  const ValueLock lock(*this);
  if (!value.defined()) return nullptr;
  count_holders(1);
  return held_pointer();
}

TINYTENSOR_DEFINE_COLD NodePtr Node::restore(const RawTensor& rebuilt) const {
  check(rebuilt.shape == value.shape && rebuilt.strides == value.strides &&
            rebuilt.offset == value.offset,
        op_name(), ": running it again gave a result with another shape or layout");
  const ValueLock lock(*this);
  count_holders(1);
  NodePtr held = held_pointer();
  // Another thread may have been faster.
  if (!value.defined()) {
    held->value.storage = rebuilt.storage;
    held->made_ = Stamp::of(rebuilt);
  }
  return held;
}

// An op's result that is as the op made it has the empty stamp, whichever storage it now lies in.
TINYTENSOR_DEFINE Stamp Node::contents() const {
  if (is_leaf()) return Stamp::of(value);
  const ValueLock lock(*this);
  const Stamp now = Stamp::of(value);
  return now == made_ ? Stamp{} : now;
}

TINYTENSOR_DEFINE void Node::link(Node& input) {
  inputs.push_back({Shared<Node>::again(input), input.contents(), input.requires_grad()});
  input.count_links(1);
}

TINYTENSOR_DEFINE void Node::hold_input(std::size_t edge) {
  const Node& input = *inputs[edge].node;
  if (input.may_drop_ && !std::exchange(inputs[edge].holds, true)) input.count_holders(1);
}

TINYTENSOR_DEFINE_COLD void Node::release_input_values() noexcept {
  for (Edge& edge : inputs) {
    if (std::exchange(edge.holds, false)) edge.node->remove_holder();
  }
}

TINYTENSOR_DEFINE_COLD std::string Node::title() const {
  if (!name.empty() || !registration) return name;
  List<Registration::Path> paths;
  registration->list_paths(paths, 0);
  return paths[0].name;
}

TINYTENSOR_DEFINE_COLD std::string Node::label() const {
  if (const std::string known = title(); !known.empty()) return text('"', known, '"');
  return is_leaf() ? text("a leaf of shape ", value.shape)
                   : text("the result of ", op_name(), ", of shape ", value.shape, ',');
}

TINYTENSOR_DEFINE_COLD void Node::refuse_replaced(std::string_view holder) const {
  fail(holder, ": it holds ", label(), ", which an assignment has since replaced in its module; ",
       "make a new ", holder, " from the model as it is now, or change only the elements, with ",
       "value() = ... or load_state_dict");
}

TINYTENSOR_DEFINE void Node::set_grad(RawTensor&& gradient) {
  if (!leaf) leaf = Shared(new LeafGradient);
  leaf->value = std::move(gradient);
  leaf->root_serial = 0;
  leaf->clippings.clear();
}

TINYTENSOR_DEFINE void Node::clear_grad() {
  if (!leaf) return;
  ++leaf->times_cleared;
  leaf->value.storage = nullptr;
  leaf->root_serial = 0;
  leaf->clippings.clear();
}

TINYTENSOR_DEFINE NodePtr make_leaf(const RawTensor& value) { return NodePtr(new Node(value)); }

TINYTENSOR_DEFINE const RawTensor* reusable(const NodePtr& gradient, long handles) {
  if (gradient.use_count() != handles) return nullptr;
  const RawTensor& value = gradient->value;
  const bool sole =
      value.storage.use_count() == 1 && value.storage->owned_bytes() == value.byte_count();
  if (!sole || value.storage->stands_for || !value.is_dense()) return nullptr;
  // A rule that reshapes a gradient wants its values, and never a view of it.
  value.storage->make_independent();
  return &value;
}

}  // namespace tinytensor::detail
