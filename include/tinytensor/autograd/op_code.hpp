// Turns an op's struct into code: a function on Tensors, and a class of graph nodes.
#pragma once

#include <cstddef>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/autograd/op_node.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/span.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/core/timing.hpp"

// Ends an op's .ipp file. It puts the op into tinytensor::compiled, for every element type that its
// `forward` takes. Nothing else defines CompiledOp's members, so no other file compiles the op
// again. A header-only program compiles just the ops and the types that it uses.
#ifdef TINYTENSOR_COMPILED
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type
#define TINYTENSOR_COMPILE_OP(Op)                                                           \
  template <>                                                                               \
  RawTensor CompiledOp<Op>::compute(Op& op, Span<const AnyOperand> operands, DType dtype) { \
    return compute_as(dtype, op, operands);                                                 \
  }                                                                                         \
  template <>                                                                               \
  OpNode* CompiledOp<Op>::node(const Op& op, DType dtype) {                                 \
    return node_as(dtype, op);                                                              \
  }                                                                                         \
  static_assert(true)
// NOLINTEND(bugprone-macro-parentheses)
#else
#define TINYTENSOR_COMPILE_OP(Op) static_assert(true)
#endif

namespace tinytensor::detail {

/// The operands' elements, from the one list or the other.
struct OperandValues {
  Span<const AnyOperand> tensors{};
  Span<const NodePtr> nodes{};

  template <class T>
  [[nodiscard]] Tensor<T> at(std::size_t position) const;
};

template <class T>
TINYTENSOR_NOINLINE Tensor<T> OperandValues::at(std::size_t position) const {
  if (nodes.empty()) return typed<T>(tensors[position].value());
  return nodes[position] ? typed<T>(nodes[position]->value) : Tensor<T>();
}

/// What surrounds one call of a `forward` on Tensors.
class TensorCall {
 public:
  /// Throws if one of the first `required` is undefined, or if they are on different devices.
  TINYTENSOR_DEFINE TensorCall(OpType op, std::size_t required, Span<const AnyOperand> tensors);
  TensorCall(const TensorCall&) = delete;
  TensorCall& operator=(const TensorCall&) = delete;
  TINYTENSOR_DEFINE ~TensorCall();

  /// What `forward` is to take.
  [[nodiscard]] OperandValues operands() const { return {.tensors = tensors_}; }
  /// The op's result, from what `forward` gave. Its memory order is noted, and the
  /// `flow_observer` sees it.
  [[nodiscard]] RawTensor result(const RawTensor& computed) const;

 private:
  OpType op_;
  Timed timed_;
  Span<const AnyOperand> tensors_;
  /// Null unless autocast is on.
  Shared<RoundedCall> autocast_;
};

/// The element types of a `forward`'s result and of its operands.
template <class R, class... Operands>
struct Signature {
  using Result = R;

  template <class T, class Op, std::size_t... I>
  static Tensor<R> call(Op& op, const OperandValues& operands,
                        std::index_sequence<I...> /*positions*/) {
    return op.template forward<T>(operands.at<Operands>(I)...);
  }

  template <class T, class Op>
  static Tensor<R> call(Op& op, const OperandValues& operands) {
    return call<T>(op, operands, std::index_sequence_for<Operands...>{});
  }
};

/// The same for a `forward` that takes a vector of tensors.
template <class R>
struct ListSignature {
  using Result = R;

  template <class T, class Op>
  static Tensor<R> call(Op& op, const OperandValues& operands) {
    std::vector<Tensor<T>> list(operands.tensors.size() + operands.nodes.size());
    for (std::size_t i = 0; i < list.size(); ++i) list[i] = operands.at<T>(i);
    return op.template forward<T>(list);
  }
};

// A `forward` is static, const, or free to save tensors in its struct.
template <class R, class... Operands>
Signature<R, Operands...> signature_of(Tensor<R> (*)(const Tensor<Operands>&...));
template <class R, class Op, class... Operands>
Signature<R, Operands...> signature_of(Tensor<R> (Op::*)(const Tensor<Operands>&...) const);
template <class R, class Op, class... Operands>
Signature<R, Operands...> signature_of(Tensor<R> (Op::*)(const Tensor<Operands>&...));
template <class R, class Op>
ListSignature<R> signature_of(Tensor<R> (Op::*)(const std::vector<Tensor<R>>&) const);

template <class Op, class T>
using SignatureOf = decltype(signature_of(&Op::template forward<T>));

template <class Op, class T>
concept Takes = requires {
  typename SignatureOf<Op, T>;
};

template <class Op>
constexpr std::size_t required_by() {
  if constexpr (requires { Op::required; }) return Op::required;
  return std::numeric_limits<std::size_t>::max();
}

/// The graph node of an op that ran on element type `T`.
template <class Op, class T>
class NodeOf final : public OpNode {
 public:
  using Result = typename SignatureOf<Op, T>::Result;

  explicit NodeOf(const Op& op)
      : OpNode(op.type, required_by<Op>(), adder_for<Result>()), op_(op) {}

  void backward([[maybe_unused]] const Node& self, [[maybe_unused]] const NodePtr& gradient,
                [[maybe_unused]] Span<GradientSlot> slots) const override {
    if constexpr (Floating<Result>) {
      Backward<Result> rule(self, gradient, slots, omitted());
      op_.template backward<T>(rule);
    }
  }

  [[nodiscard]] OpTraits traits() const override {
    if constexpr (requires { Op::traits; }) return Op::traits;
    return {};
  }

 private:
  void forward(Span<const NodePtr> operands) override {
    value = raw(SignatureOf<Op, T>::template call<T>(op_, {.nodes = operands}));
  }

  void declare_reads([[maybe_unused]] Reads& reads) override {
    constexpr bool declared = requires { op_.reads(reads); };
    static_assert(declared || !Floating<Result>,
                  "an op must say what its backward rule reads: see autograd/reads.hpp");
    if constexpr (declared) op_.reads(reads);
  }

  [[nodiscard]] TINYTENSOR_COLD std::string expression() const override { return spelling_of(op_); }
  [[nodiscard]] TINYTENSOR_COLD OpNode* copy() const override { return new NodeOf(op_); }

  void list_effects([[maybe_unused]] List<Effect>& found) const override {
    if constexpr (requires { op_.effects(); }) found = op_.effects();
  }

  bool as_convolution([[maybe_unused]] const Shape& input, [[maybe_unused]] const Shape& weight,
                      [[maybe_unused]] kernel::ConvolutionShape& shape) const override {
    if constexpr (requires { &Op::as_convolution; })
      return op_.as_convolution(input, weight, shape);
    return false;
  }

  Op op_;
};

template <class Op, class T>
RawTensor OpForType<Op, T>::compute(Op& op, Span<const AnyOperand> operands) {
  const TensorCall call(op.type, required_by<Op>(), operands);
  return call.result(raw(SignatureOf<Op, T>::template call<T>(op, call.operands())));
}

template <class Op, class T>
OpNode* OpForType<Op, T>::node(const Op& op) {
  return new NodeOf<Op, T>(op);
}

// `apply` compiles only for a type that the op takes, so neither of these fails.
template <class Op>
RawTensor compute_as(DType dtype, Op& op, Span<const AnyOperand> operands) {
  return visit_computed(dtype, [&]<class T>() -> RawTensor {
    if constexpr (Takes<Op, T>) return OpForType<Op, T>::compute(op, operands);
    fail(to_string(op.type), ": it does not take ", dtype);
  });
}

template <class Op>
OpNode* node_as(DType dtype, const Op& op) {
  return visit_computed(dtype, [&]<class T>() -> OpNode* {
    if constexpr (Takes<Op, T>) return OpForType<Op, T>::node(op);
    fail(to_string(op.type), ": it does not take ", dtype);
  });
}

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/autograd/op_code.ipp"
#endif
