// What the nodes of all built-in ops share. It is no template, so a program compiles it once.
#pragma once

#include <cstddef>
#include <string>

#include "tinytensor/autograd/rule.hpp"
#include "tinytensor/backend/convolution.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/span.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/core/timing.hpp"

namespace tinytensor::detail {

/// Checks each operand in turn, and notes which were left out.
class OperandCheck {
 public:
  /// The first `required` operands must be defined.
  OperandCheck(OpType op, std::size_t required) : op_(op), required_(required) {}

  void next(const RawTensor* operand);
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

/// Links a new node to those of its operands that are present, and makes it hold their values.
void connect(Node& node, Span<const NodePtr> operands, Node::Adder adder);

class OpNode : public Node {
 public:
  /// Takes a new node, and computes its value. An operand that was left out is null.
  static NodePtr run(OpNode* fresh, Span<const NodePtr> operands);

  /// Takes a new node for a step that `op` took on its first input, and whose result it saved. The
  /// input's value is not needed. The step's own rule may read only that result.
  static NodePtr from_saved(OpNode* fresh, const Node& op, const RawTensor& saved);

  /// Spells omitted operands as None, and numbers the others as the node's edges.
  [[nodiscard]] std::string torch() const final;
  [[nodiscard]] NodePtr replay(Span<const NodePtr> others) const final;
  [[nodiscard]] NodePtr recompute(Span<const NodePtr> same_inputs) const final;
  [[nodiscard]] List<Effect> effects() const final;

 protected:
  TINYTENSOR_DEFINE OpNode(OpType op, std::size_t required, Adder adder);

  [[nodiscard]] OmittedOperands omitted() const { return omitted_; }

 private:
  template <class>
  friend class NarrowNode;

  /// Sets `value`.
  virtual void forward(Span<const NodePtr> operands) = 0;
  /// Calls the op's `reads`.
  virtual void declare_reads(Reads& reads) = 0;
  [[nodiscard]] virtual std::string expression() const = 0;
  /// A new node of the same op, not yet run.
  [[nodiscard]] virtual OpNode* copy() const = 0;
  virtual void list_effects(List<Effect>& /*found*/) const {}
  /// Calls the op's `as_convolution`, if it has one.
  virtual bool as_convolution(const Shape& /*input*/, const Shape& /*weight*/,
                              kernel::ConvolutionShape& /*shape*/) const {
    return false;
  }
  /// Takes a new node, and gives one that can take inputs of the types that this one took.
  [[nodiscard]] virtual OpNode* for_my_inputs(OpNode* step) const { return step; }

  void keep_what_backward_reads();
  [[nodiscard]] std::size_t operand_count() const;
  /// `present`, which has an entry for each edge, with a null for each omitted operand.
  [[nodiscard]] List<NodePtr> as_operands(Span<const NodePtr> present) const;

  std::size_t required_;
  Adder adder_;
  OmittedOperands omitted_;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/autograd/op_node.ipp"
#endif
