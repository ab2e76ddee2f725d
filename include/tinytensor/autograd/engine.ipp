// Defines what engine.hpp declares.
#pragma once

#include <mutex>
#include <utility>

#include "tinytensor/autograd/engine.hpp"
#include "tinytensor/autograd/rebuild.hpp"
#include "tinytensor/core/autocast_mode.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/locks.hpp"
#include "tinytensor/core/timing.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void add_into(NodePtr& total, NodePtr share, const Node& owner) {
  total = total ? owner.add(std::move(total), std::move(share)) : std::move(share);
}

/// The state of one call of `propagate`.
class BackwardPass {
 public:
  BackwardPass(const Walk& walk, GradientObserver& observer)
      : walk_(walk), observer_(observer), awaited_(walk.size()) {}

  void seed(const Node& root, NodePtr gradient) {
    // Autocast may store either of them narrow.
    if (gradient->value.dtype != root.value.dtype && autocaster() != nullptr) {
      gradient = autocaster()->converted(gradient, root.value.dtype);
    }
    add_into(awaited_[walk_.id(root)].total, std::move(gradient), root);
  }

  /// Passes a node's gradient on to its inputs. All its consumers must have been visited.
  void visit(std::size_t id) {
    const Node& node = *walk_.node(id);
    NodePtr gradient = std::move(awaited_[id].total);
    if (!gradient) return;
    if (node.hooks) observer_.on_hooks(node, gradient);
    observer_.on_gradient(node, gradient);
    if (node.inputs.empty()) return;
    rebuilder_.advance_to(node);
    const Span<GradientSlot> slots = slots_for(node);
    if (slots.empty()) return;
    const Node& rule = node.checkpoint == 0 ? node : rebuilder_.prepare_rule(node);
    const Timed timed(node.op_name(), "backward");
    rule.backward(node, gradient, slots);
    merge_repeated_inputs(node, slots);
    hand_on(node, slots);
  }

 private:
  /// What the pass keeps for a node that it has yet to reach.
  struct Awaited {
    NodePtr total;
    /// The first of the current op's edges that leads here; stale if that edge leads elsewhere.
    std::size_t first_edge = 0;
  };

  /// One slot for each input, or none if no input needs a gradient.
  Span<GradientSlot> slots_for(const Node& node) {
    const std::size_t count = node.inputs.size();
    if (slots_.size() < count) slots_ = List<GradientSlot>(count + 4);
    bool any_needed = false;
    for (std::size_t i = 0; i < count; ++i) {
      const Node& input = *node.inputs[i].node;
      GradientSlot& slot = slots_[i];
      slot.needed = node.inputs[i].needs_gradient() && observer_.wants(input);
      slot.total = slot.needed ? &awaited_[walk_.id(input)].total : nullptr;
      slot.may_add = slot.needed && !grad_mode();
      slot.part = {};
      any_needed = any_needed || slot.needed;
    }
    return {slots_.data(), any_needed ? count : 0};
  }

  /// Leaves at most one filled slot for each distinct input, and none that is not needed.
  void merge_repeated_inputs(const Node& node, Span<GradientSlot> slots) {
    for (std::size_t edge = 0; edge < slots.size(); ++edge) {
      const Shared<Node>& input = node.inputs[edge].node;
      if (!slots[edge].needed) slots[edge].gradient = nullptr;
      // A node that only this edge points at cannot stand in another.
      if (!slots[edge].gradient || input.use_count() == 1 || slots.size() == 1) continue;
      std::size_t& first = awaited_[walk_.id(*input)].first_edge;
      if (first < edge && node.inputs[first].node == input) {
        add_into(slots[first].gradient, std::move(slots[edge].gradient), *input);
      } else {
        first = edge;
      }
    }
  }

  /// Shows each share to the observer, and adds it to its input's total.
  void hand_on(const Node& node, Span<GradientSlot> slots) {
    for (std::size_t i = 0; i < slots.size(); ++i) {
      GradientSlot& slot = slots[i];
      if (slot.part.step != 0) {
        observer_.on_part(node, i, slot.part);
      } else if (slot.gradient) {
        observer_.on_share(node, i, slot.gradient);
      }
      if (slot.gradient) add_into(*slot.total, std::move(slot.gradient), *node.inputs[i].node);
    }
  }

  const Walk& walk_;
  GradientObserver& observer_;
  List<Awaited> awaited_;
  List<GradientSlot> slots_;
  Rebuilder rebuilder_;
};

TINYTENSOR_DEFINE void propagate(const Walk& walk, Span<const NodePtr> roots,
                                 Span<const NodePtr> seeds, GradientObserver& observer,
                                 bool create_graph) {
  const GradModeGuard mode(create_graph);
  // Each rule rounds as its op did.
  const AutocastModeGuard no_autocast(false);
  BackwardPass pass(walk, observer);
  for (std::size_t i = 0; i < roots.size(); ++i) pass.seed(*roots[i], seeds[i]);
  for (const std::size_t id : walk.order()) pass.visit(id);
}

TINYTENSOR_DEFINE void observe_backward(const NodePtr& root, const RawTensor& seed,
                                        GradientObserver& observer) {
  const NodePtr seed_node = make_leaf(seed);
  propagate(Walk({&root, 1}, Walk::Follow::gradients), {&root, 1}, {&seed_node, 1}, observer);
}

TINYTENSOR_DEFINE_COLD void LeafAccumulator::on_hooks(const Node& node, NodePtr& gradient) {
  node.hooks->changed_gradient = node.hooks->run(node, gradient);
  if (!node.hooks->retains) return;
  // If the value is dropped, no Variable is left to ask for `grad()`.
  if (NodePtr kept = node.if_kept()) arrivals_.push_back({std::move(kept), gradient, false});
}

TINYTENSOR_DEFINE void LeafAccumulator::on_gradient(const Node& node, const NodePtr& gradient) {
  if (!node.is_leaf()) return;
  if (arrivals_.empty()) arrivals_.reserve(8);
  arrivals_.push_back({node.if_kept(), gradient, false});
}

TINYTENSOR_DEFINE void LeafAccumulator::store(std::uint64_t root_serial, const RawTensor& root) {
  const NoGradGuard no_grad;
  const Timed timed("leaf", "backward");
  // Graphs on several threads may share their parameters.
  const std::lock_guard lock(mutex_of(Lock::leaf_gradients));
  // All that can throw comes before the first leaf changes.
  for (auto& [leaf, gradient, first] : arrivals_) {
    first = !leaf->has_grad();
    if (!first) gradient = leaf->add(make_leaf(leaf->leaf->value), std::move(gradient));
    // A stored gradient shares its memory with nothing, and lies in the same order as its leaf.
    const RawTensor& value = gradient->value;
    const bool is_own = reusable(gradient) != nullptr;
    if (is_own && value.strides == leaf->value.strides) continue;
    const Shape strides = dense_strides_like(leaf->value.shape, leaf->value.strides);
    if (!is_own || !same_layout(value.shape, value.strides, strides)) {
      gradient = make_leaf(copy_with_strides(value, strides));
    }
  }
  for (auto& [leaf, gradient, first] : arrivals_) {
    note_update(gradient->value, root);
    leaf->set_grad(std::move(gradient->value));
    if (!first) continue;
    leaf->leaf->root_serial = root_serial;
    leaf->leaf->written = Stamp::of(leaf->leaf->value);
  }
}

}  // namespace tinytensor::detail
