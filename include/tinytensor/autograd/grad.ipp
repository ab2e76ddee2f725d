// Defines what grad.hpp declares.
#pragma once

#include <cstddef>
#include <string_view>

#include "tinytensor/autograd/engine.hpp"
#include "tinytensor/autograd/grad.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::detail {

/// Keeps the gradients of some nodes, and lets none travel where it could not reach them.
class GradientCollector final : public GradientObserver {
 public:
  GradientCollector(const Walk& walk, Span<const NodePtr> inputs)
      : walk_(walk), roles_(walk.size()), gradients_(walk.size()) {
    for (const NodePtr& input : inputs) {
      const std::size_t id = walk.id(*input);
      if (id != Walk::absent) roles_[id] = asked_for;
    }
    for (std::size_t i = walk.size(); i-- > 0;) {
      const std::size_t id = walk.order()[i];
      for (const Edge& edge : walk.node(id)->inputs) {
        if (roles_[id] == 0 && edge.needs_gradient() && wants(*edge.node)) roles_[id] = on_the_way;
      }
    }
  }

  [[nodiscard]] bool wants(const Node& node) const override { return roles_[walk_.id(node)] != 0; }

  void on_hooks(const Node& node, NodePtr& gradient) override { node.hooks->run(node, gradient); }

  void on_gradient(const Node& node, const NodePtr& gradient) override {
    if (roles_[walk_.id(node)] == asked_for) gradients_[walk_.id(node)] = gradient;
  }

  /// Null if no gradient arrived.
  [[nodiscard]] NodePtr gradient_of(const Node& input) const {
    const std::size_t id = walk_.id(input);
    return id == Walk::absent ? nullptr : gradients_[id];
  }

 private:
  static constexpr std::size_t on_the_way = 1;
  static constexpr std::size_t asked_for = 2;

  const Walk& walk_;
  /// By id: one of the two above, or 0 for a node from which no gradient reaches an input.
  List<std::size_t> roles_;
  List<NodePtr> gradients_;
};

inline void check_differentiable(std::string_view role, Span<const NodePtr> nodes) {
  check(!nodes.empty(), "grad: there is no ", role);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    check(nodes[i] != nullptr, "grad: ", role, ' ', i, " is undefined");
    check(nodes[i]->requires_grad(), "grad: ", role, ' ', i, " does not need a gradient; ",
          "set requires_grad on the leaves, and create_graph to differentiate a gradient");
  }
}

/// The gradient with which the pass starts at an output.
inline NodePtr seed_for(const GradRequest& request, std::size_t position) {
  const RawTensor& output = request.outputs[position]->value;
  if (request.grad_outputs.empty() || !request.grad_outputs[position]) {
    check(output.numel() == 1, "grad: an output of shape ", output.shape,
          " is not a single element; reduce it, or give grad_outputs");
    return make_leaf(request.ones_like(output));
  }
  const RawTensor& given = request.grad_outputs[position]->value;
  check(given.shape == output.shape && given.device() == output.device(),
        "grad: one of grad_outputs is ", given.shape, " on ", given.device(),
        ", but its output is ", output.shape, " on ", output.device());
  return request.grad_outputs[position];
}

TINYTENSOR_DEFINE List<NodePtr> gradients_of(const GradRequest& request) {
  const List<NodePtr>& outputs = request.outputs;
  check_differentiable("output", outputs);
  check_differentiable("input", request.inputs);
  check(request.grad_outputs.empty() || request.grad_outputs.size() == outputs.size(),
        "grad: there are ", request.grad_outputs.size(), " grad_outputs for ", outputs.size(),
        " outputs");
  List<NodePtr> seeds(outputs.size());
  for (std::size_t i = 0; i < seeds.size(); ++i) seeds[i] = seed_for(request, i);

  const Walk walk(outputs, Walk::Follow::gradients);
  GradientCollector collector(walk, request.inputs);
  propagate(walk, outputs, seeds, collector, request.create_graph);

  List<NodePtr> gradients(request.inputs.size());
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    NodePtr& gradient = gradients[i];
    gradient = collector.gradient_of(*request.inputs[i]);
    check(gradient != nullptr || request.allow_unused, "grad: the outputs do not depend on input ",
          i, "; set allow_unused if that is intended");
    if (!gradient || request.create_graph) continue;
    // Rules pass gradients on as they are, so without a copy two results could share memory.
    gradient = make_leaf(clone(gradient->value));
    for (const NodePtr& output : outputs) note_update(gradient->value, output->value);
  }
  return gradients;
}

}  // namespace tinytensor::detail
