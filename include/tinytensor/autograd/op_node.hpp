// What the nodes of all built-in ops share. It is no template, so a program compiles it once.
#pragma once

#include <bit>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/autograd/rule.hpp"
#include "tinytensor/core/spelling.hpp"

namespace tinytensor::detail {

/// Checks each operand in turn, and notes which were left out.
class OperandCheck {
 public:
  /// The first `required` operands must be defined.
  OperandCheck(OpType op, std::size_t required) : op_(op), required_(required) {}

  TINYTENSOR_NOINLINE void next(const RawTensor* operand) {
    const std::size_t position = count_++;
    if (operand == nullptr || !operand->defined()) {
      check(position >= required_, to_string(op_), ": input ", position, " is undefined");
      omitted_.bits |= 1U << position;
      return;
    }
    if (first_ == nullptr) first_ = operand;
    check(operand->device() == first_->device(), to_string(op_),
          ": its inputs are on different devices, ", first_->device(), " and ", operand->device());
  }

  [[nodiscard]] OmittedOperands omitted() const { return omitted_; }

 private:
  OpType op_;
  std::size_t required_;
  std::size_t count_ = 0;
  const RawTensor* first_ = nullptr;
  OmittedOperands omitted_;
};

template <class T>
constexpr Node::Adder adder_for() {
  if constexpr (Floating<T>) {
    return &add_gradients<T>;
  } else {
    return nullptr;
  }
}

/// Links a new node to those of its operands that are present.
TINYTENSOR_NOINLINE inline void connect(Node& node, std::span<const NodePtr> operands,
                                        Node::Adder adder) {
  node.inputs.reserve(operands.size());
  node.after_custom_op = node.type == OpType::custom;
  for (const NodePtr& operand : operands) {
    if (!operand) continue;
    node.link(operand);
    if (operand->requires_grad()) node.add = adder;
    if (operand->after_custom_op) node.after_custom_op = true;
  }
}

/// Whether an op's result has left training. Nothing is recorded for it, so a running mean of
/// detached values does not hold every step before. A custom op is never dropped from a graph in
/// this way, since `generate_test` would then pass without having seen it.
inline bool leaves_training(std::span<const NodePtr> operands) {
  const bool recording = grad_mode();
  bool detached = false;
  for (const NodePtr& operand : operands) {
    if (!operand) continue;
    if (recording && (operand->requires_grad() || operand->after_custom_op)) return false;
    detached = detached || operand->detached || operand->requires_grad();
  }
  return detached;
}

class OpNode : public Node {
 public:
  /// Takes a new node, and computes its value. An operand that was left out is null.
  TINYTENSOR_NOINLINE static NodePtr run(OpNode* fresh, std::span<const NodePtr> operands) {
    NodePtr node(fresh);
    const Timed timed(to_string(fresh->type), "forward");
    OperandCheck operand_check(fresh->type, fresh->required_);
    for (const NodePtr& operand : operands) operand_check.next(operand ? &operand->value : nullptr);
    fresh->omitted_ = operand_check.omitted();
    fresh->forward(operands);
    fresh->stamp = Stamp::of(fresh->value);
    const bool detached = leaves_training(operands);
    if (detached || !grad_mode()) {
      // A plain leaf lets go of whatever the op saved for its backward rule.
      node = make_leaf(fresh->value);
      node->detached = detached;
    } else {
      connect(*fresh, operands, fresh->adder_);
      Reads reads(fresh->inputs, fresh->omitted_, fresh->requires_grad());
      fresh->declare_reads(reads);
    }
    return node;
  }

  /// Spells absent operands as None, and numbers the others as the node's edges.
  [[nodiscard]] TINYTENSOR_COLD std::string torch() const final {
    std::string spelled = expression();
    for (std::size_t i = 0; i < operand_count() && omitted_.bits != 0; ++i) {
      spelled = substitute(std::move(spelled), i,
                           omitted_.contains(i) ? "None" : placeholder(omitted_.edge_of(i)));
    }
    return spelled;
  }

  [[nodiscard]] TINYTENSOR_COLD NodePtr replay(std::span<const NodePtr> others) const final {
    List<NodePtr> operands(operand_count());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (!omitted_.contains(i)) operands[i] = others[omitted_.edge_of(i)];
    }
    return run(copy(), operands);
  }

  [[nodiscard]] TINYTENSOR_COLD List<Effect> effects() const final {
    List<Effect> found;
    list_effects(found);
    for (Effect& effect : found) effect.input = omitted_.edge_of(effect.input);
    return found;
  }

 protected:
  TINYTENSOR_NOINLINE OpNode(OpType op, std::size_t required, Adder adder)
      : Node(op), required_(required), adder_(adder) {}

  [[nodiscard]] OmittedOperands omitted() const { return omitted_; }

  template <class T>
  TINYTENSOR_NOINLINE static Tensor<T> tensor(const NodePtr& operand) {
    return operand ? typed<T>(operand->value) : Tensor<T>();
  }

 private:
  /// Sets `value`.
  virtual void forward(std::span<const NodePtr> operands) = 0;
  /// Calls the op's `reads`.
  virtual void declare_reads(Reads& reads) = 0;
  [[nodiscard]] virtual std::string expression() const = 0;
  /// A new node of the same op, not yet run.
  [[nodiscard]] virtual OpNode* copy() const = 0;
  virtual void list_effects(List<Effect>& /*found*/) const {}

  [[nodiscard]] std::size_t operand_count() const {
    return inputs.size() + static_cast<std::size_t>(std::popcount(omitted_.bits));
  }

  std::size_t required_;
  Adder adder_;
  OmittedOperands omitted_;
};

}  // namespace tinytensor::detail
