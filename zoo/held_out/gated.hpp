// The gate of a feed-forward layer, `activation(gate) * up`, with SiLU and both kinds of GELU.
#pragma once

#include <numbers>

#include "cases.hpp"

namespace held_out::gated {

enum class Fault : std::uint8_t { none, tanh_for_erf, overflowing_tanh, short_slope, cubic_slope };

enum class Activation : std::uint8_t { silu, gelu, gelu_tanh };

struct Config {
  Activation activation;
  Format format = f32;
  Fault fault = Fault::none;
};

/// An activation's value and derivative.
struct Point {
  float value;
  float slope;
};

inline constexpr float root_two_over_pi =
    std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;

inline Point silu(float x, Fault fault) {
  const float s = sigmoid(x);
  const float bend = fault == Fault::short_slope ? s * (1 - s) : x * s * (1 - s);
  return {x * s, s + bend};
}

inline Point gelu(float x) {
  const float below = 0.5F * std::erfc(-x / std::numbers::sqrt2_v<float>);
  return {x * below, below + x * 0.5F * root_two_over_pi * std::exp(-0.5F * x * x)};
}

inline Point gelu_tanh(float x, const Config& c) {
  const float cubic = 0.044715F * x * x;
  const float inner = root_two_over_pi * x * (1 + cubic);
  float t = std::tanh(inner);
  if (c.fault == Fault::overflowing_tanh) {
    const float e = c.format(std::exp(2 * inner));
    t = (e - 1) / (e + 1);
  }
  const float rate = root_two_over_pi * (1 + (c.fault == Fault::cubic_slope ? cubic : 3 * cubic));
  return {0.5F * x * (1 + t), 0.5F * (1 + t + x * (1 - t * t) * rate)};
}

inline Point activate(float x, const Config& c) {
  if (c.activation == Activation::silu) return silu(x, c.fault);
  const bool exact = c.activation == Activation::gelu && c.fault != Fault::tanh_for_erf;
  return exact ? gelu(x) : gelu_tanh(x, c);
}

inline void forward(float* out, const float* gate, const float* up, Index count, const Config& c) {
  for (Index i = 0; i < count; ++i) out[i] = c.format(activate(gate[i], c).value) * up[i];
}

inline void backward(float* dgate, float* dup, const float* dy, const float* gate, const float* up,
                     Index count, const Config& c) {
  for (Index i = 0; i < count; ++i) {
    const Point point = activate(gate[i], c);
    dgate[i] = dy[i] * up[i] * point.slope;
    dup[i] = dy[i] * point.value;
  }
}

inline const char* expression(Activation activation) {
  if (activation == Activation::silu) return "F.silu({0}) * {1}";
  if (activation == Activation::gelu) return "F.gelu({0}) * {1}";
  return "F.gelu({0}, approximate='tanh') * {1}";
}

inline Op glu(const Config& c) {
  Op op{.name = c.activation == Activation::silu ? "swiglu" : "geglu",
        .torch = expression(c.activation),
        .precision = c.format.precision};
  op.forward = [c](Context& in) {
    const Tensor gate = c.format(in.input(0));
    const Tensor out = tt::empty(gate.shape());
    forward(out.mutable_data(), gate.data(), c.format(in.input(1)).data(), gate.numel(), c);
    return c.format(out);
  };
  op.backward = [c](const Context& in, const Tensor& dy) {
    const Tensor dgate = tt::empty(dy.shape());
    const Tensor dup = tt::empty(dy.shape());
    backward(dgate.mutable_data(), dup.mutable_data(), c.format(dy).data(),
             c.format(in.input(0)).data(), c.format(in.input(1)).data(), dy.numel(), c);
    return std::vector{c.format(dgate), c.format(dup)};
  };
  return op;
}

inline Graph gates(double deviation) {
  return [=](const Op& op, Inputs make) {
    const Variable gate = make.hidden({24, 176}, deviation);
    return op(gate, make.hidden({24, 176}));
  };
}

inline Cases cases() {
  using enum Fault;
  return {
      correct("swiglu", glu({Activation::silu, bf16}), gates(2)),
      correct("geglu", glu({Activation::gelu, f16}), gates(1.5)),
      forward_fault("geglu-wrong-kind", glu({Activation::gelu, f32, tanh_for_erf}), gates(1),
                    "It computes the tanh form of GELU where the exact one is meant."),
      forward_fault("geglu-tanh-overflow", glu({Activation::gelu_tanh, f16, overflowing_tanh}),
                    gates(1.8),
                    "Tanh is a ratio of half-precision exponentials, which overflow into NaN."),
      backward_fault("swiglu-slope", glu({Activation::silu, bf16, short_slope}), gates(1),
                     "The second term of SiLU's derivative lacks its factor of x."),
      backward_fault("geglu-cubic-slope", glu({Activation::gelu_tanh, f32, cubic_slope}), gates(1),
                     "The derivative of GELU's cubic term lacks its factor of three."),
  };
}

}  // namespace held_out::gated
