// CustomOp: a user's own forward and backward kernels, joined to the graph with their meaning.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/autograd/variable.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/operand.hpp"
#include "tinytensor/custom/context.hpp"

namespace tinytensor {

/// The `forward` of a `CustomOp`. It is a `std::function` that also lets `generate_test` see
/// whether the kernel still exists, before calling it on probes.
template <Floating T>
class ForwardKernel : public std::function<Tensor<T>(Context<T>&)> {
  using Function = std::function<Tensor<T>(Context<T>&)>;

 public:
  /// Takes whatever a `std::function` takes.
  using Function::Function;
  ForwardKernel() = default;
  /// Takes a `std::function` itself.
  ForwardKernel(Function function) : Function(std::move(function)) {}

 private:
  friend detail::TypedOp<T>;
  detail::Lifetime lifetime_;
};

namespace detail {

/// Runs the op's forward kernel, and returns its node, or a leaf if no graph is being built.
NodePtr call_custom_op(const UntypedOp& op, std::span<const NodePtr> operands, Node::Adder adder);

}  // namespace detail

/// An op made of the user's own kernels. Call it like any other op.
template <Floating T = float>
struct CustomOp {
  /// The name in scripts, reports and errors.
  std::string name{};
  /// What it should compute, as one PyTorch expression; `{0}`, `{1}` stand for its inputs.
  std::string torch{};
  /// Computes the result from the inputs in the context.
  ForwardKernel<T> forward{};
  /// Returns one gradient for each floating-point input. It may be left out if none needs one.
  std::function<std::vector<Tensor<T>>(const Context<T>&, const Tensor<T>& grad)> backward{};
  /// Python that the expression needs, such as imports and functions.
  std::string preamble{};
  /// The narrowest format that the kernels round to; it sets the bound.
  Precision precision = Precision::full;
  /// The format that the kernels keep their sums in.
  Precision accumulator = Precision::full;
  /// What the kernels round to integers, as in `{{.input = 0, .bits = 8, .block = 32}}`.
  std::vector<Quantisation> quantised{};
  /// The functions that the kernels compute roughly, as in `{{"exp", 1e-3}}`.
  std::vector<Approximation> approximate{};
  /// The values that the kernels are meant for, as in `{{.input = 0, .low = -10, .high = 10}}`.
  std::vector<InputRange> ranges{};

  /// Floating-point inputs must hold `T`; others may be int64 or bool.
  template <Operand... Xs>
  requires(sizeof...(Xs) > 0 && ((OperandOf<Xs, T> || !FloatingOperand<Xs>)&&...)) auto operator()(
      const Xs&... inputs) const {
    detail::check(!name.empty(), "CustomOp: it needs a .name");
    detail::check(!torch.empty() && forward, name, ": a CustomOp needs .torch and .forward");
    constexpr bool tensors_only = (detail::IsTensor<Xs> && ...);
    const detail::GradModeGuard mode(is_grad_enabled() && !tensors_only);
    const detail::NodePtr operands[] = {detail::node_of(Variable<ElementOf<Xs>>(inputs))...};
    auto result = detail::variable<T>(
        detail::call_custom_op(detail::TypedOp<T>(*this), operands, &detail::add_gradients<T>));
    if constexpr (tensors_only) {
      return result.value();
    } else {
      return result;
    }
  }
};

namespace detail {

/// Presents a `CustomOp<T>` as an `UntypedOp`.
template <Floating T>
class TypedOp final : public UntypedOp {
 public:
  /// Points at the op, or owns it.
  explicit TypedOp(const CustomOp<T>& op) : op_(op) {}
  explicit TypedOp(std::unique_ptr<CustomOp<T>> op) : op_(*op), owned_(std::move(op)) {}

  RawTensor forward(KernelTensors& tensors) const override {
    Context<T> context(std::move(tensors));
    const Tensor<T> result = op_.forward(context);
    tensors = std::move(context.tensors_);
    return raw(result);
  }

  [[nodiscard]] List<RawTensor> backward(const KernelTensors& tensors,
                                         const RawTensor& grad) const override {
    check(op_.backward != nullptr, op_.name,
          ": an input needs a gradient, but there is no .backward");
    List<RawTensor> gradients;
    for (const Tensor<T>& gradient : op_.backward(Context<T>(tensors), typed<T>(grad))) {
      gradients.push_back(raw(gradient));
    }
    return gradients;
  }

  [[nodiscard]] Shared<Kernels> copy() const override {
    return Shared<Kernels>(new TypedOp(std::make_unique<CustomOp<T>>(op_)));
  }

  [[nodiscard]] Declaration declaration() const override {
    return {op_.name,
            op_.torch,
            op_.preamble,
            op_.precision,
            op_.accumulator,
            {op_.quantised.begin(), op_.quantised.end()},
            {op_.approximate.begin(), op_.approximate.end()},
            {op_.ranges.begin(), op_.ranges.end()}};
  }

  [[nodiscard]] const Lifetime& lifetime() const override { return op_.forward.lifetime_; }

  [[nodiscard]] Shared<UntypedOp> pointer() const override {
    return Shared<UntypedOp>(new TypedOp(op_));
  }

 private:
  const CustomOp<T>& op_;
  std::unique_ptr<CustomOp<T>> owned_;
};

}  // namespace detail
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/custom/custom_op.ipp"
#endif
