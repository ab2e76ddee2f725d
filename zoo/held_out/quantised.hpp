// Linear layers whose weights are 4- or 8-bit integers, with a scale for each block of 32.
#pragma once

#include <array>

#include "cases.hpp"

namespace held_out::quantised {

enum class Fault : std::uint8_t {
  none,
  neighbouring_nibbles,
  zero_point_plus_one,
  wrapped_negation,
  signed_maximum,
};

struct Config {
  Format format = f32;
  Format accumulator = f32;
  Fault fault = Fault::none;
};

inline constexpr Index block = 32;

/// A block's 16 bytes hold its first half in their low nibbles, and its second in the high ones.
inline Index nibble(const Index* bytes, Index i, Fault fault) {
  if (fault == Fault::neighbouring_nibbles) return (bytes[i / 2] >> (i % 2 * 4)) & 15;
  return (bytes[i % 16] >> (i / 16 * 4)) & 15;
}

inline void q4_forward(float* out, const float* x, const Index* bytes, const float* scales,
                       const Index* zero_points, Rows tokens, Index outputs, const Config& c) {
  const Index blocks = tokens.width / block;
  for (Index token = 0; token < tokens.count; ++token, x += tokens.width) {
    for (Index output = 0; output < outputs; ++output) {
      float sum = 0;
      for (Index b = 0; b < blocks; ++b) {
        const Index at = output * blocks + b;
        const Index zero = zero_points[at] + (c.fault == Fault::zero_point_plus_one ? 1 : 0);
        for (Index i = 0; i < block; ++i) {
          const Index level = nibble(bytes + at * block / 2, i, c.fault) - zero;
          sum = c.accumulator(sum + x[b * block + i] * c.format(real(level) * scales[at]));
        }
      }
      *out++ = sum;
    }
  }
}

/// A block of activations, rounded to 8 bits.
struct Block {
  Block(const float* x, Fault fault) {
    for (Index i = 0; i < block; ++i) {
      scale = std::max(scale, (fault == Fault::signed_maximum ? x[i] : std::abs(x[i])) / 127);
    }
    if (scale == 0) return;
    for (Index i = 0; i < block; ++i) {
      levels[i] = static_cast<std::int8_t>(std::lround(std::clamp(x[i] / scale, -127.0F, 127.0F)));
    }
  }

  /// Moves the signs to the weights, as an unsigned-by-signed product instruction needs.
  [[nodiscard]] float times(const Index* bytes, Fault fault) const {
    int sum = 0;
    for (Index i = 0; i < block; ++i) {
      int weight = static_cast<std::int8_t>(bytes[i]);
      if (levels[i] < 0) weight = -weight;
      if (fault == Fault::wrapped_negation) weight = static_cast<std::int8_t>(weight);
      sum += std::abs(levels[i]) * weight;
    }
    return real(sum) * scale;
  }

  float scale = 0;
  std::array<std::int8_t, block> levels{};
};

/// Adds to `out`.
inline void q8_forward(float* out, const float* x, const Index* bytes, const float* scales,
                       Rows tokens, Index outputs, Fault fault) {
  const Index blocks = tokens.width / block;
  for (Index token = 0; token < tokens.count; ++token, x += tokens.width, out += outputs) {
    for (Index b = 0; b < blocks; ++b) {
      const Block activations(x + b * block, fault);
      for (Index output = 0; output < outputs; ++output) {
        const Index at = output * blocks + b;
        out[output] += activations.times(bytes + at * block, fault) * scales[at];
      }
    }
  }
}

inline constexpr const char* preamble = R"(
def dequantise_q4(packed, scales, zero_points):
    packed = packed.reshape(*scales.shape, 16)
    levels = torch.cat((packed & 15, (packed >> 4) & 15), dim=-1)
    return ((levels - zero_points[..., None]) * scales[..., None]).flatten(1)

def dequantise_q8(packed, scales):
    return packed.to(torch.uint8).view(torch.int8) * scales.repeat_interleave(32, dim=1)
)";

inline Op q4_linear(const Config& c) {
  Op op{.name = "q4_linear",
        .torch = "F.linear({0}, dequantise_q4({1}, {2}, {3}))",
        .preamble = preamble,
        .precision = c.format.precision,
        .accumulator = c.accumulator.precision};
  op.forward = [c](Context& in) {
    const Tensor x = c.format(in.input(0));
    const Tensor scales = c.format(in.input(2));
    const Tensor out = tt::empty({x.size(0), scales.size(0)});
    q4_forward(out.mutable_data(), x.data(), in.input<Index>(1).data(), scales.data(),
               in.input<Index>(3).data(), Rows(x), scales.size(0), c);
    return c.format(out);
  };
  return op;
}

inline Op q8_linear(Fault fault = Fault::none) {
  Op op{.name = "q8_linear",
        .torch = "{0} @ dequantise_q8({1}, {2}).T",
        .preamble = preamble,
        .quantised = {{.input = 0, .bits = 8, .block = block}}};
  op.forward = [=](Context& in) {
    const Tensor x = in.input(0);
    const Tensor scales = in.input(2);
    Tensor out = tt::zeros({x.size(0), scales.size(0)});
    q8_forward(out.mutable_data(), x.data(), in.input<Index>(1).data(), scales.data(), Rows(x),
               scales.size(0), fault);
    return out;
  };
  return op;
}

inline Graph packed(Index bits, Index width) {
  return [=](const Op& op, Inputs make) {
    constexpr Index outputs = 48;
    const Variable x = make.hidden({6, width});
    const auto bytes = tt::randint(0, 256, {outputs, width * bits / 8});
    const Tensor scales = (tt::rand({outputs, width / block}) + 0.5) * (0.2 / (1 << bits));
    if (bits == 8) return op(x, bytes, scales);
    return op(x, bytes, scales, tt::randint(6, 10, scales.shape()));
  };
}

inline Cases cases() {
  using enum Fault;
  return {
      correct("q4-linear", q4_linear({.format = bf16}), packed(4, 512)),
      correct("q4-half-sums", q4_linear({.format = f16, .accumulator = f16}), packed(4, 256)),
      correct("q8-integer-products", q8_linear(), packed(8, 512)),
      forward_fault("q4-nibble-order", q4_linear({.format = f16, .fault = neighbouring_nibbles}),
                    packed(4, 256),
                    "A byte's nibbles are read as neighbours instead of as 16 weights apart."),
      forward_fault("q4-zero-point", q4_linear({.format = bf16, .fault = zero_point_plus_one}),
                    packed(4, 384), "One is added to zero points that were stored as they are."),
      forward_fault("q8-sign-trick", q8_linear(wrapped_negation), packed(8, 256),
                    "Weights are negated in eight bits, so a weight of -128 keeps its sign."),
      forward_fault("q8-block-maximum", q8_linear(signed_maximum), packed(8, 512),
                    "A block's scale comes from its largest value, not its largest magnitude."),
  };
}

}  // namespace held_out::quantised
