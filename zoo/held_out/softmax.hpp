// Softmax over masked scores, and cross-entropy with ignored labels, smoothing and a z-loss.
#pragma once

#include <numbers>

#include "cases.hpp"

namespace held_out::softmax {

enum class Fault : std::uint8_t {
  none,
  masked_start,
  mean_over_all,
  smoothing_skips_label,
  ignored_rows_learn,
  no_z_gradient,
};

struct Config {
  Format format = f32;
  bool fast_exp = false;
  float smoothing = 0;
  /// The weight of the squared log-normaliser in the loss.
  float z = 0;
  Fault fault = Fault::none;
};

inline constexpr Index ignored = -100;

/// A power of two times a cubic, for arguments up to zero.
inline float fast_exp(float x) {
  if (std::isnan(x)) return x;
  if (x < -87) return 0;
  const float power = x * std::numbers::log2e_v<float>;
  const float whole = std::floor(power);
  const float f = power - whole;
  return std::ldexp(1 + f * (0.69514614F + f * (0.22756439F + f * 0.07711909F)),
                    static_cast<int>(whole));
}

/// A row's maximum and sum of exponentials, found in one pass.
struct Normaliser {
  Normaliser(const float* x, Index width, const Config& c) : fast(c.fast_exp) {
    for (Index i = 0; i < width; ++i) {
      if (x[i] == -infinity && c.fault != Fault::masked_start) continue;
      if (x[i] > peak) {
        sum *= std::exp(peak - x[i]);
        peak = x[i];
      }
      sum += weight(x[i]);
    }
  }

  [[nodiscard]] float weight(float x) const {
    return fast ? fast_exp(x - peak) : std::exp(x - peak);
  }
  [[nodiscard]] float probability(float x) const { return weight(x) / sum; }
  [[nodiscard]] float logarithm() const { return peak + std::log(sum); }

  bool fast;
  float peak = -infinity;
  float sum = 0;
};

inline void softmax_forward(float* out, const float* x, Rows rows, const Config& c) {
  for (Index row = 0; row < rows.count; ++row, x += rows.width, out += rows.width) {
    const Normaliser normaliser(x, rows.width, c);
    for (Index i = 0; i < rows.width; ++i) out[i] = normaliser.probability(x[i]);
  }
}

/// The probability that the smoothed target gives to a class.
inline float target(bool is_label, Index classes, const Config& c) {
  const float certain = is_label ? 1 - c.smoothing : 0;
  if (c.fault == Fault::smoothing_skips_label) {
    return is_label ? certain : c.smoothing / real(classes - 1);
  }
  return certain + c.smoothing / real(classes);
}

inline float counted(const Index* labels, Index tokens, Fault fault) {
  if (fault == Fault::mean_over_all) return real(tokens);
  return real(tokens - std::count(labels, labels + tokens, ignored));
}

inline float loss_forward(const float* x, const Index* labels, Rows rows, const Config& c) {
  double total = 0;
  for (Index row = 0; row < rows.count; ++row, x += rows.width) {
    if (labels[row] == ignored) continue;
    const Normaliser normaliser(x, rows.width, c);
    for (Index i = 0; i < rows.width; ++i) {
      const float share = target(i == labels[row], rows.width, c);
      if (share != 0) total += share * (normaliser.peak - x[i]);
    }
    total += std::log(normaliser.sum) + c.z * normaliser.logarithm() * normaliser.logarithm();
  }
  return static_cast<float>(total / counted(labels, rows.count, c.fault));
}

/// `dx` starts as zeros.
inline void loss_backward(float* dx, float dy, const float* x, const Index* labels, Rows rows,
                          const Config& c) {
  const float scale = dy / counted(labels, rows.count, c.fault);
  for (Index row = 0; row < rows.count; ++row, x += rows.width, dx += rows.width) {
    if (labels[row] == ignored && c.fault != Fault::ignored_rows_learn) continue;
    const Normaliser normaliser(x, rows.width, c);
    const float pull = c.fault == Fault::no_z_gradient ? 1 : 1 + 2 * c.z * normaliser.logarithm();
    for (Index i = 0; i < rows.width; ++i) {
      const float wanted = target(i == labels[row], rows.width, c);
      dx[i] = scale * (pull * normaliser.probability(x[i]) - wanted);
    }
  }
}

inline Op online_softmax(const Config& c) {
  Op op{.name = "online_softmax", .torch = "torch.softmax({0}, dim=-1)"};
  op.forward = [c](Context& in) {
    const Tensor x = in.input(0);
    Tensor out = tt::empty(x.shape());
    softmax_forward(out.mutable_data(), x.data(), Rows(x), c);
    return out;
  };
  if (c.fast_exp) op.approximate = {{"exp", 1e-4}};
  return op;
}

inline Op cross_entropy(const Config& c) {
  Op op{.name = "fused_cross_entropy",
        .torch = python("F.cross_entropy({0}, {1}, label_smoothing=", c.smoothing, ")"),
        .precision = c.format.precision};
  if (c.z != 0) op.torch += python(" + ", c.z, " * {0}[{1} != -100].logsumexp(-1).square().mean()");
  op.forward = [c](Context& in) {
    const Tensor x = c.format(in.input(0));
    return tt::full({}, loss_forward(x.data(), in.input<Index>(1).data(), Rows(x), c));
  };
  op.backward = [c](const Context& in, const Tensor& dy) {
    const Tensor x = c.format(in.input(0));
    const Tensor dx = tt::zeros(x.shape());
    loss_backward(dx.mutable_data(), dy.item(), x.data(), in.input<Index>(1).data(), Rows(x), c);
    return std::vector{c.format(dx)};
  };
  return op;
}

inline Variable causal_scores(const Op& op, Inputs make) {
  return op(make.hidden({4, 48, 48}, 2) + tt::triu(tt::full({48, 48}, -infinity), 1));
}

/// The first `prompt` tokens have no label.
inline Graph labelled(Index tokens, Index classes, Index prompt) {
  return [=](const Op& op, Inputs make) {
    const auto labels = tt::randint(0, classes, {tokens});
    std::fill_n(labels.mutable_data(), prompt, ignored);
    const Variable hidden = make.normal({tokens, 64}, 0, 1);
    return op(tt::linear(hidden, make.normal({classes, 64}, 0, 0.25)), labels);
  };
}

inline Cases cases() {
  using enum Fault;
  return {
      correct("softmax-fast-exp", online_softmax({.fast_exp = true}), causal_scores),
      correct("loss-smoothed", cross_entropy({.smoothing = 0.1F, .z = 1e-4F}),
              labelled(40, 1000, 7)),
      forward_fault("softmax-masked-start", online_softmax({.fault = masked_start}), causal_scores,
                    "A row that starts with a masked score subtracts -inf from -inf and is NaN."),
      forward_fault("loss-token-count", cross_entropy({.fault = mean_over_all}),
                    labelled(32, 500, 0),
                    "The mean divides by all tokens, including those whose label is ignored."),
      forward_fault("loss-smoothing-share",
                    cross_entropy({.smoothing = 0.2F, .fault = smoothing_skips_label}),
                    labelled(6, 12, 1),
                    "The smoothing mass is spread over the other classes instead of over all."),
      backward_fault("loss-ignored-rows",
                     cross_entropy({.format = bf16, .fault = ignored_rows_learn}),
                     labelled(32, 2000, 3),
                     "Rows whose label is ignored get the softmax as a gradient instead of zero."),
      backward_fault("loss-z-gradient", cross_entropy({.z = 1e-4F, .fault = no_z_gradient}),
                     labelled(24, 800, 4), "The gradient omits the z-loss term."),
  };
}

}  // namespace held_out::softmax
