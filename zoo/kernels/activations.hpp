// ReLU, GELU, softmax and the cross-entropy loss.
#pragma once

#include <numbers>

#include "recipe.hpp"

namespace zoo {

inline Tensor relu_forward(const Recipe& recipe, const Context& context) {
  const Tensor input = context.input(0);
  const float* x = input.data();
  return tabulate(
      input.shape(), [&](Index i) { return std::max(x[i], 0.0F); },
      reached(recipe.forward, input.numel()));
}

inline Gradients relu_backward(const Recipe& recipe, const Context& context, const Tensor& grad) {
  const float* x = context.input(0).data();
  const float* g = grad.data();
  return {tabulate(grad.shape(), [&](Index i) {
    const bool open = recipe.backward == Flaw::all_ties ? x[i] >= 0 : x[i] > 0;
    return open ? g[i] : 0.0F;
  })};
}

/// GELU is x times a gate; this is the gate and its derivative.
inline std::pair<float, float> gelu_gate(const Recipe& recipe, Flaw flaw, float x) {
  if (flaw == Flaw::tanh_form) {
    const float root = std::sqrt(2 / std::numbers::pi_v<float>);
    const float t = std::tanh(root * (x + 0.044715F * x * x * x));
    return {0.5F * (1 + t), 0.5F * (1 - t * t) * root * (1 + 3 * 0.044715F * x * x)};
  }
  const float density = recipe.exp(-0.5F * x * x) / std::sqrt(2 * std::numbers::pi_v<float>);
  if (flaw == Flaw::sigmoid_form) return {1 / (1 + std::exp(-1.702F * x)), density};
  return {0.5F * (1 + std::erf(x / std::numbers::sqrt2_v<float>)), density};
}

inline Tensor gelu_forward(const Recipe& recipe, const Context& context) {
  const Tensor input = context.input(0);
  const float* x = input.data();
  return tabulate(
      input.shape(), [&](Index i) { return x[i] * gelu_gate(recipe, recipe.forward, x[i]).first; },
      reached(recipe.forward, input.numel()));
}

inline Gradients gelu_backward(const Recipe& recipe, const Context& context, const Tensor& grad) {
  const float* x = context.input(0).data();
  const float* g = grad.data();
  const auto element = [&](Index i) {
    const auto [gate, slope] = gelu_gate(recipe, recipe.backward, x[i]);
    return g[i] * (recipe.backward == Flaw::term_dropped ? gate : gate + x[i] * slope);
  };
  return {tabulate(grad.shape(), element, reached(recipe.backward, grad.numel()))};
}

/// The elements that share a softmax with element `i`.
struct Line {
  Index first;
  Index step;
  Index count;

  Line(const tt::Shape& shape, Index i, Flaw flaw)
      : step(flaw == Flaw::other_axis ? shape[-1] : 1),
        count(shape[flaw == Flaw::other_axis ? -2 : -1]) {
    first = i / (step * count) * step * count + i % step;
  }
  Index operator[](Index k) const { return first + k * step; }
};

/// The largest value and the sum of exp(value - largest), found in one pass: online softmax.
inline std::pair<float, float> normalizer(const Recipe& recipe, const float* x, const Line& line) {
  float largest = -infinity;
  float total = 0;
  for (Index k = 0; k < line.count; ++k) {
    if (x[line[k]] == -infinity) continue;
    const float next = std::max(largest, x[line[k]]);
    const float rescale = recipe.forward == Flaw::uncorrected ? 1 : recipe.exp(largest - next);
    total = total * rescale + recipe.exp(x[line[k]] - next);
    largest = next;
  }
  return {largest, total};
}

inline Tensor softmax_forward(const Recipe& recipe, const Context& context) {
  const tt::Shape shape = context.input(0).shape();
  const float* x = context.input(0).data();
  return tabulate(shape, [&](Index i) {
    const auto [largest, total] = normalizer(recipe, x, Line(shape, i, recipe.forward));
    return recipe.exp(x[i] - largest) / total;
  });
}

inline Gradients softmax_backward(const Recipe& recipe, const Context& context,
                                  const Tensor& grad) {
  const float* y = context.output().data();
  const float* g = grad.data();
  return {tabulate(grad.shape(), [&](Index i) {
    if (recipe.backward == Flaw::term_dropped) return g[i] * y[i] * (1 - y[i]);
    const Line line(grad.shape(), i, recipe.backward);
    return y[i] * (g[i] - recipe.sum(line.count, [&](Index k) { return g[line[k]] * y[line[k]]; }));
  })};
}

inline Tensor cross_entropy_forward(const Recipe& recipe, const Context& context) {
  const tt::Shape shape = context.input(0).shape();
  const float* x = context.input(0).data();
  const Index* labels = context.input<Index>(1).data();
  const float loss = recipe.sum(shape[0], [&](Index row) {
    const Line line(shape, row * shape[1], Flaw::none);
    const auto [largest, total] = normalizer(recipe, x, line);
    return std::log(total) - (x[line[labels[row]]] - largest);
  });
  return tt::full({}, recipe.forward == Flaw::scale_dropped ? loss : loss / as_float(shape[0]));
}

inline Gradients cross_entropy_backward(const Recipe& recipe, const Context& context,
                                        const Tensor& grad) {
  const tt::Shape shape = context.input(0).shape();
  const float* x = context.input(0).data();
  const Index* labels = context.input<Index>(1).data();
  const float scale =
      grad.item() / (recipe.backward == Flaw::scale_dropped ? 1 : as_float(shape[0]));
  return {tabulate(shape, [&](Index i) {
    const auto [largest, total] = normalizer(recipe, x, Line(shape, i, Flaw::none));
    const float chance = recipe.exp(x[i] - largest) / total;
    const float wanted = labels[i / shape[1]] == i % shape[1] ? 1 : 0;
    return scale * (recipe.backward == Flaw::sign ? wanted - chance : chance - wanted);
  })};
}

}  // namespace zoo
