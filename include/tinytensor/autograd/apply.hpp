// Runs an op on Tensors or Variables, and records it in the graph.
//
// An op is a struct that holds its attributes, and has:
//   type       its OpType
//   torch      its PyTorch expression, with {0}, {1} for the operands: a constant or a function
//   forward    Tensors in, one Tensor out; it checks shapes, and may save things in the struct
//   backward   takes a Backward<T>&; needed if the result is floating-point
//   reads      takes a Reads&, and lists what backward reads: see autograd/reads.hpp
//   required   optional: how many operands must be defined; later ones are otherwise spelled None
//   effects    optional: see Node::effects
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/autograd/op_node.hpp"
#include "tinytensor/core/operand.hpp"

namespace tinytensor::detail {

template <class T>
const Tensor<T>& value_of(const Tensor<T>& tensor) {
  return tensor;
}

template <class T>
TINYTENSOR_NOINLINE Tensor<T> value_of(const Variable<T>& operand) {
  return operand.defined() ? operand.value() : Tensor<T>();
}

template <class T>
TINYTENSOR_NOINLINE NodePtr as_node(const Tensor<T>& constant) {
  return constant.defined() ? make_leaf(raw(constant)) : nullptr;
}

template <class T>
TINYTENSOR_NOINLINE NodePtr as_node(const Variable<T>& operand) {
  return node_of(operand);
}

template <class Op>
constexpr std::size_t required_by() {
  if constexpr (requires { Op::required; }) return Op::required;
  return std::numeric_limits<std::size_t>::max();
}

/// The node of an op whose `forward` takes `Arguments`: Tensors, or one vector of them.
template <class Op, class... Arguments>
class NodeOf final : public OpNode {
 public:
  using Result = ElementOf<decltype(std::declval<Op&>().forward(std::declval<Arguments>()...))>;

  explicit NodeOf(const Op& op)
      : OpNode(op.type, required_by<Op>(), adder_for<Result>()), op_(op) {}

  void backward([[maybe_unused]] const Node& self, [[maybe_unused]] const NodePtr& gradient,
                [[maybe_unused]] std::span<GradientSlot> slots) const override {
    if constexpr (Floating<Result>) {
      Backward<Result> rule(self, gradient, slots, omitted());
      op_.backward(rule);
    }
  }

 private:
  void forward(std::span<const NodePtr> operands) override {
    if constexpr ((IsTensor<Arguments> && ...)) {
      forward(operands.data(), std::index_sequence_for<Arguments...>{});
    } else {
      std::vector<Tensor<Result>> list;
      list.reserve(operands.size());
      for (const NodePtr& operand : operands) list.push_back(tensor<Result>(operand));
      value = raw(op_.forward(list));
    }
  }

  template <std::size_t... I>
  void forward(const NodePtr* operands, std::index_sequence<I...> /*positions*/) {
    value = raw(op_.forward(tensor<ElementOf<Arguments>>(operands[I])...));
  }

  void declare_reads([[maybe_unused]] Reads& reads) override {
    if constexpr (requires { op_.reads(reads); }) {
      op_.reads(reads);
    } else {
      reads.all_inputs();
      reads.output();
    }
  }

  [[nodiscard]] TINYTENSOR_COLD std::string expression() const override { return spelling_of(op_); }
  [[nodiscard]] TINYTENSOR_COLD OpNode* copy() const override { return new NodeOf(op_); }

  void list_effects([[maybe_unused]] List<Effect>& found) const override {
    if constexpr (requires { op_.effects(); }) found = op_.effects();
  }

  Op op_;
};

/// Returns a Tensor if every operand is one, and otherwise a Variable.
template <class Op, Operand... Xs>
TINYTENSOR_NOINLINE auto apply(Op op, const Xs&... operands) {
  if constexpr ((IsTensor<Xs> && ...)) {
    const Timed timed(to_string(op.type), "forward");
    OperandCheck operand_check(op.type, required_by<Op>());
    (operand_check.next(&raw(operands)), ...);
    return op.forward(operands...);
  } else {
    using Made = NodeOf<Op, Tensor<ElementOf<Xs>>...>;
    const NodePtr nodes[] = {as_node(operands)...};
    return variable<typename Made::Result>(OpNode::run(new Made(op), nodes));
  }
}

/// As `apply`, for an op whose `forward` takes a vector of tensors.
template <class Op, Operand X>
X apply_to_list(Op op, const std::vector<X>& operands) {
  if constexpr (IsTensor<X>) {
    const Timed timed(to_string(op.type), "forward");
    OperandCheck operand_check(op.type, operands.size());
    for (const X& operand : operands) operand_check.next(&raw(operand));
    return op.forward(operands);
  } else {
    using T = ElementOf<X>;
    List<NodePtr> nodes;
    nodes.reserve(operands.size());
    for (const X& operand : operands) nodes.push_back(node_of(operand));
    return variable<T>(OpNode::run(new NodeOf<Op, std::vector<Tensor<T>>>(op), nodes));
  }
}

}  // namespace tinytensor::detail
