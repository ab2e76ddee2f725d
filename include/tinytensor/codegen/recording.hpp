// A graph's nodes in the order of a script, with what the script and the record say of each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "tinytensor/autograd/engine.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor::detail {
struct StepPreview;
}

namespace tinytensor::detail::codegen {

// Tensors are held through nodes, which take far less code to copy and destroy.

/// What one execution of an op read from, and gave to, one of its distinct inputs.
struct Use {
  /// A probe's stand-in for the input, if it has one. Probes of one op may share it.
  NodePtr value;
  /// A probe's gradient for the input.
  NodePtr share;
  /// Set if the op updates this input, as batch norm does its running statistics.
  NodePtr after;
};

/// One execution of an op: the recorded one, or a probe.
struct Run {
  /// A probe's kind; empty for the recorded run.
  std::string probe;
  List<Use> uses;
  /// A probe's result, and the gradient that it was given.
  NodePtr value;
  NodePtr grad;

  /// `operands` says which distinct input each of the op's operands is.
  TINYTENSOR_COLD void keep_effects(const Node& result, const List<std::size_t>& operands) {
    for (const Effect& effect : result.effects()) {
      uses[operands[effect.input]].after = make_leaf(effect.after);
    }
  }
};

/// Something that could not be checked, and why.
struct Gap {
  std::string subject;
  std::string reason;
};

struct RecordedNode {
  const Node* node = nullptr;
  /// The user's name for it, or its path in the model, or empty.
  std::string name;
  /// Its name in the script and the record.
  std::string identifier;
  /// Its PyTorch expression, with `{0}` for the first input.
  std::string expression;
  /// The name under which the script defines its preamble, if it has one.
  std::string preamble;
  /// The places of its distinct inputs in the recording, and which of those each operand is.
  List<std::size_t> inputs, operands;
  /// The recorded run. Its gradients are not kept here: they go straight to the file.
  Run run;
  /// The kinds of probe that a custom op did not take.
  List<Gap> refused_probes;
  /// Whether it stands for a custom op's call that left no node in the loss's graph.
  bool outside_graph = false;
  /// False for such a call once its `CustomOp` is gone.
  bool can_run = true;
  /// The leaf's `grad()`, if only one `backward()` from this root, and clipping, wrote it.
  NodePtr stored_grad;
  /// Otherwise, why its `grad()` cannot be checked, if it has one.
  const char* unchecked_grad = nullptr;
  /// The optimizer's next step for this parameter.
  const StepPreview* step = nullptr;
};

/// Random tensors from a sequence of their own, so that the user's generator is left alone.
class Noise {
 public:
  enum class Kind : std::uint8_t { any, positive, signs, ones };

  /// Values between -3 and 3 times `scale`, with the type, device and memory order of `model`.
  TINYTENSOR_COLD RawTensor like(const RawTensor& model, const Shape& shape, Kind kind = Kind::any,
                                 double scale = 1) {
    const RawTensor drawn = RawTensor::allocate(model.dtype, shape, Device::cpu());
    void* data = drawn.mutable_data();
    for (Index i = 0, count = drawn.numel(); i < count; ++i, stream_.first += 2) {
      const double centred = stream_.uniform<double>(0) - stream_.uniform<double>(1);
      const double sign = centred < 0 && kind != Kind::ones ? -1 : 1;
      const double value = kind == Kind::signs || kind == Kind::ones
                               ? sign
                               : 3 * scale * centred * (kind == Kind::positive ? sign : 1);
      if (model.dtype == DType::float32) {
        static_cast<float*>(data)[i] = static_cast<float>(value);
      } else if (model.dtype == DType::float64) {
        static_cast<double*>(data)[i] = value;
      } else {
        static_cast<bool*>(data)[i] = value > 0;
      }
    }
    const Shape strides = dense_strides_like(shape, model.strides);
    const bool ordered = same_layout(shape, drawn.strides, strides);
    return to_device(ordered ? drawn : copy_with_strides(drawn, strides), model.device());
  }

 private:
  RandomStream stream_{0x74696e79, 0};
};

/// A graph: each node after its inputs, the ops in the program's order.
class Recording {
 public:
  /// `roots` holds the loss, then whatever else is to be recorded. They must outlive this.
  TINYTENSOR_COLD explicit Recording(const List<NodePtr>& roots)
      : walk_(roots, Walk::Follow::everything), nodes_(walk_.size()), places_(walk_.size()) {
    List<std::size_t> positions(nodes_.size());
    for (std::size_t place = 0; place < nodes_.size(); ++place) {
      const std::size_t id = walk_.order()[nodes_.size() - 1 - place];
      places_[id] = place;
      enter(*walk_.node(id), nodes_[place], positions);
      if (walk_.node(id)->grad().defined()) keep_stored_grad(*roots[0], nodes_[place]);
    }
    root_ = place_of(*roots[0]);
  }

  [[nodiscard]] List<RecordedNode>& nodes() { return nodes_; }
  [[nodiscard]] const List<RecordedNode>& nodes() const { return nodes_; }
  [[nodiscard]] const RecordedNode& root() const { return nodes_[root_]; }
  [[nodiscard]] RecordedNode& operator[](const Node& node) { return nodes_[place_of(node)]; }

  [[nodiscard]] std::size_t place_of(const Node& node) const { return places_[walk_.id(node)]; }

  /// The `i`th distinct input of `consumer`.
  [[nodiscard]] const RecordedNode& input(const RecordedNode& consumer, std::size_t i) const {
    return nodes_[consumer.inputs[i]];
  }

  /// Custom ops that ran, but are in no node.
  List<Gap> unchecked_ops;

 private:
  TINYTENSOR_COLD static void keep_stored_grad(const Node& root, RecordedNode& entry) {
    const LeafGradient& stored = *entry.node->leaf;
    if (stored.writer == 0) {
      entry.unchecked_grad = "accumulated, averaged over ranks, or from backward(gradient)";
    } else if (stored.writer != root.ticket) {
      entry.unchecked_grad = "from the backward() of another loss";
    } else if (stored.written != Stamp::of(stored.value)) {
      entry.unchecked_grad = "changed after backward()";
    } else {
      entry.stored_grad = make_leaf(stored.value);
    }
  }

  static void require_unchanged(bool changed, const Node& node) {
    if (!changed) return;
    fail("generate_test: ", node.label(), " changed after the loss was computed; call it before ",
         node.is_leaf() && node.requires_grad() ? "optimizer.step()" : "writing to that tensor");
  }

  /// `positions` holds, by place, where each node last stood among some op's distinct inputs.
  TINYTENSOR_COLD void enter(const Node& node, RecordedNode& entry,
                             List<std::size_t>& positions) const {
    require_unchanged(node.changed(), node);
    entry.node = &node;
    entry.expression = node.torch();
    for (const Edge& edge : node.inputs) {
      require_unchanged(edge.changed(), *edge.node);
      if (edge.needed_gradient != edge.node->requires_grad()) {
        fail("generate_test: ", edge.node->label(), " was ", edge.needed_gradient ? "frozen" : "thawed",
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
    entry.run.uses = List<Use>(entry.inputs.size());
    entry.run.keep_effects(node, entry.operands);
  }

  Walk walk_;
  List<RecordedNode> nodes_;
  List<std::size_t> places_;
  std::size_t root_ = 0;
};

class RecordFile;
class StepWriter;

/// The optimizer's part of a test. Being virtual, it costs nothing to programs that leave it out.
class OptimizerPart {
 public:
  OptimizerPart() = default;
  OptimizerPart(const OptimizerPart&) = delete;
  OptimizerPart& operator=(const OptimizerPart&) = delete;
  virtual ~OptimizerPart() = default;

  virtual void add_parameters(List<NodePtr>& roots) const = 0;
  /// Takes the step on copies, and stores it.
  virtual void store(Recording& recording, RecordFile& record) = 0;
  /// Comes after `store`.
  virtual void write_lines(const Recording& recording, StepWriter& script) const = 0;
};

}  // namespace tinytensor::detail::codegen
