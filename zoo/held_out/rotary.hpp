// Rotary position embedding of [tokens, heads, dim], over all of a head or its first part.
#pragma once

#include "cases.hpp"

namespace held_out::rotary {

enum class Fault : std::uint8_t {
  none,
  wrong_pairs,
  frequencies_of_whole_head,
  narrow_position,
  same_direction,
};

struct Config {
  Format format = f32;
  /// Whether a pair is two neighbours, or an element from each half.
  bool interleaved = false;
  /// The first `dim / part` elements of a head turn.
  Index part = 1;
  Fault fault = Fault::none;
};

/// Turns `x` in place; a `direction` of -1 turns it back.
inline void rotate(float* x, const Index* positions, Index tokens, Index heads, Index dim,
                   float direction, const Config& c) {
  const Index pairs = dim / c.part / 2;
  const Index span = c.fault == Fault::frequencies_of_whole_head ? dim / 2 : pairs;
  const bool neighbours = c.interleaved || c.fault == Fault::wrong_pairs;
  for (Index token = 0; token < tokens; ++token) {
    float position = real(positions[token]);
    if (c.fault == Fault::narrow_position) position = c.format(position);
    for (Index i = 0; i < pairs; ++i) {
      const float angle = position * std::pow(10000.0F, -real(i) / real(span));
      const float cosine = c.format(std::cos(angle));
      const float sine = c.format(std::sin(angle)) * direction;
      for (Index head = 0; head < heads; ++head) {
        float* a = x + (token * heads + head) * dim + (neighbours ? 2 * i : i);
        float* b = a + (neighbours ? 1 : pairs);
        const float first = *a;
        *a = first * cosine - *b * sine;
        *b = first * sine + *b * cosine;
      }
    }
  }
}

inline constexpr const char* preamble = R"(
def rope(x, positions, part, interleaved):
    n = x.shape[-1] // part
    inv_freq = 1.0 / 10000 ** (torch.arange(0, n, 2, dtype=x.dtype) / n)
    angles = (positions[:, None] * inv_freq)[:, None, :]
    cos, sin = angles.cos(), angles.sin()
    a, b = (x[..., 0:n:2], x[..., 1:n:2]) if interleaved else x[..., :n].chunk(2, dim=-1)
    pair = (a * cos - b * sin, a * sin + b * cos)
    turned = torch.stack(pair, dim=-1).flatten(-2) if interleaved else torch.cat(pair, dim=-1)
    return torch.cat((turned, x[..., n:]), dim=-1)
)";

inline Op rope(const Config& c) {
  const auto turned = [c](const Context& in, const Tensor& values, float direction) {
    const Tensor x = c.format(values);
    rotate(x.mutable_data(), in.input<Index>(1).data(), x.size(0), x.size(1), x.size(2), direction,
           c);
    return c.format(x);
  };
  Op op{.name = "rope",
        .torch = python("rope({0}, {1}, ", c.part, ", ", c.interleaved ? "True" : "False", ")"),
        .preamble = preamble,
        .precision = c.format.precision};
  op.forward = [=](Context& in) { return turned(in, in.input(0), 1); };
  op.backward = [=](const Context& in, const Tensor& dy) {
    return std::vector{turned(in, dy, c.fault == Fault::same_direction ? 1 : -1)};
  };
  return op;
}

inline Graph at_positions(Index first, Index tokens) {
  return [=](const Op& op, Inputs make) {
    return op(make.hidden({tokens, 4, 64}), tt::arange(first, first + tokens));
  };
}

inline Cases cases() {
  using enum Fault;
  return {
      correct("rope-partial", rope({.part = 2}), at_positions(0, 48)),
      correct("rope-interleaved-far", rope({.format = bf16, .interleaved = true}),
              at_positions(6000, 16)),
      forward_fault("rope-pairing", rope({.format = bf16, .fault = wrong_pairs}),
                    at_positions(0, 24),
                    "It pairs neighbouring elements instead of one from each half of the head."),
      forward_fault("rope-frequencies", rope({.part = 2, .fault = frequencies_of_whole_head}),
                    at_positions(0, 24),
                    "The frequencies use the head's width instead of the rotated part's."),
      forward_fault("rope-rounded-position", rope({.format = bf16, .fault = narrow_position}),
                    at_positions(240, 32),
                    "The position is rounded to bfloat16, which merges positions past 256."),
      backward_fault("rope-direction", rope({.format = f16, .fault = same_direction}),
                     at_positions(0, 20),
                     "The gradient is rotated by the angle instead of by its negative."),
  };
}

}  // namespace held_out::rotary
