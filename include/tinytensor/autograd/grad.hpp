// grad(): gradients as values, for any node, and as graphs for higher derivatives.
#pragma once

#include <concepts>
#include <cstddef>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tinytensor/autograd/variable_list.hpp"

namespace tinytensor {

/// The options of `grad`.
template <Floating T = float>
struct GradOptions {
  /// Each output's own gradient. It may be left out for an output of one element.
  detail::VariableList<T> grad_outputs = {};
  /// Makes the gradients differentiable in turn.
  bool create_graph = false;
  /// An input that the outputs do not depend on then gets an undefined Variable, not an error.
  bool allow_unused = false;
};

namespace detail {

/// Keeps the gradients of some nodes, and lets none travel where it could not reach them.
template <class T>
class GradientCollector final : public GradientObserver {
 public:
  GradientCollector(const Walk& walk, const std::vector<Variable<T>>& inputs)
      : walk_(walk), asked_(walk.size()), gradients_(walk.size()) {
    for (const Variable<T>& input : inputs) {
      const std::size_t id = walk.id(*node_of(input));
      if (id != Walk::absent) asked_[id] = true;
    }
    on_the_way_ = asked_;
    for (std::size_t i = walk.size(); i-- > 0;) {
      const std::size_t id = walk.order()[i];
      for (const Edge& edge : walk.node(id)->inputs) {
        if (edge.needs_gradient() && on_the_way_[walk.id(*edge.node)]) on_the_way_[id] = true;
      }
    }
  }

  [[nodiscard]] bool wants(const Node& node) const override { return on_the_way_[walk_.id(node)]; }

  void on_gradient(const Node& node, const NodePtr& gradient) override {
    if (asked_[walk_.id(node)]) gradients_[walk_.id(node)] = gradient;
  }

  /// Undefined if no gradient arrived.
  [[nodiscard]] Variable<T> gradient_of(const Variable<T>& input) const {
    const std::size_t id = walk_.id(*node_of(input));
    return variable<T>(id == Walk::absent ? nullptr : gradients_[id]);
  }

 private:
  const Walk& walk_;
  std::vector<bool> asked_;
  std::vector<bool> on_the_way_;
  std::vector<NodePtr> gradients_;
};

template <class T>
void check_differentiable(std::string_view role, const std::vector<Variable<T>>& variables) {
  check(!variables.empty(), "grad: there is no ", role);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    check(variables[i].defined(), "grad: ", role, ' ', i, " is undefined");
    check(variables[i].requires_grad(), "grad: ", role, ' ', i, " does not need a gradient; ",
          "set requires_grad on the leaves, and create_graph to differentiate a gradient");
  }
}

template <class T>
NodePtr seed_for(const Variable<T>& output, const Variable<T>& given) {
  if (!given.defined()) {
    check(output.numel() == 1, "grad: an output of shape ", output.shape(),
          " is not a single element; reduce it, or give grad_outputs");
    return make_leaf(raw(ones<T>(output.shape(), output.device())));
  }
  check(given.shape() == output.shape() && given.device() == output.device(),
        "grad: one of grad_outputs is ", given.shape(), " on ", given.device(),
        ", but its output is ", output.shape(), " on ", output.device());
  return node_of(given);
}

template <class T>
std::vector<Variable<T>> gradients_of(const std::vector<Variable<T>>& outputs,
                                      const std::vector<Variable<T>>& inputs,
                                      const GradOptions<T>& options) {
  check_differentiable("output", outputs);
  check_differentiable("input", inputs);
  const std::vector<Variable<T>>& given = options.grad_outputs.items;
  check(given.empty() || given.size() == outputs.size(), "grad: there are ", given.size(),
        " grad_outputs for ", outputs.size(), " outputs");
  std::vector<NodePtr> roots;
  std::vector<NodePtr> seeds;
  for (const Variable<T>& output : outputs) {
    seeds.push_back(seed_for(output, given.empty() ? Variable<T>() : given[roots.size()]));
    roots.push_back(node_of(output));
  }
  const Walk walk(roots, Walk::Follow::gradients);
  GradientCollector<T> collector(walk, inputs);
  propagate(walk, roots, seeds, collector, options.create_graph);
  std::vector<Variable<T>> gradients;
  for (const Variable<T>& input : inputs) {
    const Variable<T> gradient = collector.gradient_of(input);
    check(gradient.defined() || options.allow_unused, "grad: the outputs do not depend on input ",
          gradients.size(), "; set allow_unused if that is intended");
    // Rules pass gradients on as they are, so without a copy two results could share memory.
    gradients.push_back(options.create_graph || !gradient.defined()
                            ? gradient
                            : Variable<T>(gradient.value().clone()));
  }
  return gradients;
}

}  // namespace detail

/// The gradient of the sum of `outputs` for each of `inputs`, which need not be leaves. Either may
/// be one Variable or a list. No leaf's `grad()` changes.
template <std::same_as<float> T = float>
std::vector<Variable<T>> grad(const detail::Variables<T>& outputs,
                              const detail::Variables<T>& inputs,
                              const GradOptions<std::type_identity_t<T>>& options = {}) {
  return detail::gradients_of(outputs.items, inputs.items, options);
}

// A braced list cannot say its element type, so each has an overload.
template <std::same_as<double> T = double>
std::vector<Variable<T>> grad(const detail::Variables<T>& outputs,
                              const detail::Variables<T>& inputs,
                              const GradOptions<std::type_identity_t<T>>& options = {}) {
  return detail::gradients_of(outputs.items, inputs.items, options);
}

}  // namespace tinytensor
