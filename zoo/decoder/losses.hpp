// Cross-entropy over a vocabulary, with ignored labels, label smoothing, and a loss for each row.
#pragma once

#include "softmax.hpp"

namespace zoo::decoder {

/// Inputs: logits as [rows, words], and labels, of which -100 is ignored.
struct CrossEntropy {
  Index words = 211;
  /// Whether the batch has ignored labels.
  bool padded = false;
  bool per_row = false;
  float smoothing = 0;
  bool trained = true;

  static constexpr Index rows = 9;
  static constexpr Index tile = 64;
  static constexpr Index ignored = -100;

  [[nodiscard]] std::vector<Spelling> spellings() const {
    std::string options = per_row ? ", reduction='none'" : "";
    if (smoothing > 0) options += text(", label_smoothing=", smoothing);
    std::vector<Spelling> all{
        {"fused", "F.cross_entropy({0}, {1}" + options + ")"},
        {"cast", "F.cross_entropy({0}.float(), {1}, ignore_index=-100" + options + ")"}};
    if (smoothing > 0) return all;
    all.push_back({"written", "surprise({0}, {1})",
                   text(R"(
def surprise(logits, labels):
    counted = labels != -100
    picked = logits.log_softmax(-1).gather(-1, labels.clamp_min(0)[:, None])[:, 0]
    losses = torch.where(counted, -picked, 0)
    return losses)",
                        per_row ? "\n" : ".sum() / counted.sum()\n")});
    return all;
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    const Integers labels = tt::randint(0, words, {rows});
    if (padded) std::fill_n(labels.mutable_data() + rows - 2, 2, ignored);
    return op(batch.activation({rows, words}, 2), labels);
  }

  [[nodiscard]] Index label(const Craft& craft, const Inputs& in, Index row) const {
    const Index found = in.integers(1)[craft.has(Bug::next_index) ? (row + 1) % rows : row];
    return found == ignored ? found : checked(found, words);
  }

  [[nodiscard]] float divisor(const Craft& craft, const Inputs& in) const {
    if (per_row || craft.has(Bug::factor_dropped)) return 1;
    if (craft.has(Bug::ignored_counted)) return rows;
    return as_float(rows - std::count(in.integers(1), in.integers(1) + rows, ignored));
  }

  [[nodiscard]] float spread(const Craft& craft) const {
    if (craft.has(Bug::term_dropped)) return 0;
    return craft.has(Bug::other_constant) ? smoothing / 2 : smoothing;
  }

  [[nodiscard]] Running softmax(const Craft& craft, const float* x) const {
    return {craft, x, craft.has(Bug::terms_skipped) ? words / tile * tile : words, tile};
  }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    const auto loss = [&](Index row) {
      if (label(craft, in, row) == ignored) return 0.0F;
      const float* x = in.floats(0) + row * words;
      const Running running = softmax(craft, x);
      const float log_total = std::log(running.total());
      const auto surprise = [&](Index i) { return craft.step(log_total - (x[i] - running.top())); };
      const float picked = surprise(label(craft, in, row));
      if (smoothing == 0) return picked;
      return (1 - spread(craft)) * picked + spread(craft) * craft.sum(words, surprise) / words;
    };
    if (per_row) return tabulate({rows}, loss);
    return tt::full({}, craft.sum(rows, loss) / divisor(craft, in));
  }

  [[nodiscard]] Gradients backward(const Craft& craft, const Inputs& in, const float* g) const {
    const Tensor dx = tt::zeros({rows, words});
    for (Index row = 0; row < rows; ++row) {
      const Index target = label(craft, in, row);
      if (target == ignored && !craft.has(Bug::ignored_trained)) continue;
      const float* x = in.floats(0) + row * words;
      float* d = dx.mutable_data() + row * words;
      const Running running = softmax(craft, x);
      const bool own = per_row && !craft.has(Bug::first_row_gradient);
      const float factor = g[own ? row : 0] / divisor(craft, in);
      for (Index i = 0; i < words; ++i) {
        const float wanted = (i == target ? 1 - spread(craft) : 0) + spread(craft) / words;
        d[i] = (running.chance(x[i]) - wanted) * factor;
      }
    }
    return {dx};
  }
};

inline std::vector<Kernel> loss_kernels() {
  return {kernel("mean_loss", CrossEntropy{}), kernel("padded_loss", CrossEntropy{.padded = true}),
          kernel("row_losses", CrossEntropy{.padded = true, .per_row = true}),
          kernel("smoothed_loss", CrossEntropy{.padded = true, .smoothing = 0.1F}),
          kernel("wide_loss", CrossEntropy{.words = 8250})};
}

}  // namespace zoo::decoder
