// A custom op's nodes in the graph.
//
// A call with one result is one node. With several, each result's node has one edge, to a "hub"
// that has the edges to the inputs. The hub gathers the gradients, so the backward kernel runs
// once. A check wants each result as an op of its own, so there every node has the inputs' edges
// itself.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/autograd/op_node.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/span.hpp"
#include "tinytensor/custom/custom_call.hpp"

namespace tinytensor::detail {

/// The gradient of a hub: those of the results, with null for a result that got none.
class GradientBundle final : public Node {
 public:
  static NodePtr make(const RawTensor& empty, List<NodePtr> parts) {
    auto* const bundle = new GradientBundle(empty, std::move(parts));
    NodePtr node(bundle);
    if (grad_mode()) connect(*bundle, bundle->parts_, &merge);
    return node;
  }

  // NOLINTNEXTLINE(performance-unnecessary-value-param): it is a Node::Adder
  static NodePtr merge(NodePtr a, NodePtr b) {
    List<NodePtr> parts = parts_of(*a);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (!parts[i]) parts[i] = parts_of(*b)[i];
    }
    return make(a->value, std::move(parts));
  }

  static const List<NodePtr>& parts_of(const Node& bundle) {
    return static_cast<const GradientBundle&>(bundle).parts_;
  }

 private:
  GradientBundle(const RawTensor& empty, List<NodePtr> gradients)
      : Node(empty, OpType::fused_gradient), parts_(std::move(gradients)) {}

  List<NodePtr> parts_;
};

/// Its backward kernel may read anything, so its inputs and its results are always kept.
class CustomNode final : public Node {
 public:
  /// The nodes of all the results, as training wants them.
  static List<NodePtr> make_all(const Shared<CustomCall>& call, Span<const NodePtr> operands) {
    const List<RawTensor>& results = call->tensors.results;
    if (results.size() == 1) return {make(call, 0, operands)};
    const RawTensor empty = RawTensor::allocate(DType::float32, {0}, results[0].device());
    const NodePtr hub(new CustomNode(call, results.size(), empty));
    connect(*hub, operands, &GradientBundle::merge);
    List<NodePtr> nodes;
    for (std::size_t i = 0; i < results.size(); ++i) nodes.push_back(make(call, i, {&hub, 1}));
    return nodes;
  }

  /// The node of one result. Its backward rule gives the kernel zeros for the others' gradients.
  static NodePtr make(const Shared<CustomCall>& call, std::size_t result,
                      Span<const NodePtr> operands) {
    NodePtr node(new CustomNode(call, result, call->tensors.results[result]));
    const List<Adder>& adders = call->declared().adders;
    connect(*node, operands, adders.empty() ? nullptr : adders[result]);
    return node;
  }

  /// Null for any other node.
  static const CustomNode* of(const Node& node) {
    return node.type == OpType::custom ? static_cast<const CustomNode*>(&node) : nullptr;
  }

  [[nodiscard]] const Shared<CustomCall>& call() const { return call_; }
  [[nodiscard]] const Declaration& declared() const { return call_->declared(); }
  [[nodiscard]] std::size_t result() const { return result_; }
  [[nodiscard]] std::size_t result_count() const { return call_->tensors.results.size(); }
  [[nodiscard]] bool is_hub() const { return result_ == result_count(); }

  /// The hub that this node's edge leads to, or null.
  [[nodiscard]] const CustomNode* hub() const {
    const CustomNode* const first = of(*inputs[0].node);
    return first != nullptr && first->is_hub() ? first : nullptr;
  }

  /// The declaration, with the precision that follows if the kernels write a 16-bit tensor.
  [[nodiscard]] TINYTENSOR_COLD Declaration implied() const {
    Declaration all = declared();
    const auto allow_for = [&](const RawTensor& written) {
      if (!is_floating(written.dtype) || size_of(written.dtype) != 2) return;
      const bool coarser =
          all.precision == Precision::bfloat16 || info_of(written.dtype).digits == 8;
      all.precision = coarser ? Precision::bfloat16 : Precision::half;
    };
    for (const RawTensor& result : call_->tensors.results) allow_for(result);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const bool gets_gradient = requires_grad() && inputs[i].needed_gradient;
      if (gets_gradient || all.updates.contains(i)) allow_for(inputs[i].node->value);
    }
    return all;
  }

  [[nodiscard]] std::string_view op_name() const override { return declared().name; }

  [[nodiscard]] TINYTENSOR_COLD std::string torch() const override {
    const std::string& whole = declared().torch;
    const char* const after_comment = whole.find('#') == std::string::npos ? "" : "\n";
    if (declared().adders.empty()) return text('(', whole, after_comment, ", torch.zeros(0))[-1]");
    return result_count() == 1 ? whole : text('(', whole, after_comment, ")[", result_, ']');
  }

  /// The first result's node answers for the updated inputs.
  [[nodiscard]] TINYTENSOR_COLD List<Effect> effects() const override {
    List<Effect> found;
    for (std::size_t i = 0; i < inputs.size() && result_ == 0 && hub() == nullptr; ++i) {
      if (!declared().updates.contains(i)) continue;
      const RawTensor& after = call_->after[i];
      found.push_back({i, after.defined() ? after : inputs[i].node->value, "state"});
    }
    return found;
  }

  [[nodiscard]] TINYTENSOR_COLD NodePtr replay(Span<const NodePtr> others) const override {
    List<RawTensor> values;
    for (const NodePtr& other : others) values.push_back(other->value);
    return make(CustomCall::on_copies(call_->definition, values), result_, others);
  }

  void backward(const Node& self, const NodePtr& gradient,
                Span<GradientSlot> slots) const override {
    List<NodePtr> parts = is_hub() ? GradientBundle::parts_of(*gradient) : alone(gradient);
    if (const CustomNode* const to = hub()) {
      slots[0].gradient = GradientBundle::make(to->value, std::move(parts));
      return;
    }
    if (!checking_kernels()) call_->definition->has_trained.store(true, std::memory_order_relaxed);
    Rule rule(self, gradient, slots);
    List<RawTensor> grads;
    for (const NodePtr& part : parts) grads.push_back(part ? part->value : RawTensor{});
    const List<RawTensor> gradients =
        run_backward(declared(), *call_->definition->kernels, call_->for_backward(inputs), grads);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!rule.needs(i)) continue;
      const RawTensor& given = gradients[i];
      const DType wanted = inputs[i].node->value.dtype;
      check(given.defined(), op_name(), ": backward returned an undefined gradient for input ", i);
      check(given.dtype == wanted, op_name(), ": backward returned ", given.dtype, " for input ", i,
            ", which holds ", wanted);
      rule.put_fused(i, given);
    }
  }

 private:
  /// Throws if an input or the result has changed since the forward kernel ran.
  class Rule : public BackwardBase {
   public:
    Rule(const Node& self, const NodePtr& gradient, Span<GradientSlot> slots)
        : BackwardBase(self, gradient, slots, {}) {
      for (std::size_t i = 0; i < count(); ++i) static_cast<void>(unchanged_input(i));
      static_cast<void>(unchanged_output());
    }
    using BackwardBase::put_fused;
  };

  CustomNode(Shared<CustomCall> call, std::size_t result, const RawTensor& tensor)
      : Node(tensor, OpType::custom), call_(std::move(call)), result_(result) {}

  /// By result, `gradient` for this one and null for the others.
  [[nodiscard]] List<NodePtr> alone(const NodePtr& gradient) const {
    List<NodePtr> parts(result_count());
    parts[result_] = gradient;
    return parts;
  }

  Shared<CustomCall> call_;
  std::size_t result_;
};

}  // namespace tinytensor::detail
