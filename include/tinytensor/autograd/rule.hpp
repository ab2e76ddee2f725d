// What a backward rule sees: the gradient, the op's inputs and result, and where to put its
// answers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "tinytensor/autograd/reads.hpp"
#include "tinytensor/autograd/variable.hpp"

namespace tinytensor::detail {

/// A gradient from a fused kernel that has no rule of its own. Differentiating it is an error,
/// never a silent zero.
class FusedGradientNode final : public Node {
 public:
  FusedGradientNode(const RawTensor& gradient, std::string_view op)
      : Node(gradient, OpType::fused_gradient), op_(op) {}

  [[nodiscard]] std::string torch() const override { refuse(); }
  void backward(const Node& /*self*/, const NodePtr& /*gradient*/,
                std::span<GradientSlot> /*slots*/) const override {
    refuse();
  }

 private:
  [[noreturn]] TINYTENSOR_COLD void refuse() const {
    fail(op_, ": its second derivative is not supported");
  }

  std::string op_;
};

/// The part of `Backward` that does not depend on the element type.
class BackwardBase {
 public:
  BackwardBase(const Node& self, const NodePtr& gradient, std::span<GradientSlot> slots,
               OmittedOperands omitted)
      : self_(self), gradient_(gradient), slots_(slots), omitted_(omitted) {}

  [[nodiscard]] bool has(std::size_t operand) const { return !omitted_.contains(operand); }
  [[nodiscard]] TINYTENSOR_NOINLINE bool needs(std::size_t operand) const {
    return has(operand) && slots_[omitted_.edge_of(operand)].needed;
  }
  /// The number of operands that are present.
  [[nodiscard]] std::size_t count() const { return slots_.size(); }
  [[nodiscard]] const Shape& shape(std::size_t operand) const {
    return edge(operand).node->value.shape;
  }
  [[nodiscard]] const Shape& strides(std::size_t operand) const {
    return edge(operand).node->value.strides;
  }
  [[nodiscard]] Device device(std::size_t operand) const {
    return edge(operand).node->value.device();
  }

  /// Null, or the elements of `grad`, which the rule may then write over. Ask before copying `grad`
  /// or its value: the only handles may be the engine's and `grad` itself.
  [[nodiscard]] const RawTensor* reusable_grad() const {
    return grad_mode() ? nullptr : reusable(gradient_, 2);
  }
  [[nodiscard]] const RawTensor* spare_grad() const { return reusable_grad(); }
  [[nodiscard]] const RawTensor* total(std::size_t i) const { return gradient_so_far(i); }
  /// Null, or the other consumers' sum, to which the rule may add in place of giving a gradient.
  [[nodiscard]] const RawTensor* gradient_so_far(std::size_t operand) const {
    const GradientSlot& slot = slots_[omitted_.edge_of(operand)];
    return slot.may_add ? reusable(*slot.total) : nullptr;
  }
  /// Says that the operand gets `grad` in `part` and zero elsewhere, so that a record need not hold
  /// more than that. A rule that adds to `total` must say so, as it leaves no share to be recorded.
  void confine(std::size_t operand, PartOfTensor part) {
    slots_[omitted_.edge_of(operand)].part = part;
  }

 protected:
  [[nodiscard]] TINYTENSOR_NOINLINE const Edge& edge(std::size_t operand) const {
    return self_.inputs[omitted_.edge_of(operand)];
  }

  [[nodiscard]] TINYTENSOR_NOINLINE NodePtr unchanged_input(std::size_t operand) const {
    if (!has(operand)) return nullptr;
    if (edge(operand).changed()) refuse_changed(*edge(operand).node);
    return edge(operand).node;
  }

  [[nodiscard]] TINYTENSOR_NOINLINE NodePtr unchanged_output() const {
    if (self_.changed()) refuse_changed(self_);
    return NodePtr::again(const_cast<Node&>(self_));
  }

  TINYTENSOR_NOINLINE void put(std::size_t operand, const NodePtr& gradient) {
    const RawTensor& given = gradient->value;
    const RawTensor& input = edge(operand).node->value;
    check(given.shape == input.shape && given.device() == input.device(), "backward of ",
          self_.op_name(), ": the gradient for input ", operand, " is ", given.shape, " on ",
          given.device(), ", but that input is ", input.shape, " on ", input.device());
    slots_[omitted_.edge_of(operand)].gradient = gradient;
  }

  TINYTENSOR_NOINLINE void put_fused(std::size_t operand, const RawTensor& gradient,
                                     const NodePtr& upstream) {
    if (!grad_mode()) return put(operand, make_leaf(gradient));
    const NodePtr node(new FusedGradientNode(gradient, self_.op_name()));
    node->add = edge(operand).node->add;
    node->link(upstream);
    for (const Edge& input : self_.inputs) node->link(input.node);
    put(operand, node);
  }

 private:
  [[noreturn]] TINYTENSOR_COLD void refuse_changed(const Node& node) const {
    fail("backward of ", self_.op_name(), ": ", node.label(),
         " changed after it was used; call backward() before optimizer.step() or any other write");
  }

  const Node& self_;
  const NodePtr& gradient_;
  std::span<GradientSlot> slots_;
  OmittedOperands omitted_;
};

/// Rules are written with ops on the Variables found here, so second derivatives follow. Reading a
/// value that has changed since the op ran is an error; reading its shape is not.
template <class T>
class Backward : public BackwardBase {
 public:
  TINYTENSOR_NOINLINE Backward(const Node& self, const NodePtr& gradient,
                               std::span<GradientSlot> slots, OmittedOperands omitted = {})
      : BackwardBase(self, gradient, slots, omitted), grad(variable<T>(gradient)) {}

  /// Undefined for an operand that was left out.
  template <class U = T>
  [[nodiscard]] TINYTENSOR_NOINLINE Variable<U> input(std::size_t operand) const {
    return variable<U>(unchanged_input(operand));
  }
  [[nodiscard]] Variable<Index> indices(std::size_t operand) const { return input<Index>(operand); }
  [[nodiscard]] Variable<bool> mask(std::size_t operand) const { return input<bool>(operand); }
  [[nodiscard]] TINYTENSOR_NOINLINE Variable<T> output() const {
    return variable<T>(unchanged_output());
  }

  template <class U>
  void give(std::size_t operand, const Variable<U>& gradient) {
    put(operand, node_of(gradient));
  }

  /// Gives a gradient that a kernel computed outside the graph.
  void give_fused(std::size_t operand, const Tensor<T>& gradient) {
    put_fused(operand, raw(gradient), node_of(grad));
  }

  /// The gradient of the op's result.
  const Variable<T> grad;
};

}  // namespace tinytensor::detail
