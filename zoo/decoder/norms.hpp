// Norms over rows: RMS and layer norm in their usual forms, and a row's Euclidean length.
#pragma once

#include "kernel.hpp"

namespace zoo::decoder {

/// Inputs: x, the gain, and then a layer norm's bias or the residual to add to x first.
struct Norm {
  enum Form : std::uint8_t { rms, one_plus_gain, residual, layer };

  Form form = rms;
  Index rows = 7;
  Index width = 100;
  float epsilon = 1e-5F;
  bool trained = true;

  [[nodiscard]] std::vector<Spelling> spellings() const {
    if (form == layer) {
      return {{"fused", text("F.layer_norm({0}, {1}.shape, {1}, {2}, ", epsilon, ")")},
              {"written", text("({0} - {0}.mean(-1, keepdim=True)) / torch.sqrt({0}.var(-1, "
                               "unbiased=False, keepdim=True) + ",
                               epsilon, ") * {1} + {2}")}};
    }
    const std::string x = form == residual ? "({0} + {2})" : "{0}";
    const std::string gain = form == one_plus_gain ? "(1 + {1})" : "{1}";
    return {{"fused", text("F.rms_norm(", x, ", {1}.shape, ", gain, ", ", epsilon, ")")},
            {"written", text(x, " / (", x, ".square().mean(-1, keepdim=True) + ", epsilon,
                             ").sqrt() * ", gain)},
            {"cast", text("scaled_to_unit(", x, ", ", epsilon, ") * ", gain), R"(
def scaled_to_unit(x, eps):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)
)"}};
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    const Variable x = batch.activation({rows, width});
    const Variable gain = batch.weight({width}, 0.2F, form == one_plus_gain ? 0 : 1);
    if (form == layer) return op(x, gain, batch.weight({width}, 0.2F));
    return form == residual ? op(x, gain, batch.activation({rows, width})) : op(x, gain);
  }

  /// The rows before the gain, and the factor by which each was scaled.
  struct Normalised {
    std::vector<float> values;
    std::vector<float> scales;
  };

  [[nodiscard]] Normalised normalise(const Craft& craft, const Inputs& in) const {
    Normalised out{{in.floats(0), in.floats(0) + rows * width}, {}};
    if (form == residual && !craft.has(Bug::term_dropped)) {
      const float* added = in.floats(2);
      for (Index i = 0; i < rows * width; ++i) out.values[i] = craft.step(out.values[i] + added[i]);
    }
    for (Index row = 0; row < rows; ++row) {
      float* x = &out.values[row * width];
      const bool centred = (form == layer) != craft.has(Bug::centring);
      const float mean = centred ? craft.sum(width, [&](Index i) { return x[i]; }) / width : 0;
      const float raw_squares = craft.dot(width, x, x);
      for (Index i = 0; i < width; ++i) x[i] -= mean;
      const float squares =
          craft.dot(craft.has(Bug::terms_skipped) ? width / 32 * 32 : width, x, x);
      float variance = squares / as_float(craft.has(Bug::unbiased) ? width - 1 : width);
      if (craft.has(Bug::one_pass)) variance = std::max(raw_squares / width - mean * mean, 0.0F);
      const float added = craft.has(Bug::other_epsilon) ? epsilon / 10 : epsilon;
      const float scale = craft.has(Bug::epsilon_misplaced) ? 1 / (std::sqrt(variance) + added)
                                                            : craft.rsqrt(variance + added);
      for (Index i = 0; i < width; ++i) x[i] = craft.step(x[i] * scale);
      out.scales.push_back(scale);
    }
    return out;
  }

  [[nodiscard]] float gain(const Craft& craft, const Inputs& in, Index i) const {
    const bool offset = (form == one_plus_gain) != craft.has(Bug::gain_offset);
    return craft.step(in.floats(1)[i % width] + (offset ? 1.0F : 0.0F));
  }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    const Normalised unit = normalise(craft, in);
    return tabulate({rows, width}, [&](Index i) {
      const float y = unit.values[i] * gain(craft, in, i);
      return form == layer ? craft.step(y) + in.floats(2)[i % width] : y;
    });
  }

  [[nodiscard]] Gradients backward(const Craft& craft, const Inputs& in, const float* g) const {
    const Normalised unit = normalise(craft, in);
    const float* y = unit.values.data();
    const Tensor dx = tabulate({rows, width}, [&](Index i) { return g[i] * gain(craft, in, i); });
    for (Index row = 0; row < rows; ++row) {
      float* d = dx.mutable_data() + row * width;
      const float total = form == layer ? craft.sum(width, [&](Index i) { return d[i]; }) : 0;
      const bool sloped = form == residual || !craft.has(Bug::term_dropped);
      const float slope = sloped ? craft.dot(width, d, y + row * width) : 0;
      for (Index i = 0; i < width; ++i) {
        d[i] = unit.scales[row] * (d[i] - (total + y[row * width + i] * slope) / width);
      }
    }
    const Index first = craft.has(Bug::overwritten) ? (rows - 1) * width : 0;
    Gradients gradients{dx, tabulate({width}, [&](Index i) {
                          return craft.dot(rows - first / width, g + first + i, y + first + i,
                                           width, width);
                        })};
    if (form == residual) gradients.push_back(dx);
    if (form == layer) {
      gradients.push_back(tabulate({width}, [&](Index i) {
        return craft.sum(rows, [&](Index row) { return g[row * width + i]; });
      }));
    }
    return gradients;
  }
};

/// The length of each row. PyTorch gives a row of zeros a gradient of zero.
struct Length {
  /// Whether the batch's last row is padding, and so all zeros.
  bool padded = false;
  bool trained = true;

  static constexpr Index rows = 6;
  static constexpr Index width = 48;

  [[nodiscard]] std::vector<Spelling> spellings() const {
    return {{"fused", "torch.linalg.vector_norm({0}, dim=-1)"}};
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    const Tensor present({rows, 1}, {1, 1, 1, 1, 1, padded ? 0.0F : 1.0F});
    return op(batch.activation({rows, width}) * present);
  }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    const float* x = in.floats(0);
    return tabulate({rows}, [&](Index row) {
      return std::sqrt(craft.dot(width, x + row * width, x + row * width));
    });
  }

  [[nodiscard]] Gradients backward(const Craft& craft, const Inputs& in, const float* g) const {
    const Tensor lengths = forward(craft, in);
    const float* x = in.floats(0);
    return {tabulate({rows, width}, [&](Index i) {
      const float length = lengths.data()[i / width];
      return length == 0 && !craft.has(Bug::zero_unguarded) ? 0 : g[i / width] * x[i] / length;
    })};
  }
};

inline std::vector<Kernel> norm_kernels() {
  return {kernel("rms_norm", Norm{}),
          kernel("wide_rms_norm", Norm{.rows = 3, .width = 4096, .epsilon = 1e-6F}),
          kernel("offset_rms_norm", Norm{.form = Norm::one_plus_gain, .epsilon = 1e-6F}),
          kernel("add_rms_norm", Norm{.form = Norm::residual}),
          kernel("centred_norm", Norm{.form = Norm::layer}),
          kernel("length", Length{}),
          kernel("padded_length", Length{.padded = true})};
}

}  // namespace zoo::decoder
