// A node of the graph: a value, the op that made it, and that op's inputs.
//
// A node can outlive its value. Two kinds of pointer keep a node alive:
//
//   NodePtr        holds the value too. Every Variable has one.
//   Shared<Node>   does not. Edges have these.
//
// When the last holder of a built-in op's value goes, the elements are freed: the value is
// "dropped". An edge counts as a holder if the op's backward rule reads that input. rebuild.hpp
// computes a dropped value again.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/autograd/leaf_gradient.hpp"
#include "tinytensor/autograd/op_traits.hpp"
#include "tinytensor/autograd/serial.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/op_settings.hpp"
#include "tinytensor/core/op_type.hpp"
#include "tinytensor/core/span.hpp"

namespace tinytensor::detail {

class Node;

/// Shared ownership of a node whose value is there, and stays there for as long as this points at
/// it. It has the meanings of `std::shared_ptr`.
class NodePtr {
 public:
  NodePtr() = default;
  NodePtr(std::nullptr_t /*null*/) {}
  /// Takes over the result of a `new`.
  explicit NodePtr(Node* fresh) noexcept;
  NodePtr(const NodePtr& other) noexcept : node_(other.node_) {
    if (node_ != nullptr) retain(node_);
  }
  NodePtr(NodePtr&& other) noexcept : node_(other.node_) { other.node_ = nullptr; }
  NodePtr& operator=(NodePtr other) noexcept {
    Node* const old = node_;
    node_ = other.node_;
    other.node_ = old;
    return *this;
  }
  ~NodePtr() {
    if (node_ != nullptr) release(node_);
  }

  [[nodiscard]] Node* get() const { return node_; }
  Node* operator->() const { return node_; }
  Node& operator*() const { return *node_; }
  explicit operator bool() const { return node_ != nullptr; }
  /// The number of pointers to the node, of both kinds.
  [[nodiscard]] long use_count() const;

  friend bool operator==(const NodePtr& a, const NodePtr& b) { return a.node_ == b.node_; }
  friend bool operator==(const NodePtr& a, std::nullptr_t /*null*/) { return a.node_ == nullptr; }

 private:
  static void retain(Node* node) noexcept;
  static void release(Node* node) noexcept;

  Node* node_ = nullptr;
};

/// From an op to one of its inputs.
struct Edge {
  Shared<Node> node;
  /// The input's `contents()` when the op read it.
  Stamp stamp;
  /// Whether the input needed a gradient when the op ran.
  bool needed_gradient = false;
  /// Whether the op's backward rule reads the input's elements.
  bool read = false;
  /// Whether this edge keeps the input's value from being dropped.
  bool holds = false;

  /// Whether the input was written to after the op read it.
  [[nodiscard]] bool changed() const;
  /// As in PyTorch, a leaf gets no gradient if it was frozen when the op ran, or is frozen now.
  [[nodiscard]] bool needs_gradient() const;
};

/// The positions `first`, `first + step` and so on, of one dimension of a tensor.
struct PartOfTensor {
  int dim = 0;
  Index first = 0;
  /// 0 stands for no part.
  Index step = 0;
};

/// What a backward rule is asked for, and gives, for one input.
struct GradientSlot {
  bool needed = false;
  NodePtr gradient;
  /// If `needed`, the sum of the other consumers' shares so far, which may be null.
  NodePtr* total = nullptr;
  /// Whether the rule may add its share to `total` in place, and give no `gradient`.
  bool may_add = false;
  /// Set by a rule whose share is the op's own gradient in this part, and zero elsewhere.
  PartOfTensor part;
};

/// A further result of an op that is not part of the graph, such as batch norm's new running mean.
struct Effect {
  /// The input that held the state before the op; PyTorch's expression updates it in place.
  std::size_t input;
  RawTensor after;
  /// What scripts call the state, such as "running_mean".
  const char* name = "";
};

/// What a leaf knows of the modules that hold it, or did.
class Registration : public Counted {
 public:
  /// The leaf's name in one outermost module, such as "blocks.0.fc.weight".
  struct Path {
    const void* model = nullptr;
    std::string name;
  };

  /// Adds at least one path, the oldest first. A `Sequential` that has not run since its thread's
  /// `last_serial()` was `since` is passed over, unless it is part of another module.
  virtual void list_paths(List<Path>& paths, std::uint64_t since) const = 0;

  /// The `next_timestamp()` at which an assignment last put it out of a module, or 0.
  std::uint64_t replaced_at = 0;
  /// For a weight that an ONNX exporter merged with others, how older states hold it: as the one
  /// that it was split from, and with no optimizer state if they were merged with a buffer.
  NodePtr split_from;
  bool was_merged_with_buffer = false;
  /// For a weight that keeps an ONNX file's narrow type: gives it the module's type.
  void (*widen)(Node& leaf) = nullptr;
};

/// What `register_hook` and `retain_grad` have put on a node. hooks.hpp has the one kind.
class GradientHooks : public Counted {
 public:
  /// Calls the hooks, which may write to `gradient` or replace it. Returns whether any did.
  virtual bool run(const Node& node, NodePtr& gradient) const = 0;

  /// Whether the node keeps a `grad()`, though it is no leaf.
  bool retains = false;
  /// Whether they changed the gradient in the last `backward()` that came by.
  std::atomic<bool> changed_gradient{false};
};

/// The base class is a leaf. Nodes do not depend on the element type, so a graph can mix types.
class Node : public Counted {
 public:
  /// Sums two gradients of this node.
  using Adder = NodePtr (*)(NodePtr, NodePtr);

  TINYTENSOR_DEFINE explicit Node(const RawTensor& result, OpType op = OpType::leaf);
  /// A node whose value is yet to come.
  explicit Node(OpType op) : type(op) {}
  TINYTENSOR_DEFINE ~Node() override;

  [[nodiscard]] bool is_leaf() const { return type == OpType::leaf; }
  [[nodiscard]] bool requires_grad() const { return add != nullptr; }

  // The op.

  [[nodiscard]] virtual std::string_view op_name() const { return to_string(type); }
  /// The op as a Python expression over `torch`, `F` and `math`; `{0}`, `{1}` are the inputs.
  [[nodiscard]] virtual std::string torch() const { return {}; }
  [[nodiscard]] virtual OpTraits traits() const { return {}; }
  [[nodiscard]] virtual List<Effect> effects() const { return {}; }

  /// Fills the needed slots, one for each input. `self` is the node in the graph, which is this
  /// one unless this is a result of `recompute`.
  virtual void backward(const Node& /*self*/, const NodePtr& /*gradient*/,
                        Span<GradientSlot> /*slots*/) const {}

  /// An input or the result as the backward rule takes it. An op on a narrow type widens it.
  [[nodiscard]] virtual NodePtr as_rule_reads(NodePtr operand) const { return operand; }
  /// The result before it was rounded to a narrow type, computed again; null if it was not rounded.
  [[nodiscard]] virtual NodePtr unrounded_result() const { return nullptr; }

  /// Applies the same op, with the same attributes, to other inputs of the same types.
  [[nodiscard]] virtual NodePtr replay(Span<const NodePtr> others) const;

  /// Runs the op again on its own inputs, with the settings that it had. The result is in no graph,
  /// and has the op's value and whatever the op saves for its backward rule.
  [[nodiscard]] virtual NodePtr recompute(Span<const NodePtr> same_inputs) const;

  // The value. These work whether it is dropped or not, and on any thread.

  /// A pointer that holds the value; null if that is dropped.
  [[nodiscard]] NodePtr if_kept() const;
  [[nodiscard]] bool has_value() const { return if_kept() != nullptr; }
  /// Gives a dropped value the elements of `rebuilt`, and holds it.
  [[nodiscard]] NodePtr restore(const RawTensor& rebuilt) const;

  [[nodiscard]] Device device() const { return may_drop_ ? device_ : value.device(); }
  /// Differs from what an earlier call gave if the value was written to in between. Dropping the
  /// value and rebuilding it does not count.
  [[nodiscard]] Stamp contents() const;
  /// Whether the value was written to after the op made it. Leaves are judged by their edges.
  [[nodiscard]] bool changed() const { return !is_leaf() && contents() != Stamp{}; }

  // The edges.

  /// Adds an edge that does not hold the input's value.
  void link(Node& input);
  /// Makes an edge hold its input's value, which must be there.
  void hold_input(std::size_t edge);
  /// Makes all edges let go of their inputs' values.
  void release_input_values() noexcept;
  /// Whoever keeps a `Shared<Node>` on this node while the user's code runs must count it here.
  void count_links(int change) noexcept { add_to_count(links_, change); }
  /// The number of NodePtrs, which outside the library's own calls is that of the Variables.
  [[nodiscard]] long handles() const { return owners() - links_; }

  // Names and gradients.

  /// The user's name for it, or else its path in the first model that it joined, or empty.
  [[nodiscard]] std::string title() const;
  /// The node as an error message names it.
  [[nodiscard]] std::string label() const;
  /// Throws if an assignment has put this parameter out of its module after the timestamp `since`.
  /// `holder`, such as "Adam", has held it from then on.
  void require_not_replaced(std::string_view holder, std::uint64_t since) const {
    if (registration && registration->replaced_at > since) refuse_replaced(holder);
  }

  /// The leaf's `grad()`; undefined if it has none.
  [[nodiscard]] RawTensor grad() const { return has_grad() ? leaf->value : RawTensor{}; }
  [[nodiscard]] bool has_grad() const { return leaf && leaf->value.defined(); }
  void set_grad(RawTensor&& gradient);
  void clear_grad();

  /// While it is dropped it has no storage, but still its shape, strides and element type.
  RawTensor value;
  List<Edge> inputs;
  /// The user's name, or empty.
  std::string name;
  /// Null unless the node needs a gradient.
  Adder add = nullptr;
  Shared<LeafGradient> leaf;
  Shared<Registration> registration;
  Shared<GradientHooks> hooks;
  /// Identifies the node for good, as its address would not, and orders the nodes of one thread.
  const std::uint64_t serial = next_serial();
  /// Identifies the innermost call of `checkpoint` that covers the op; 0 if none does.
  std::uint64_t checkpoint = 0;
  /// As they were when the op ran.
  OpSettings settings;
  OpType type;
  /// Whether it is a value that has left training, or was computed from one with no gradient.
  bool detached = false;
  /// Whether a custom op made it, or any node below it.
  bool after_custom_op = false;
  /// Whether the op's result shares the memory of its first input.
  bool is_view = false;
  /// Whether the backward rule reads the op's own result.
  bool reads_output = false;
  /// Whether the backward rule reads tensors that the op saved and `checkpoint` has freed.
  bool saved_is_freed = false;

 protected:
  /// Call it once the op has set `value`.
  void note_result() { made_ = Stamp::of(value); }
  /// From now on the value lives only while something holds it. One NodePtr must point here.
  void allow_dropping() {
    device_ = value.device();
    may_drop_ = true;
  }

 private:
  friend NodePtr;
  class ValueLock;

  /// Returns the new count.
  static int add_to_count(std::atomic<int>& count, int change) noexcept {
    if (!single_threaded()) return count.fetch_add(change, std::memory_order_acq_rel) + change;
    const int after = count.load(std::memory_order_relaxed) + change;
    count.store(after, std::memory_order_relaxed);
    return after;
  }

  int count_holders(int change) const noexcept { return add_to_count(holders_, change); }
  void remove_holder() noexcept;
  void release_graph() noexcept;
  void release_inputs(Shared<Node>& dying) noexcept;
  [[nodiscard]] NodePtr held_pointer() const;
  [[noreturn]] void refuse_replaced(std::string_view holder) const;

  bool may_drop_ = false;
  /// Guards `value.storage` and `made_` of a value that may be dropped.
  mutable std::atomic<bool> value_locked_{false};
  /// The NodePtrs and edges that hold a value that may be dropped.
  mutable std::atomic<int> holders_{1};
  std::atomic<int> links_{0};
  Device device_;
  /// The value as the op made it.
  Stamp made_;
  Shared<Node> next_dying_;
};

inline NodePtr::NodePtr(Node* fresh) noexcept : node_(fresh) {}
inline long NodePtr::use_count() const { return node_ == nullptr ? 0 : node_->owners(); }
inline bool Edge::changed() const { return node->contents() != stamp; }
inline bool Edge::needs_gradient() const { return needed_gradient && node->requires_grad(); }

NodePtr make_leaf(const RawTensor& value);

/// A gradient's elements, if the caller may write its own result over them: they fill their
/// storage, and nothing but the caller's `handles` can see them. Otherwise null. Writing there is
/// faster than to new memory, since these elements are already in the processor's cache.
const RawTensor* reusable(const NodePtr& gradient, long handles = 1);

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/autograd/node.ipp"
#endif
