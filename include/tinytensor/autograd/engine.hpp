// The backward pass: carries gradients from the roots of a walk to its leaves.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <utility>

#include "tinytensor/autograd/grad_mode.hpp"
#include "tinytensor/autograd/walk.hpp"
#include "tinytensor/backend/cpu/copy.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/locks.hpp"
#include "tinytensor/core/timing.hpp"

namespace tinytensor::detail {

/// Watches a pass. The pass itself changes no node.
class GradientObserver {
 public:
  GradientObserver() = default;
  GradientObserver(const GradientObserver&) = delete;
  GradientObserver& operator=(const GradientObserver&) = delete;
  virtual ~GradientObserver() = default;

  /// Whether to carry gradients into this node at all.
  [[nodiscard]] virtual bool wants(const Node& /*node*/) const { return true; }
  /// A node's whole gradient, once every consumer has given its share.
  virtual void on_gradient(const Node& node, const NodePtr& gradient) = 0;
  /// All that `consumer` gives to the input at `edge`, summed if it used that input more than once.
  virtual void on_share(const Node& /*consumer*/, std::size_t /*edge*/, const NodePtr& /*share*/) {}
  /// Comes in place of `on_share` if the share is the consumer's own gradient in `part`, and zero
  /// elsewhere.
  virtual void on_part(const Node& /*consumer*/, std::size_t /*edge*/, PartOfTensor /*part*/) {}
};

TINYTENSOR_NOINLINE inline void add_into(NodePtr& total, NodePtr share, const Node& owner) {
  total = total ? owner.add(std::move(total), std::move(share)) : std::move(share);
}

/// What a pass keeps for a node that it has yet to reach.
struct Awaited {
  NodePtr total;
  /// The first of the current op's edges that leads here; stale if that edge leads elsewhere.
  std::size_t first_edge = 0;
};

/// Leaves at most one filled slot for each distinct input, and none that is not needed.
inline void merge_repeated_inputs(const Walk& walk, const Node& node, std::span<GradientSlot> slots,
                                  List<Awaited>& awaited) {
  for (std::size_t edge = 0; edge < slots.size(); ++edge) {
    const NodePtr& input = node.inputs[edge].node;
    if (!slots[edge].needed) slots[edge].gradient = nullptr;
    // A node that is held only by this edge cannot stand in another.
    if (!slots[edge].gradient || input.use_count() == 1 || slots.size() == 1) continue;
    std::size_t& first = awaited[walk.id(*input)].first_edge;
    if (first < edge && node.inputs[first].node == input) {
      add_into(slots[first].gradient, std::exchange(slots[edge].gradient, nullptr), *input);
    } else {
      first = edge;
    }
  }
}

/// Runs every backward rule below `roots`, each of which needs a gradient and gets its seed.
/// With `create_graph`, the gradients can be differentiated in turn.
TINYTENSOR_NOINLINE inline void propagate(const Walk& walk, std::span<const NodePtr> roots,
                                          std::span<const NodePtr> seeds,
                                          GradientObserver& observer, bool create_graph = false) {
  const GradModeGuard mode(create_graph);
  List<Awaited> awaited(walk.size());
  for (std::size_t i = 0; i < roots.size(); ++i) {
    add_into(awaited[walk.id(*roots[i])].total, seeds[i], *roots[i]);
  }
  List<GradientSlot> slots;
  for (const std::size_t id : walk.order()) {
    const NodePtr& node = walk.node(id);
    const NodePtr gradient = std::move(awaited[id].total);
    if (!gradient) continue;
    observer.on_gradient(*node, gradient);
    if (node->inputs.empty()) continue;

    bool any_needed = false;
    slots.resize(node->inputs.size());
    for (std::size_t i = 0; i < slots.size(); ++i) {
      const Node& input = *node->inputs[i].node;
      GradientSlot& slot = slots[i];
      slot.needed = node->inputs[i].needs_gradient() && observer.wants(input);
      slot.total = slot.needed ? &awaited[walk.id(input)].total : nullptr;
      slot.may_add = slot.needed && !create_graph;
      slot.part = {};
      any_needed = any_needed || slot.needed;
    }
    if (!any_needed) continue;
    const Timed timed(node->op_name(), "backward");
    node->backward(*node, gradient, slots);
    merge_repeated_inputs(walk, *node, slots, awaited);
    for (std::size_t i = 0; i < slots.size(); ++i) {
      GradientSlot& slot = slots[i];
      if (slot.part.step != 0) {
        observer.on_part(*node, i, slot.part);
      } else if (slot.gradient) {
        observer.on_share(*node, i, slot.gradient);
      }
      if (slot.gradient) add_into(*slot.total, std::move(slot.gradient), *node->inputs[i].node);
    }
  }
}

/// One pass from one root, seen only by `observer`: no leaf's `grad()` changes.
inline void observe_backward(const NodePtr& root, const RawTensor& seed,
                             GradientObserver& observer) {
  const NodePtr seed_node = make_leaf(seed);
  propagate(Walk({&root, 1}, Walk::Follow::gradients), {&root, 1}, {&seed_node, 1}, observer);
}

/// Gathers the leaves' gradients, and stores them only once the whole pass has succeeded.
class LeafAccumulator final : public GradientObserver {
 public:
  void on_gradient(const Node& node, const NodePtr& gradient) override {
    if (node.is_leaf()) arrivals_.push_back({const_cast<Node*>(&node), gradient, false});
  }

  /// `writer` is the root's ticket if its seed was the default one, and otherwise 0.
  void store(std::uint64_t writer) {
    const NoGradGuard no_grad;
    const Timed timed("leaf", "backward");
    // Graphs on several threads may share their parameters.
    const std::lock_guard lock(mutex_of(Lock::leaf_gradients));
    for (auto& [leaf, gradient, first] : arrivals_) {
      first = !leaf->leaf || !leaf->leaf->value.defined();
      if (!first) gradient = leaf->add(make_leaf(leaf->leaf->value), std::move(gradient));
      make_own(gradient, leaf->value);
    }
    for (auto& [leaf, gradient, first] : arrivals_) {
      leaf->set_grad(std::move(gradient->value));
      if (!first) continue;
      leaf->leaf->writer = writer;
      leaf->leaf->written = Stamp::of(leaf->leaf->value);
    }
  }

 private:
  struct Arrival {
    Node* leaf;
    NodePtr gradient;
    bool first;
  };

  // A stored gradient shares its memory with nothing, and lies in the same order as its leaf.
  static void make_own(NodePtr& gradient, const RawTensor& leaf) {
    const RawTensor& value = gradient->value;
    const Shape strides = dense_strides_like(leaf.shape, leaf.strides);
    if (reusable(gradient) == nullptr || !same_layout(value.shape, value.strides, strides)) {
      const RawTensor own = RawTensor::allocate(value.dtype, value.shape, strides, value.device());
      launch(own.device(), Copy::between(own, value));
      gradient = make_leaf(own);
    }
  }

  List<Arrival> arrivals_;
};

/// May run a `backward()` in the engine's place, with an observer that sees each leaf's gradient as
/// soon as it is ready, and returns whether it did. It too must store all gradients or none.
using BackwardHook = bool (*)(const NodePtr& root, const RawTensor& seed, std::uint64_t writer);
TINYTENSOR_EXPORT inline constinit BackwardHook backward_hook = nullptr;

/// Adds the gradient of `root`, weighted by `seed`, to every leaf's `grad()`.
TINYTENSOR_NOINLINE inline void backward(const NodePtr& root, const RawTensor& seed,
                                         bool default_seed) {
  check(root->requires_grad(),
        "backward: nothing here needs a gradient; was the graph built under a NoGradGuard, or "
        "without a leaf that has requires_grad?");
  if (root->ticket == 0) root->ticket = next_ticket();
  const std::uint64_t writer = default_seed ? root->ticket : 0;
  if (backward_hook != nullptr && backward_hook(root, seed, writer)) return;
  LeafAccumulator accumulator;
  observe_backward(root, seed, accumulator);
  accumulator.store(writer);
}

}  // namespace tinytensor::detail
