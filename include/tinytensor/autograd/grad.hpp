// grad(): gradients as values, for any node, and as graphs for higher derivatives.
#pragma once

#include <concepts>
#include <type_traits>
#include <utility>
#include <vector>

#include "tinytensor/autograd/graph_ops.hpp"
#include "tinytensor/autograd/variable_list.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor {

/// A `VariableList` that may also be one Tensor, such as `ones_like(y)`.
template <Floating T>
struct OutputGradients : VariableList<T> {
  using VariableList<T>::VariableList;
  /// From a list.
  OutputGradients(const VariableList<T>& list) : VariableList<T>(list) {}
  /// A list of one.
  OutputGradients(const Tensor<T>& one) : VariableList<T>(Variable<T>(one)) {}
  OutputGradients() = default;
};

/// The options of `grad`.
template <Floating T = float>
struct GradOptions {
  /// Each output's own gradient. It may be left out for an output of one element.
  OutputGradients<T> grad_outputs = {};
  /// Changes nothing: a graph lasts as long as its Variables.
  bool retain_graph = true;
  /// Makes the gradients differentiable in turn.
  bool create_graph = false;
  /// An input that the outputs do not depend on then gets an undefined Variable, not an error.
  bool allow_unused = false;
};

namespace detail {

/// The arguments of `grad`, without their element type. An undefined Variable is null.
struct GradRequest {
  List<NodePtr> outputs;
  List<NodePtr> inputs;
  List<NodePtr> grad_outputs;
  bool create_graph;
  bool allow_unused;
  /// Makes the gradient of an output that was given none.
  RawTensor (*ones_like)(const RawTensor& output);
};

/// One gradient for each input; null for one that is unused.
List<NodePtr> gradients_of(const GradRequest& request);

template <class T>
List<NodePtr> nodes_of(const VariableList<T>& list) {
  List<NodePtr> nodes;
  nodes.reserve(list.items.size());
  for (const Variable<T>& item : list.items) nodes.push_back(node_of(item));
  return nodes;
}

template <class T>
std::vector<Variable<T>> gradients_of(const VariableList<T>& outputs, const VariableList<T>& inputs,
                                      const GradOptions<T>& options) {
  if (options.create_graph) install_graph_ops<T>();
  const auto ones_like = [](const RawTensor& output) {
    return RawTensor(raw(ones<T>(output.shape, output.device())));
  };
  std::vector<Variable<T>> gradients;
  for (NodePtr& gradient :
       gradients_of({nodes_of(outputs), nodes_of(inputs), nodes_of<T>(options.grad_outputs),
                     options.create_graph, options.allow_unused, ones_like})) {
    gradients.push_back(variable<T>(std::move(gradient)));
  }
  return gradients;
}

}  // namespace detail

/// The gradient of the sum of `outputs` for each of `inputs`, which need not be leaves. Either may
/// be one Variable or a list. No leaf's `grad()` changes.
template <std::same_as<float> T = float>
std::vector<Variable<T>> grad(const Variables<T>& outputs, const Variables<T>& inputs,
                              const GradOptions<std::type_identity_t<T>>& options = {}) {
  return detail::gradients_of(outputs, inputs, options);
}

// A braced list cannot say its element type, so each has an overload.
template <std::same_as<double> T = double>
std::vector<Variable<T>> grad(const Variables<T>& outputs, const Variables<T>& inputs,
                              const GradOptions<std::type_identity_t<T>>& options = {}) {
  return detail::gradients_of(outputs, inputs, options);
}

/// The same for bfloat16.
template <std::same_as<bfloat16> T = bfloat16>
std::vector<Variable<T>> grad(const Variables<T>& outputs, const Variables<T>& inputs,
                              const GradOptions<std::type_identity_t<T>>& options = {}) {
  return detail::gradients_of(outputs, inputs, options);
}

/// The same for half.
template <std::same_as<half> T = half>
std::vector<Variable<T>> grad(const Variables<T>& outputs, const Variables<T>& inputs,
                              const GradOptions<std::type_identity_t<T>>& options = {}) {
  return detail::gradients_of(outputs, inputs, options);
}

/// Where PyTorch has `grad`.
namespace autograd {
using tinytensor::grad;  // NOLINT(misc-unused-using-decls)
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/autograd/grad.ipp"
#endif
