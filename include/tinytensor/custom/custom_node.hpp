// A custom op's node in the graph, which runs the user's kernels and checks what they return.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/autograd/op_node.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/timing.hpp"
#include "tinytensor/custom/kernel_guards.hpp"
#include "tinytensor/custom/validation.hpp"

namespace tinytensor::detail {

/// A kernel may return a buffer of its own and reuse it on its next call, so that is copied.
inline RawTensor private_copy(const RawTensor& tensor) {
  return tensor.is_shared() ? clone(tensor) : tensor;
}

inline ReadOnlyWatch watch_inputs(std::string_view op, const KernelTensors& tensors) {
  ReadOnlyWatch watch(op);
  for (std::size_t i = 0; i < tensors.inputs.size(); ++i) {
    watch.watch(text("input ", i), tensors.inputs[i]);
  }
  return watch;
}

/// Returns the inputs as the kernel saw them, what it saved, and its result.
inline KernelTensors run_forward(const Declaration& declared, const Kernels& kernels,
                                 std::span<const NodePtr> operands) {
  const std::string& op = declared.name;
  const Timed timed(op, "forward");
  KernelTensors tensors{op, {}, {}, {}};
  for (const NodePtr& operand : operands) {
    check(operand != nullptr, op, ": input ", tensors.inputs.size(), " is undefined");
    check(operand->value.device() == operands[0]->value.device(), op,
          ": its inputs are on different devices");
    tensors.inputs.push_back(contiguous(operand->value));
  }
  validate(declared, operands);
  const ReadOnlyWatch watch = watch_inputs(op, tensors);
  const KernelScope scope;
  const RawTensor result = kernels.forward(tensors);
  watch.verify();
  check(result.defined(), op, ": forward returned an undefined tensor");
  for (RawTensor& saved : tensors.saved) saved = private_copy(saved);
  tensors.output = contiguous(private_copy(result));
  if (flow_observer != nullptr) flow_observer->on_result(tensors.output, operands);
  return tensors;
}

/// Its backward kernel may read anything, so its inputs and its result are always kept.
class CustomNode final : public Node {
 public:
  /// `tensors` are those of a forward run on `operands`.
  static NodePtr make(Declaration declared, const Kernels& kernels, KernelTensors tensors,
                      std::span<const NodePtr> operands, Adder adder) {
    NodePtr node(new CustomNode(std::move(declared), kernels, std::move(tensors), adder));
    connect(*node, operands, adder);
    return node;
  }

  /// Null for any other node.
  static const CustomNode* of(const Node& node) {
    return node.type == OpType::custom ? static_cast<const CustomNode*>(&node) : nullptr;
  }

  [[nodiscard]] const Declaration& declared() const { return declared_; }
  [[nodiscard]] std::string_view op_name() const override { return declared_.name; }
  [[nodiscard]] std::string torch() const override { return declared_.torch; }

  [[nodiscard]] NodePtr replay(std::span<const NodePtr> others) const override {
    return make(declared_, *kernels_, run_forward(declared_, *kernels_, others), others, adder_);
  }

  void backward(const Node& self, const NodePtr& gradient,
                std::span<GradientSlot> slots) const override {
    Rule rule(self, gradient, slots);
    const List<RawTensor> gradients = run_backward(contiguous(gradient->value));
    std::size_t floating = 0;
    for (const RawTensor& input : tensors_.inputs) floating += is_floating(input.dtype) ? 1 : 0;
    check(gradients.size() == floating, op_name(), ": backward returned ", gradients.size(),
          " gradients, but must return one for each of the ", floating, " floating-point inputs");
    for (std::size_t i = 0, next = 0; i < inputs.size(); ++i) {
      if (!is_floating(tensors_.inputs[i].dtype)) continue;
      const RawTensor& given = gradients[next++];
      if (!rule.needs(i)) continue;
      check(given.defined(), op_name(), ": backward returned an undefined gradient for input ", i);
      rule.put_fused(i, private_copy(given));
    }
  }

 private:
  /// Throws if an input or the result has changed since the forward kernel ran.
  class Rule : public BackwardBase {
   public:
    Rule(const Node& self, const NodePtr& gradient, std::span<GradientSlot> slots)
        : BackwardBase(self, gradient, slots, {}) {
      for (std::size_t i = 0; i < count(); ++i) static_cast<void>(unchanged_input(i));
      static_cast<void>(unchanged_output());
    }
    using BackwardBase::put_fused;
  };

  CustomNode(Declaration declared, const Kernels& kernels, KernelTensors tensors, Adder adder)
      : Node(tensors.output, OpType::custom),
        declared_(std::move(declared)),
        kernels_(kernels.copy()),
        tensors_(std::move(tensors)),
        adder_(adder) {
    for (const RawTensor& saved : tensors_.saved) saved_versions_.push_back(saved.version());
  }

  [[nodiscard]] List<RawTensor> run_backward(const RawTensor& grad) const {
    ReadOnlyWatch watch = watch_inputs(op_name(), tensors_);
    watch.watch("its output", value);
    watch.watch("the gradient that it was given", grad);
    for (std::size_t i = 0; i < saved_versions_.size(); ++i) {
      const RawTensor& saved = tensors_.saved[i];
      check(saved_versions_[i] == saved.version(), op_name(), ": saved tensor ", i,
            " changed after forward returned");
      if (saved.is_contiguous()) watch.watch(text("saved tensor ", i), saved);
    }
    const KernelScope scope;
    List<RawTensor> gradients = kernels_->backward(tensors_, grad);
    watch.verify();
    return gradients;
  }

  Declaration declared_;
  Shared<Kernels> kernels_;
  KernelTensors tensors_;
  List<std::uint64_t> saved_versions_;
  Adder adder_;
};

}  // namespace tinytensor::detail
