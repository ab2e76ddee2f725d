// Defines what rule.hpp declares.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/autograd/rebuild.hpp"
#include "tinytensor/autograd/rule.hpp"

namespace tinytensor::detail {

/// A gradient from a fused kernel that has no rule of its own. Differentiating it is an error,
/// never a silent zero.
class FusedGradientNode final : public Node {
 public:
  FusedGradientNode(const RawTensor& gradient, std::string_view op)
      : Node(gradient, OpType::fused_gradient), op_(op) {}

  [[nodiscard]] std::string torch() const override { refuse(); }
  void backward(const Node& /*self*/, const NodePtr& /*gradient*/,
                Span<GradientSlot> /*slots*/) const override {
    refuse();
  }

 private:
  [[noreturn]] void refuse() const { fail(op_, ": its second derivative is not supported"); }

  std::string op_;
};

TINYTENSOR_DEFINE_COLD void refuse_changed(const Node& op, const Node& changed) {
  fail("backward of ", op.op_name(), ": ", changed.label(),
       " changed after it was used; call backward() before optimizer.step() or any other write");
}

[[noreturn]] TINYTENSOR_COLD inline void refuse_gradient(const Node& op, std::size_t operand,
                                                         const RawTensor& given,
                                                         const Node& input) {
  fail("backward of ", op.op_name(), ": the gradient for input ", operand, " is ", given.shape,
       " on ", given.device(), ", but that input is ", input.value.shape, " on ", input.device());
}

TINYTENSOR_DEFINE bool BackwardBase::needs(std::size_t operand) const {
  return has(operand) && slots_[omitted_.edge_of(operand)].needed;
}

TINYTENSOR_DEFINE const Edge& BackwardBase::edge(std::size_t operand) const {
  return self_.inputs[omitted_.edge_of(operand)];
}

TINYTENSOR_DEFINE NodePtr BackwardBase::unchanged_input(std::size_t operand) const {
  if (!has(operand)) return nullptr;
  const Edge& input = edge(operand);
  if (input.changed()) refuse_changed(self_, *input.node);
  return self_.as_rule_reads(hold(*input.node));
}

TINYTENSOR_DEFINE NodePtr BackwardBase::unchanged_output() const {
  if (NodePtr exact = self_.unrounded_result()) return exact;
  if (self_.changed()) refuse_changed(self_, self_);
  return self_.as_rule_reads(hold(self_));
}

TINYTENSOR_DEFINE void BackwardBase::put(std::size_t operand, NodePtr gradient) {
  const std::size_t position = omitted_.edge_of(operand);
  const RawTensor& given = gradient->value;
  const Node& input = *self_.inputs[position].node;
  if (given.shape != input.value.shape || given.device() != input.device()) {
    refuse_gradient(self_, operand, given, input);
  }
  slots_[position].gradient = std::move(gradient);
}

TINYTENSOR_DEFINE void BackwardBase::put_fused(std::size_t operand, const RawTensor& gradient) {
  if (!grad_mode()) return put(operand, make_leaf(gradient));
  // The edges are there so that a second backward pass reaches this node, and throws.
  const NodePtr node(new FusedGradientNode(gradient, self_.op_name()));
  node->add = edge(operand).node->add;
  node->link(*gradient_);
  for (const Edge& input : self_.inputs) node->link(*input.node);
  put(operand, node);
}

}  // namespace tinytensor::detail
