// Gated activations: a function of the gate, times the layer's other projection.
#pragma once

#include "kernel.hpp"

namespace zoo::decoder {

/// Inputs: `gate` and `up`, or both side by side in one tensor.
struct Gated {
  /// `clamped` limits both inputs to 7, has a steeper sigmoid, and adds 1 to `up`.
  enum Form : std::uint8_t { silu, gelu, clamped };

  Form form = silu;
  bool packed = false;
  bool trained = true;

  static constexpr Index rows = 5;
  static constexpr Index width = 172;

  [[nodiscard]] std::vector<Spelling> spellings() const {
    const std::string gate = packed ? "{0}.chunk(2, -1)[0]" : "{0}";
    const std::string up = packed ? "{0}.chunk(2, -1)[1]" : "{1}";
    if (form == clamped) {
      return {{"written", "clamped_glu({0}, {1})", R"(
def clamped_glu(gate, up):
    gate, up = gate.clamp(max=7), up.clamp(-7, 7)
    return gate * torch.sigmoid(1.702 * gate) * (up + 1)
)"}};
    }
    if (form == gelu) {
      return {
          {"fused", "F.gelu({0}, approximate='tanh') * {1}"},
          {"written",
           "0.5 * {0} * (1 + torch.tanh(0.7978845608028654 * ({0} + 0.044715 * {0} ** 3))) * {1}"}};
    }
    return {{"fused", text("F.silu(", gate, ") * ", up)},
            {"written", text(up, " * ", gate, " * torch.sigmoid(", gate, ")")},
            {"cast", text("F.silu(", gate, ".float()).to({0}.dtype) * ", up)}};
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    if (packed) return op(batch.activation({rows, 2 * width}));
    const Variable gate = batch.activation({rows, width});
    return op(gate, batch.activation({rows, width}));
  }

  /// Element `i` of the gate and of `up`.
  [[nodiscard]] std::pair<float, float> operands(const Craft& craft, const Inputs& in,
                                                 Index i) const {
    const float* x = in.floats(0);
    if (craft.has(Bug::interleaved)) return {x[2 * i], x[2 * i + 1]};
    float gate = packed ? x[i + i / width * width] : x[i];
    float up = packed ? x[i + i / width * width + width] : in.floats(1)[i];
    if (craft.has(Bug::swapped)) std::swap(gate, up);
    if (form != clamped) return {gate, up};
    const float limit = craft.has(Bug::bound_dropped) ? infinity : 7;
    const float added = craft.has(Bug::term_dropped) ? 0 : 1;
    return {std::min(gate, limit), craft.step(std::clamp(up, -limit, limit) + added)};
  }

  /// The activation is `x * share`. Returns the share and its derivative.
  [[nodiscard]] std::pair<float, float> share(const Craft& craft, float x) const {
    if (form != clamped && (form == gelu) != craft.has(Bug::other_activation)) {
      const float cubic = craft.has(Bug::other_constant) ? 0.44715F : 0.044715F;
      const float tanh = craft.tanh(0.79788456F * (x + cubic * x * x * x));
      return {(1 + tanh) / 2, (1 - tanh * tanh) / 2 * 0.79788456F * (1 + 3 * cubic * x * x)};
    }
    const float steepness = form == clamped && !craft.has(Bug::other_constant) ? 1.702F : 1;
    const float sigmoid = craft.sigmoid(steepness * x);
    return {sigmoid, steepness * sigmoid * (1 - sigmoid)};
  }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    const auto element = [&](Index i) {
      const auto [gate, up] = operands(craft, in, i);
      return craft.step(gate * share(craft, gate).first) * up;
    };
    const Index count = rows * width;
    return tabulate({rows, width}, element, craft.has(Bug::tail_skipped) ? count / 8 * 8 : count);
  }

  [[nodiscard]] Gradients backward(const Craft& craft, const Inputs& in, const float* g) const {
    Gradients gradients{tt::zeros({rows, width}), tt::zeros({rows, width})};
    float* d_gate = gradients[0].mutable_data();
    float* d_up = gradients[1].mutable_data();
    for (Index i = 0; i < rows * width; ++i) {
      const auto [gate, up] = operands(craft, in, i);
      const auto [part, slope] = share(craft, gate);
      d_gate[i] =
          craft.step(g[i] * up) * (part + (craft.has(Bug::term_dropped) ? 0 : gate * slope));
      d_up[i] = g[i] * craft.step(gate * part);
    }
    return gradients;
  }
};

inline std::vector<Kernel> gated_kernels() {
  return {kernel("swiglu", Gated{}), kernel("geglu", Gated{.form = Gated::gelu}),
          kernel("packed_swiglu", Gated{.packed = true, .trained = false}),
          kernel("clamped_swiglu", Gated{.form = Gated::clamped, .trained = false})};
}

}  // namespace zoo::decoder
