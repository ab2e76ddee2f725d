// A mixture of experts: choosing each token's experts, and adding up what they make of it.
#pragma once

#include <numeric>

#include "softmax.hpp"

namespace zoo::decoder {

/// Inputs: logits as [tokens, experts], and for a sigmoid router a bias that only steers the
/// choice. The result has each chosen expert's weight, and zeros for the others.
struct Router {
  bool sigmoid = false;
  bool trained = true;

  static constexpr Index tokens = 11;
  static constexpr Index experts = 8;
  static constexpr Index chosen = 2;

  [[nodiscard]] std::vector<Spelling> spellings() const {
    if (sigmoid) {
      return {{"written", "route({0}, {1})", R"(
def route(logits, bias):
    scores = logits.sigmoid()
    best = (scores + bias).topk(2).indices
    weights = scores.gather(-1, best)
    weights = 2.5 * weights / (weights.sum(-1, keepdim=True) + 1e-20)
    return torch.zeros_like(logits).scatter(-1, best, weights)
)"}};
    }
    return {{"written", "route({0})", R"(
def route(logits):
    weights, best = logits.softmax(-1).topk(2)
    return torch.zeros_like(logits).scatter(-1, best, weights / weights.sum(-1, keepdim=True))
)"},
            {"sorted", "route({0})", R"(
def route(logits):
    ranked, order = logits.sort(dim=-1, descending=True, stable=True)
    return torch.zeros_like(logits).scatter(-1, order[:, :2], ranked[:, :2].softmax(-1))
)"}};
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    const Variable logits = batch.activation({tokens, experts}, 2);
    return sigmoid ? op(logits, batch.weight({experts}, 0.1F)) : op(logits);
  }

  /// The experts, best first. Of equals, the first is taken.
  static std::array<Index, experts> ranked(const float* scores) {
    std::array<Index, experts> order{};
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](Index a, Index b) { return scores[a] > scores[b]; });
    return order;
  }

  static void by_softmax(const Craft& craft, const float* x, float* y) {
    const auto best = ranked(x);
    const std::array<float, chosen> logits{x[best[0]], x[best[1]]};
    const Running running = craft.has(Bug::not_renormalised)
                                ? Running(craft, x, experts, experts)
                                : Running(craft, logits.data(), chosen, chosen);
    for (Index k = 0; k < chosen; ++k) {
      y[best[k]] = running.chance(logits[craft.has(Bug::swapped) ? chosen - 1 - k : k]);
    }
  }

  static void by_sigmoid(const Craft& craft, const float* x, const float* bias, float* y) {
    std::array<float, experts> scores{};
    std::array<float, experts> steered{};
    for (Index i = 0; i < experts; ++i) {
      scores[i] = craft.sigmoid(x[i]);
      steered[i] = scores[i] + bias[i];
    }
    const auto best = ranked(steered.data());
    if (craft.has(Bug::biased_weights)) scores = steered;
    const float total = craft.has(Bug::not_renormalised) ? 1 : scores[best[0]] + scores[best[1]];
    const float factor = craft.has(Bug::factor_dropped) ? 1 : 2.5F;
    for (Index k = 0; k < chosen; ++k) y[best[k]] = factor * scores[best[k]] / (total + 1e-20F);
  }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    Tensor out = tt::zeros({tokens, experts});
    for (Index first = 0; first < tokens * experts; first += experts) {
      if (sigmoid) {
        by_sigmoid(craft, in.floats(0) + first, in.floats(1), out.mutable_data() + first);
      } else {
        by_softmax(craft, in.floats(0) + first, out.mutable_data() + first);
      }
    }
    return out;
  }

  /// Only for the softmax router.
  [[nodiscard]] Gradients backward(const Craft& craft, const Inputs& in, const float* g) const {
    const Tensor weights = forward(craft, in);
    const float* y = weights.data();
    return {tabulate({tokens, experts}, [&](Index i) {
      const Index first = i / experts * experts;
      return y[i] * (g[i] - craft.dot(experts, g + first, y + first));
    })};
  }
};

/// Inputs: x as [tokens, width], the experts' matrices, and each token's experts and their weights.
struct Experts {
  static constexpr Index tokens = 7;
  static constexpr Index experts = 6;
  static constexpr Index chosen = 2;
  static constexpr Index width = 64;
  static constexpr Index outs = 20;

  [[nodiscard]] std::vector<Spelling> spellings() const {
    return {{"einsum", "(torch.einsum('td,tkod->tko', {0}, {1}[{2}]) * {3}[..., None]).sum(1)"},
            {"looped", "mixture({0}, {1}, {2}, {3})", R"(
def mixture(x, matrices, choices, weights):
    out = x.new_zeros(len(x), matrices.shape[1])
    for expert, matrix in enumerate(matrices):
        token, rank = torch.where(choices == expert)
        out = out.index_add(0, token, F.linear(x[token], matrix) * weights[token, rank, None])
    return out
)"}};
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    const Integers choices = tt::zeros<Index>({tokens, chosen});
    for (Index token = 0; token < tokens; ++token) {
      std::copy_n(tt::randperm(experts).data(), chosen, choices.mutable_data() + token * chosen);
    }
    const Variable x = batch.activation({tokens, width});
    const Variable matrices = batch.weight({experts, outs, width}, 0.125F);
    return op(x, matrices, choices, batch.weight({tokens, chosen}, 0.1F, 0.5F));
  }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    return tabulate({tokens, outs}, [&](Index i) {
      const Index token = i / outs;
      float total = 0;
      for (Index k = token * chosen; k < (token + 1) * chosen; ++k) {
        Index expert = checked(in.integers(2)[k], experts);
        if (craft.has(Bug::next_index)) expert = (expert + 1) % experts;
        const float* row = in.floats(1) + (expert * outs + i % outs) * width;
        const float made = craft.step(craft.dot(width, in.floats(0) + token * width, row));
        const float weight = craft.has(Bug::factor_dropped) ? 1 : in.floats(3)[k];
        total = (craft.has(Bug::overwritten) ? 0 : total) + craft.step(made * weight);
      }
      return total;
    });
  }
};

inline std::vector<Kernel> routing_kernels() {
  return {kernel("router", Router{}),
          kernel("sigmoid_router", Router{.sigmoid = true, .trained = false}),
          kernel("experts", Experts{})};
}

}  // namespace zoo::decoder
