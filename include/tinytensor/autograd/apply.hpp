// Runs an op on Tensors or Variables. docs/adding-an-op.md walks through writing one.
//
// An op is a struct that holds its attributes, and has:
//   type         its OpType
//   torch        its PyTorch expression, with {0}, {1} for the operands: a constant or a function
//   forward<T>   Tensors in, one Tensor out. The constraint on T says which element types it takes.
//                It is never compiled for a narrow one: see autograd/narrow.hpp
//   backward<T>  gives the operands their gradients (autograd/rule.hpp); needed if the result can
//                be floating-point
//   reads        lists what `backward` reads (autograd/reads.hpp); needed with `backward`
//   required     optional: how many operands must be defined; later ones are otherwise spelled None
//   traits       optional: what `generate_test` should know of it (autograd/op_traits.hpp)
//   effects      optional: see Node::effects
//   as_convolution  optional: says which 2-D convolution it is, for autograd/narrow_products.hpp
//   header_only  optional: marks an op that tinytensor::compiled does not hold. Its header includes
//                autograd/op_code.hpp
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tinytensor/autograd/narrow.hpp"
#include "tinytensor/autograd/op_traits.hpp"
#include "tinytensor/autograd/variable.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/operand.hpp"
#include "tinytensor/core/span.hpp"

namespace tinytensor::detail {

class Reads;
template <class T>
class Backward;

/// Refers to a Tensor or a Variable of any element type, so that what takes it is no template.
class AnyOperand {
 public:
  template <class T>
  AnyOperand(const Tensor<T>& tensor) : tensor_(&raw(tensor)) {}
  template <class T>
  AnyOperand(const Variable<T>& variable) : node_(&node_of(variable)) {}

  [[nodiscard]] bool defined() const {
    return tensor_ != nullptr ? tensor_->defined() : *node_ != nullptr;
  }
  /// The operand must be defined, or else a Tensor.
  [[nodiscard]] const RawTensor& value() const {
    return tensor_ != nullptr ? *tensor_ : (*node_)->value;
  }
  [[nodiscard]] const Shape& shape() const { return value().shape; }
  /// Null for a Tensor.
  [[nodiscard]] const Node* node() const { return node_ != nullptr ? node_->get() : nullptr; }
  /// A Variable's node, a new leaf for a Tensor, or null if it is undefined.
  [[nodiscard]] NodePtr as_node() const;
  /// For an error message: `role`, such as "weight", and the user's name for it if it has one.
  [[nodiscard]] std::string label(std::string_view role) const;

 private:
  const RawTensor* tensor_ = nullptr;
  const NodePtr* node_ = nullptr;
};

template <class T>
const Tensor<T>& value_of(const Tensor<T>& tensor) {
  return tensor;
}

/// As `value()`, but an undefined Variable gives an undefined Tensor.
template <class T>
Tensor<T> value_of(const Variable<T>& operand) {
  return operand.defined() ? operand.value() : Tensor<T>();
}

/// An op's code for element type `T`, defined in op_code.hpp. `compute` gives the result alone, and
/// `node` a new node of the graph, which has yet to run.
template <class Op, class T>
struct OpForType {
  static RawTensor compute(Op& op, Span<const AnyOperand> operands);
  static OpNode* node(const Op& op);
};

/// The same for every element type that the op takes. TINYTENSOR_COMPILE_OP defines it in the
/// library, so a program that links tinytensor::compiled only calls it.
template <class Op>
struct CompiledOp {
  static RawTensor compute(Op& op, Span<const AnyOperand> operands, DType dtype);
  static OpNode* node(const Op& op, DType dtype);
};

template <class Op>
constexpr bool is_in_library() {
#ifdef TINYTENSOR_COMPILED
  return !requires { Op::header_only; };
#else
  return false;
#endif
}

/// Takes a new node, and runs it on the operands' nodes.
NodePtr run_node(OpNode* fresh, Span<const AnyOperand> operands);
/// The same for an op on float, whose result is `result` in C++. Autocast may have a say.
NodePtr run_float_node(OpNode* fresh, Span<const AnyOperand> operands, DType result);

template <class T, class Op>
OpNode* new_node(const Op& op) {
  if constexpr (is_in_library<Op>()) {
    return CompiledOp<Op>::node(op, dtype_of<T>);
  } else {
    return OpForType<Op, T>::node(op);
  }
}

/// Runs `op` for element type `T`. `Out` is the Tensor or the Variable that it gives.
template <class Out, class T, class Op>
Out run_op(Op& op, Span<const AnyOperand> operands) {
  using Result = ElementOf<Out>;
  constexpr bool narrow = NarrowElement<T> || NarrowElement<Result>;
  if constexpr (narrow && IsTensor<Out>) {
    const NoGradGuard no_graph;
    return run_op<Variable<Result>, T>(op, operands).value();
  } else if constexpr (narrow) {
    return variable<Result>(
        run_node(narrowed(new_node<Widened<T>>(op), dtype_of<Result>), operands));
  } else if constexpr (IsVariable<Out> && std::same_as<T, float>) {
    return variable<Result>(run_float_node(new_node<T>(op), operands, dtype_of<Result>));
  } else if constexpr (IsVariable<Out>) {
    return variable<Result>(run_node(new_node<T>(op), operands));
  } else if constexpr (is_in_library<Op>()) {
    return typed<Result>(CompiledOp<Op>::compute(op, operands, dtype_of<T>));
  } else {
    return typed<Result>(OpForType<Op, T>::compute(op, operands));
  }
}

/// The types of a call of `apply`. It does not compile unless `forward` takes the operands.
template <class Given, class Op, class First, class... Others>
struct CallTypes {
  using T = std::conditional_t<std::is_void_v<Given>, ElementOf<First>, Given>;
  using Value = decltype(std::declval<Op&>().template forward<T>(
      std::declval<const Tensor<ElementOf<First>>&>(),
      std::declval<const Tensor<ElementOf<Others>>&>()...));
  using Out = std::conditional_t<(IsTensor<First> && ... && IsTensor<Others>), Value,
                                 Variable<ElementOf<Value>>>;
};

/// Returns a Tensor if every operand is one, and otherwise a Variable. `T` is the argument of the
/// op's `forward<T>`, and by default the first operand's element type.
template <class T = void, class Op, Operand... Xs>
typename CallTypes<T, Op, Xs...>::Out apply(Op op, const Xs&... operands) {
  using Call = CallTypes<T, Op, Xs...>;
  const AnyOperand all[] = {operands...};
  return run_op<typename Call::Out, typename Call::T>(op, all);
}

/// As `apply`, for an op whose `forward` takes a vector of tensors.
template <class Op, Operand X>
X apply_to_list(Op op, const std::vector<X>& operands) {
  return run_op<X, ElementOf<X>>(op, List<AnyOperand>(operands.begin(), operands.end()));
}

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/autograd/apply.ipp"
#include "tinytensor/autograd/op_code.hpp"
#endif
