// What mixes experts and tokens besides attention: a router, a gated scan and a short convolution.
#pragma once

#include <numeric>

#include "cases.hpp"

namespace held_out::mixers {

enum class Fault : std::uint8_t {
  none,
  normalised_over_all,
  bias_in_weights,
  short_carry,
  previous_sequence,
};

/// Picks each token's best experts by score plus bias. `weights` starts as zeros.
inline void route(float* weights, const float* logits, const float* bias, Rows tokens, Index chosen,
                  Fault fault) {
  const Index experts = tokens.width;
  std::vector<float> scores(experts);
  std::vector<Index> order(experts);
  for (Index token = 0; token < tokens.count; ++token, logits += experts, weights += experts) {
    std::transform(logits, logits + experts, scores.begin(), sigmoid);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](Index a, Index b) { return scores[a] + bias[a] > scores[b] + bias[b]; });
    if (fault == Fault::bias_in_weights) add_scaled(scores.data(), 1, bias, experts);
    const Index summed = fault == Fault::normalised_over_all ? experts : chosen;
    float total = 1e-20F;
    for (Index i = 0; i < summed; ++i) total += scores[order[i]];
    for (Index i = 0; i < chosen; ++i) weights[order[i]] = scores[order[i]] / total;
  }
}

/// `h[t] = decay[t] * h[t - 1] + x[t]`, in chunks that start from zero and add what was carried.
inline void scan(float* out, const float* decay, const float* x, Rows steps, Fault fault) {
  constexpr Index chunk = 32;
  for (Index channel = 0; channel < steps.width; ++channel) {
    float carried = 0;
    for (Index start = 0; start < steps.count; start += chunk) {
      float local = 0;
      for (Index t = start; t < std::min(start + chunk, steps.count); ++t) {
        const Index at = t * steps.width + channel;
        local = decay[at] * local + x[at];
        carried *= decay[at];
        out[at] = local + carried;
      }
      carried = fault == Fault::short_carry ? local : local + carried;
    }
  }
}

/// A causal convolution of each channel of [batch, length, channels] with its own taps.
inline void convolve(float* out, const float* x, const float* weights, Rows tokens, Index length,
                     Index taps, Fault fault) {
  for (Index token = 0; token < tokens.count; ++token) {
    const Index history = fault == Fault::previous_sequence ? token : token % length;
    for (Index channel = 0; channel < tokens.width; ++channel) {
      float sum = 0;
      for (Index back = 0; back < taps && back <= history; ++back) {
        sum +=
            x[(token - back) * tokens.width + channel] * weights[(channel + 1) * taps - 1 - back];
      }
      *out++ = sum * sigmoid(sum);
    }
  }
}

inline constexpr const char* preamble = R"(
def route(logits, bias, k):
    scores = logits.sigmoid()
    chosen = (scores + bias).topk(k, dim=-1).indices
    weights = scores.gather(-1, chosen)
    weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
    return torch.zeros_like(scores).scatter(-1, chosen, weights)

def gated_scan(decay, x):
    state, states = torch.zeros_like(x[0]), []
    for a, b in zip(decay, x):
        state = a * state + b
        states.append(state)
    return torch.stack(states)

def causal_conv(x, weight):
    padded = F.pad(x.transpose(1, 2), (weight.shape[1] - 1, 0))
    return F.conv1d(padded, weight[:, None], groups=weight.shape[0]).transpose(1, 2)
)";

inline Op router(Index chosen, Fault fault = Fault::none) {
  Op op{.name = "expert_router",
        .torch = python("route({0}, {1}, ", chosen, ")"),
        .preamble = preamble};
  op.forward = [=](Context& in) {
    const Tensor logits = in.input(0);
    Tensor weights = tt::zeros(logits.shape());
    route(weights.mutable_data(), logits.data(), in.input(1).data(), Rows(logits),
          std::min(chosen, logits.size(-1)), fault);
    return weights;
  };
  return op;
}

inline Op gated_scan(Format format, Fault fault = Fault::none) {
  Op op{.name = "gated_scan",
        .torch = "gated_scan({0}, {1})",
        .preamble = preamble,
        .precision = format.precision,
        .ranges = {{.input = 0, .low = 0, .high = 1}}};
  op.forward = [=](Context& in) {
    const Tensor x = format(in.input(1));
    const Tensor out = tt::empty(x.shape());
    scan(out.mutable_data(), format(in.input(0)).data(), x.data(), Rows(x), fault);
    return format(out);
  };
  return op;
}

inline Op causal_conv(Format format, Fault fault) {
  Op op{.name = "causal_conv",
        .torch = "F.silu(causal_conv({0}, {1}))",
        .preamble = preamble,
        .precision = format.precision};
  op.forward = [=](Context& in) {
    const Tensor x = format(in.input(0));
    const Tensor weights = format(in.input(1));
    const Tensor out = tt::empty(x.shape());
    convolve(out.mutable_data(), x.data(), weights.data(), Rows(x), x.size(1), weights.size(1),
             fault);
    return format(out);
  };
  return op;
}

inline Graph among(Index experts) {
  return [=](const Op& op, Inputs make) {
    const Variable logits = make.hidden({40, experts});
    return op(logits, make.normal({experts}, 0, 0.02));
  };
}

inline Variable slow_decay(const Op& op, Inputs make) {
  const Variable decay = tt::sigmoid(make.hidden({150, 32}) + 3.5);
  return op(decay, make.hidden({150, 32}));
}

inline Variable sequences(const Op& op, Inputs make) {
  const Variable x = make.hidden({3, 50, 48});
  return op(x, make.normal({48, 4}, 0, 0.5));
}

inline Cases cases() {
  using enum Fault;
  return {
      correct("router", router(4), among(32)),
      correct("scan-chunked", gated_scan(f32), slow_decay),
      forward_fault("router-normaliser", router(2, normalised_over_all), among(8),
                    "The weights are normalised over all experts instead of the chosen ones."),
      forward_fault("router-bias", router(6, bias_in_weights), among(64),
                    "The balancing bias, meant only for choosing experts, enters their weights."),
      forward_fault("scan-carry", gated_scan(bf16, short_carry), slow_decay,
                    "The state passed to the next chunk omits what earlier chunks left in it."),
      forward_fault("conv-sequence-start", causal_conv(f16, previous_sequence), sequences,
                    "A sequence's first tokens read the end of the previous one instead of zeros."),
  };
}

}  // namespace held_out::mixers
