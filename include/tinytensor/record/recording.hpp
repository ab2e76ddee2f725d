// A graph's nodes in the order of a script, with what the script and the record say of each.
#pragma once

#include <cstddef>
#include <string>

#include "tinytensor/autograd/walk.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/span.hpp"
#include "tinytensor/record/tally.hpp"

namespace tinytensor::detail::record {

/// One node of the graph. Its value and gradients are not kept here: they go straight to the file.
struct RecordedNode {
  const Node* node = nullptr;
  /// The user's name for it, or its path in the model, or empty.
  std::string name;
  /// Its variable in the script, and the key of its value in the record.
  std::string identifier;
  /// The op in PyTorch, with its inputs' identifiers filled in.
  std::string python;
  /// A statement that the script runs just before the op, or empty.
  std::string setup;
  /// What the comment on its line says after its type and name.
  std::string remark;
  /// The places of its distinct inputs in the recording. For `x * x` there is one.
  List<std::size_t> inputs;
  /// For each of the op's operands, its position in `inputs`. For `x * x` it is {0, 0}.
  List<std::size_t> operands;
  /// The leaf's `grad()`, if only one `backward()` from this root, and clipping, wrote it.
  NodePtr stored_grad;
  /// Otherwise, why its `grad()` cannot be checked, if it has one.
  const char* unchecked_grad = nullptr;

  /// The same for a value and its views, and for nothing else.
  const void* memory = nullptr;

  // What probes need to know of the value, noted while it is at hand.
  bool has_negatives = true;
  /// The value, if it holds indices or a mask.
  NodePtr integers;
};

/// A graph: each node after its inputs, the ops in the program's order.
class Recording {
 public:
  /// `roots` holds the loss, then whatever else is to be recorded. They must outlive this.
  TINYTENSOR_COLD explicit Recording(Span<const NodePtr> roots)
      : walk_(roots, Walk::Follow::everything), nodes_(walk_.size()), places_(walk_.size()) {
    List<std::size_t> positions(nodes_.size());
    for (std::size_t place = 0; place < nodes_.size(); ++place) {
      const std::size_t id = walk_.order()[nodes_.size() - 1 - place];
      places_[id] = place;
      enter(*walk_.node(id), nodes_[place], positions);
      if (walk_.node(id)->grad().defined()) keep_stored_grad(*roots[0], nodes_[place]);
    }
    root_ = place_of(*roots[0]);
    allow_for_hooks();
  }

  [[nodiscard]] List<RecordedNode>& nodes() { return nodes_; }
  [[nodiscard]] const List<RecordedNode>& nodes() const { return nodes_; }
  [[nodiscard]] const RecordedNode& root() const { return nodes_[root_]; }

  [[nodiscard]] const Walk& walk() const { return walk_; }

  /// The node's index in `nodes()`.
  [[nodiscard]] std::size_t place_of(const Node& node) const { return places_[walk_.id(node)]; }
  RecordedNode& operator[](const Node& node) { return nodes_[place_of(node)]; }
  const RecordedNode& operator[](const Node& node) const { return nodes_[place_of(node)]; }

  /// The `i`th distinct input of `consumer`.
  [[nodiscard]] const RecordedNode& input(const RecordedNode& consumer, std::size_t i) const {
    return nodes_[consumer.inputs[i]];
  }

  /// The `i`th operand of `consumer`.
  [[nodiscard]] const RecordedNode& operand(const RecordedNode& consumer, std::size_t i) const {
    return input(consumer, consumer.operands[i]);
  }

 private:
  TINYTENSOR_COLD static void keep_stored_grad(const Node& root, RecordedNode& entry) {
    const LeafGradient& stored = *entry.node->leaf;
    if (stored.root_serial == 0) {
      entry.unchecked_grad = "accumulated, averaged over ranks, or from backward(gradient)";
    } else if (stored.root_serial != root.serial) {
      entry.unchecked_grad = "from the backward() of another loss";
    } else if (stored.written != Stamp::of(stored.value)) {
      entry.unchecked_grad = "changed after backward()";
    } else {
      entry.stored_grad = make_leaf(stored.value);
    }
  }

  /// The record's own backward pass runs no hook, so that none has its side effects twice. Each op
  /// is still checked, but where a hook changed a gradient, the `grad()` below it is another one.
  TINYTENSOR_COLD void allow_for_hooks() {
    List<std::size_t> changed(nodes_.size());
    for (std::size_t place = nodes_.size(); place-- > 0;) {
      RecordedNode& entry = nodes_[place];
      const GradientHooks* const hooks = entry.node->hooks.get();
      if (changed[place] == 0 && (hooks == nullptr || !hooks->changed_gradient)) continue;
      for (const std::size_t input : entry.inputs) changed[input] = 1;
      if (!entry.stored_grad) continue;
      entry.stored_grad = nullptr;
      entry.unchecked_grad = "changed by a hook, and generate_test runs no hook";
    }
  }

  TINYTENSOR_COLD static void require_unchanged(bool changed, const Node& node) {
    if (!changed) return;
    fail("generate_test: ", node.label(), " changed after the loss was computed; call it before ",
         node.is_leaf() && node.requires_grad() ? "optimizer.step()" : "writing to that tensor");
  }

  /// `positions` holds, by place, where each node last stood among some op's distinct inputs. That
  /// finds a repeated operand without a search, which a `cat` of thousands could not afford.
  TINYTENSOR_COLD void enter(const Node& node, RecordedNode& entry,
                             List<std::size_t>& positions) const {
    require_unchanged(node.changed(), node);
    entry.node = &node;
    for (const Edge& edge : node.inputs) {
      require_unchanged(edge.changed(), *edge.node);
      if (edge.needed_gradient != edge.node->requires_grad()) {
        fail("generate_test: ", edge.node->label(), " was ",
             edge.needed_gradient ? "frozen" : "thawed",
             " after an op used it; call generate_test before requires_grad_");
      }
      const std::size_t place = place_of(*edge.node);
      std::size_t& position = positions[place];
      if (position >= entry.inputs.size() || entry.inputs[position] != place) {
        position = entry.inputs.size();
        entry.inputs.push_back(place);
      }
      entry.operands.push_back(position);
    }
  }

  Walk walk_;
  List<RecordedNode> nodes_;
  /// By id in the walk.
  List<std::size_t> places_;
  std::size_t root_ = 0;
};

}  // namespace tinytensor::detail::record
