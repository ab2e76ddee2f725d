// A case is a kernel, a graph that calls it and, if it is faulty, what is wrong with it.
#pragma once

#include <functional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "numerics.hpp"

namespace held_out {

using Context = tt::Context<float>;
using Op = tt::CustomOp<float>;
using Variable = tt::Variable<float>;

/// Makes a graph's random inputs, which learn only if there is a backward kernel to serve them.
struct Inputs {
  bool learn;

  [[nodiscard]] Variable leaf(const Tensor& value) const { return {value, learn}; }

  [[nodiscard]] Variable normal(const tt::Shape& shape, double mean, double deviation) const {
    return leaf(tt::randn(shape) * deviation + mean);
  }

  /// The output of a square linear layer.
  [[nodiscard]] Variable hidden(const tt::Shape& shape, double deviation = 1) const {
    const Index width = shape[-1];
    const Variable input = normal(shape, 0, 1);
    return tt::linear(input, normal({width, width}, 0, deviation / std::sqrt(width)));
  }
};

/// Builds the ops that lead up to the kernel, and returns the kernel's result. Inputs go into a
/// variable each, since the order of a call's arguments would leave the order of draws open.
using Graph = std::function<Variable(const Op&, Inputs)>;

struct Case {
  std::string name;
  Op op;
  Graph graph;
  /// Both are empty for a correct kernel.
  std::string phase{};
  std::string cause{};

  /// Runs the graph, and its backward pass if the kernel has one. Returns the loss.
  [[nodiscard]] Variable run() const {
    const Inputs inputs{.learn = op.backward != nullptr};
    const Variable result = graph(op, inputs);
    // A sum, because a mean's gradients would underflow in half precision.
    Variable loss = tt::mse_loss(result, tt::randn_like(result), {.reduction = "sum"});
    if (inputs.learn) loss.backward();
    return loss;
  }
};

using Cases = std::vector<Case>;

inline Op forward_only(Op op) {
  op.backward = nullptr;
  return op;
}

inline Case correct(std::string name, Op op, Graph graph) {
  return {std::move(name), std::move(op), std::move(graph)};
}

inline Case forward_fault(std::string name, Op op, Graph graph, std::string cause) {
  return {std::move(name), forward_only(std::move(op)), std::move(graph), "forward",
          std::move(cause)};
}

inline Case backward_fault(std::string name, Op op, Graph graph, std::string cause) {
  return {std::move(name), std::move(op), std::move(graph), "backward", std::move(cause)};
}

/// Joins text and numbers into Python source.
template <class... Parts>
std::string python(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

}  // namespace held_out
