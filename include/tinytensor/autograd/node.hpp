// A node of the graph: a value, the op that made it, and that op's inputs.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/autograd/op_traits.hpp"
#include "tinytensor/core/op_type.hpp"
#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor::detail {

class Node;
using NodePtr = Shared<Node>;

/// Identifies a value's contents at one moment.
struct Stamp {
  const Storage* storage = nullptr;
  std::uint64_t version = 0;

  static Stamp of(const RawTensor& value) { return {value.storage.get(), value.version()}; }
  friend bool operator==(const Stamp&, const Stamp&) = default;
};

struct Edge {
  NodePtr node;
  /// The input's value when the op read it.
  Stamp stamp;
  /// Whether the input needed a gradient when the op ran.
  bool needed_gradient = false;
  /// Whether the op's backward rule reads the input's elements.
  bool read = false;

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
  /// Whether the rule may add to a spare `total`, in place of giving a `gradient`.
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

/// One call that clipped some leaves' gradients, kept so that `generate_test` can repeat it.
struct Clipping final : Counted {
  double limit = 0;
  /// 0 if it clamped each element.
  double norm_type = 0;
  /// The norm that it found.
  RawTensor norm;
  std::size_t gradients = 0;
  /// Grows with the time of the call.
  std::uint64_t ticket = 0;
};

/// What only leaves with a gradient have.
struct LeafGradient final : Counted {
  RawTensor value;
  /// The ticket of the root whose `backward()` alone wrote `value`, or 0.
  std::uint64_t writer = 0;
  /// What has clipped it since, and its contents after that.
  List<Shared<Clipping>> clippings;
  Stamp written;
  std::uint64_t times_cleared = 0;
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
  /// count of nodes was `since` is passed over, unless it is part of another module.
  virtual void list_paths(List<Path>& paths, std::uint64_t since) const = 0;

  /// The ticket drawn when an assignment last put it out of a module, or 0.
  std::uint64_t replaced_at = 0;
  /// For a weight that an ONNX exporter merged with others, how older states hold it: as the one
  /// that it was split from, and with no optimizer state if they were merged with a buffer.
  NodePtr split_from;
  bool was_merged_with_buffer = false;
};

/// The number of nodes that this thread has made.
TINYTENSOR_EXPORT inline std::uint64_t& nodes_created() {
  static thread_local std::uint64_t count = 0;
  return count;
}

/// A number that no earlier call gave, on any thread. It grows with time.
TINYTENSOR_EXPORT inline std::uint64_t next_ticket() {
  static std::atomic<std::uint64_t> issued{0};
  return ++issued;
}

/// The base class is a leaf. Nodes do not depend on the element type, so a graph can mix types.
class Node : public Counted {
 public:
  /// Sums two gradients of this node. Set for the nodes that need a gradient.
  using Adder = NodePtr (*)(NodePtr, NodePtr);

  TINYTENSOR_NOINLINE explicit Node(const RawTensor& result, OpType op = OpType::leaf)
      : value(result), stamp(Stamp::of(value)), type(op) {}

  /// A node whose value is yet to come.
  explicit Node(OpType op) : type(op) {}

  // Inputs are released in a loop, since recursion would overflow the stack on a deep graph. The
  // loop allocates nothing, since it may run because memory has run out.
  TINYTENSOR_NOINLINE ~Node() override {
    if (inputs.empty()) return;
    NodePtr dying;
    release_inputs(dying);
    while (dying) {
      const NodePtr node = std::move(dying);
      dying = std::move(node->next_dying_);
      node->release_inputs(dying);
    }
  }

  [[nodiscard]] bool is_leaf() const { return type == OpType::leaf; }
  [[nodiscard]] bool requires_grad() const { return add != nullptr; }
  /// Whether the value was written to after the op made it. Leaves are judged by their edges.
  [[nodiscard]] bool changed() const { return !is_leaf() && Stamp::of(value) != stamp; }

  [[nodiscard]] virtual std::string_view op_name() const { return to_string(type); }

  /// The op as a Python expression over `torch`, `F` and `math`; `{0}`, `{1}` are the inputs.
  [[nodiscard]] virtual std::string torch() const { return {}; }

  /// Fills the needed slots, one for each input. `self` is this node.
  virtual void backward(const Node& /*self*/, const NodePtr& /*gradient*/,
                        std::span<GradientSlot> /*slots*/) const {}

  /// Runs the same op, with the same attributes, on other inputs of the same types.
  [[nodiscard]] virtual NodePtr replay(std::span<const NodePtr> /*others*/) const {
    fail(op_name(), ": cannot be run again");
  }

  [[nodiscard]] virtual OpTraits traits() const { return {}; }
  [[nodiscard]] virtual List<Effect> effects() const { return {}; }

  /// The user's name for it, or else its path in the first model that it joined, or empty.
  [[nodiscard]] TINYTENSOR_COLD std::string title() const {
    if (!name.empty() || !registration) return name;
    List<Registration::Path> paths;
    registration->list_paths(paths, 0);
    return paths[0].name;
  }

  /// For whoever has held this parameter since the ticket `since` was drawn.
  void require_not_replaced(std::string_view holder, std::uint64_t since) const {
    if (registration && registration->replaced_at > since) refuse_replaced(holder);
  }

  /// The node as an error message names it.
  [[nodiscard]] TINYTENSOR_COLD std::string label() const {
    if (const std::string known = title(); !known.empty()) return text('"', known, '"');
    return is_leaf() ? text("a leaf of shape ", value.shape)
                     : text("the result of ", op_name(), ", of shape ", value.shape, ',');
  }

  TINYTENSOR_NOINLINE void link(NodePtr input) {
    const Stamp used = Stamp::of(input->value);
    const bool learnt = input->requires_grad();
    inputs.push_back({std::move(input), used, learnt});
  }

  /// The leaf's `grad()`; undefined if it has none.
  [[nodiscard]] RawTensor grad() const { return leaf ? leaf->value : RawTensor{}; }

  TINYTENSOR_NOINLINE void set_grad(RawTensor&& gradient) {
    if (!leaf) leaf = Shared(new LeafGradient);
    if (!gradient.defined()) ++leaf->times_cleared;
    leaf->value = std::move(gradient);
    leaf->writer = 0;
    leaf->clippings.clear();
  }

  RawTensor value;
  Stamp stamp;
  List<Edge> inputs;
  /// The user's name, or empty.
  std::string name;
  Adder add = nullptr;
  Shared<LeafGradient> leaf;
  Shared<Registration> registration;
  /// Grows with the time of creation. It only breaks ties in the walk, so threads need not agree.
  std::uint64_t age_rank = ++nodes_created();
  /// Identifies this node for good, from its first `backward()` on. An address would be reused.
  std::uint64_t ticket = 0;
  OpType type;
  bool tf32_was_allowed = cuda::allow_tf32();
  /// Whether it is a value that has left training, or was computed from one with no gradient.
  bool detached = false;
  /// Whether a custom op made it, or any node below it.
  bool after_custom_op = false;

 private:
  /// Puts the inputs that nothing else holds on the stack `dying`, and lets go of the others.
  TINYTENSOR_NOINLINE void release_inputs(NodePtr& dying) noexcept {
    for (; !inputs.empty(); inputs.pop_back()) {
      NodePtr& input = inputs.back().node;
      if (input.use_count() != 1 || input->inputs.empty()) continue;
      input->next_dying_ = std::move(dying);
      dying = std::move(input);
    }
  }

  [[noreturn]] TINYTENSOR_COLD void refuse_replaced(std::string_view holder) const {
    fail(holder, ": it holds ", label(), ", which an assignment has since replaced in its module; ",
         "make a new ", holder, " from the model as it is now, or change only the elements, with ",
         "value() = ... or load_state_dict");
  }

  NodePtr next_dying_;
};

inline bool Edge::changed() const { return Stamp::of(node->value) != stamp; }
inline bool Edge::needs_gradient() const { return needed_gradient && node->requires_grad(); }

/// A gradient's elements, if they fill their storage and nothing but the caller's `handles` can see
/// them. Otherwise, or with no gradient, null. A result written over them finds its memory in the
/// cache.
TINYTENSOR_NOINLINE inline const RawTensor* reusable(const NodePtr& gradient, long handles = 1) {
  if (gradient.use_count() != handles) return nullptr;
  const RawTensor& value = gradient->value;
  const bool sole =
      value.storage.use_count() == 1 && value.storage->owned_bytes() == value.byte_count();
  return sole && value.is_dense() ? &value : nullptr;
}

inline const RawTensor* spare(const NodePtr& gradient) { return reusable(gradient); }

TINYTENSOR_NOINLINE inline NodePtr make_leaf(const RawTensor& value) {
  return NodePtr(new Node(value));
}

}  // namespace tinytensor::detail
