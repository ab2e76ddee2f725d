// Rotary embedding: pairs of a head's dimensions are turned by angles that grow with the position.
#pragma once

#include "kernel.hpp"

namespace zoo::decoder {

/// Inputs: x as [heads, tokens, width], and then the positions, or tables of cosines and sines.
struct Rotary {
  /// Whether a pair is (2i, 2i + 1), rather than element i of each half.
  bool neighbours = false;
  bool tables = false;
  /// How many of the first dimensions are turned. The others pass through.
  Index turned = width;
  Index first_position = 5;
  float base = 10000;
  /// Positions are divided by this, to stretch a model to a longer context.
  float stretch = 1;
  bool trained = true;

  static constexpr Index heads = 3;
  static constexpr Index tokens = 12;
  static constexpr Index width = 64;

  [[nodiscard]] std::vector<Spelling> spellings() const {
    const std::string angles =
        text("TURNED, BASE, STRETCH = ", turned, ", ", base, ", ", stretch, R"(

def waves(positions, dtype):
    speeds = 1.0 / BASE ** (torch.arange(0, TURNED, 2).to(dtype) / TURNED)
    angles = torch.outer(positions.to(dtype) / STRETCH, speeds)
    return angles.cos(), angles.sin()
)");
    const std::string by_pairs = angles + (neighbours ? R"(
def turn(x, cos, sin):
    a, b = x[..., 0:TURNED:2], x[..., 1:TURNED:2]
    pairs = torch.stack((a * cos - b * sin, a * sin + b * cos), -1)
    return torch.cat((pairs.flatten(-2), x[..., TURNED:]), -1)
)"
                                                      : R"(
def turn(x, cos, sin):
    a, b = x[..., :TURNED].chunk(2, -1)
    return torch.cat((a * cos - b * sin, a * sin + b * cos, x[..., TURNED:]), -1)
)");
    // The two other ways in which models write it, both for whole heads.
    const std::string whole = angles + (neighbours ? R"(
def turn(x, cos, sin):
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.complex(cos, sin)).flatten(-2)
)"
                                                   : R"(
def turn(x, cos, sin):
    a, b = x.chunk(2, -1)
    return x * torch.cat((cos, cos), -1) + torch.cat((-b, a), -1) * torch.cat((sin, sin), -1)
)");
    const std::string line = tables ? "turn({0}, {1}, {2})" : "turn({0}, *waves({1}, {0}.dtype))";
    return {{"pairs", line, by_pairs},
            {neighbours ? "complex" : "whole", line, whole},
            {"cast", "turn({0}.float(), *waves({1}, torch.float32)).to({0}.dtype)", by_pairs}};
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    const Variable x = tt::transpose(batch.activation({tokens, heads, width}), 0, 1);
    if (!tables) return op(x, tt::arange(first_position, first_position + tokens));
    const Index pairs = turned / 2;
    const auto table = [&](bool sines) {
      return tabulate({tokens, pairs}, [&](Index i) {
        const float radians = angle(Craft(""), first_position + i / pairs, i % pairs);
        return held(batch.format, sines ? std::sin(radians) : std::cos(radians));
      });
    };
    return op(x, table(false), table(true));
  }

  [[nodiscard]] float angle(const Craft& craft, Index position, Index pair) const {
    const bool whole = craft.has(Bug::whole_head_frequencies) || craft.has(Bug::whole_head_turned);
    const float exponent = as_float(2 * pair) / as_float(whole ? width : turned);
    const float speed = 1 / std::pow(craft.has(Bug::other_base) ? 10000 : base, exponent);
    float place = as_float(craft.has(Bug::next_index) ? position + 1 : position);
    if (craft.has(Bug::half_positions)) place = held(Precision::half, place);
    if (!craft.has(Bug::factor_dropped)) place /= stretch;
    return held(craft.has(Bug::bfloat16_angles) ? Precision::bfloat16 : Precision::full,
                place * speed);
  }

  /// The cosine and the sine for one pair of one token.
  [[nodiscard]] std::pair<float, float> wave(const Craft& craft, const Inputs& in, Index token,
                                             Index pair) const {
    if (tables) {
      const Index row = craft.has(Bug::next_index) ? std::min(token + 1, tokens - 1) : token;
      const Index i = row * turned / 2 + pair;
      const bool swapped = craft.has(Bug::swapped);
      return {in.floats(swapped ? 2 : 1)[i], in.floats(swapped ? 1 : 2)[i]};
    }
    const Index position = craft.has(Bug::positions_from_zero) ? token : in.integers(1)[token];
    const float radians = angle(craft, position, pair);
    return {craft.step(craft.cos(radians)), craft.step(craft.sin(radians))};
  }

  /// `direction` is 1 for the forward pass, and -1 for the backward pass.
  [[nodiscard]] Tensor turn(const Craft& craft, const Inputs& in, const float* x,
                            float direction) const {
    Tensor out = tabulate({heads, tokens, width},
                          [&](Index i) { return craft.has(Bug::tail_skipped) ? 0 : x[i]; });
    float* y = out.mutable_data();
    const Index pairs = (craft.has(Bug::whole_head_turned) ? width : turned) / 2;
    const bool adjacent = neighbours != craft.has(Bug::other_pairing);
    if (craft.has(Bug::sign)) direction = -direction;
    for (Index row = 0; row < heads * tokens; ++row) {
      for (Index pair = 0; pair < pairs; ++pair) {
        const auto [cos, sin] = wave(craft, in, row % tokens, pair);
        const Index a = row * width + (adjacent ? 2 * pair : pair);
        const Index b = a + (adjacent ? 1 : pairs);
        y[a] = craft.step(x[a] * cos) - craft.step(x[b] * sin * direction);
        const float first = craft.has(Bug::overwritten) ? y[a] : x[a];
        y[b] = craft.step(x[b] * cos) + craft.step(first * sin * direction);
      }
    }
    return out;
  }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    return turn(craft, in, in.floats(0), 1);
  }

  [[nodiscard]] Gradients backward(const Craft& craft, const Inputs& in, const float* g) const {
    Gradients gradients(tables ? 3 : 1);  // the tables are constants
    gradients[0] = turn(craft, in, g, -1);
    return gradients;
  }
};

inline std::vector<Kernel> rotary_kernels() {
  return {kernel("rotary", Rotary{}),
          kernel("neighbour_rotary", Rotary{.neighbours = true, .first_position = 0}),
          kernel("partial_rotary", Rotary{.turned = 16, .first_position = 100}),
          kernel("table_rotary", Rotary{.tables = true}),
          kernel("far_rotary", Rotary{.first_position = 8180, .base = 500000, .trained = false}),
          kernel("stretched_rotary", Rotary{.first_position = 3000, .stretch = 4})};
}

}  // namespace zoo::decoder
