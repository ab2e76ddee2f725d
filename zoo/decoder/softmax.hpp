// Online softmax: a running maximum and total, which attention, the losses and routing use too.
#pragma once

#include "kernel.hpp"

namespace zoo::decoder {

/// The largest score so far, and the sum of the exponentials of the scores less that one.
class Running {
 public:
  /// If `binary`, the scores were multiplied by log2(e).
  explicit Running(const Craft& craft, bool binary = false)
      : craft_(&craft),
        binary_(binary),
        shifts_(!craft.unshifted && !craft.has(Bug::no_maximum)),
        top_(shifts_ && !craft.has(Bug::maximum_from_zero) ? -infinity : 0) {}

  /// Takes in a row of scores, `tile` at a time.
  Running(const Craft& craft, const float* scores, Index count, Index tile) : Running(craft) {
    for (Index first = 0; first < count; first += tile) {
      take(scores + first, std::min(tile, count - first));
    }
  }

  /// Takes in more scores. Returns the factor by which the earlier weights have shrunk.
  float take(const float* scores, Index count) {
    const float shrink = raise(*std::max_element(scores, scores + count));
    total_ += craft_->recipe.sum(count, [&](Index i) { return weight(scores[i]); });
    return shrink;
  }

  /// Takes in the scores of `other`. Returns the factor as `take` does.
  float merge(const Running& other) {
    const float shrink = raise(other.top_);
    total_ += other.total_ * weight(other.top_);
    return shrink;
  }

  [[nodiscard]] float top() const { return top_; }
  [[nodiscard]] float total() const { return total_; }

  [[nodiscard]] float weight(float score) const {
    if (score == -infinity && !craft_->has(Bug::infinity_unguarded)) return 0;
    return binary_ ? std::exp2(score - top_) : craft_->exp(score - top_);
  }
  [[nodiscard]] float chance(float score) const { return weight(score) / total_; }

 private:
  float raise(float score) {
    if (!shifts_) return 1;
    const float before = std::exchange(top_, std::max(top_, score));
    const float shrink = craft_->has(Bug::no_rescale) ? 1 : weight(before);
    total_ *= shrink;
    return shrink;
  }

  const Craft* craft_;
  bool binary_;
  bool shifts_;
  float top_;
  float total_ = 0;
};

struct Softmax {
  Index rows = 6;
  Index width = 77;
  Index tile = 1;
  bool trained = true;

  [[nodiscard]] std::vector<Spelling> spellings() const {
    return {{"fused", "F.softmax({0}, dim=-1)"},
            {"cast", "F.softmax({0}, dim=-1, dtype=torch.float32).to({0}.dtype)"},
            {"written", "chances({0})", R"(
def chances(x):
    weights = (x - x.amax(-1, keepdim=True).detach()).exp()
    return weights / weights.sum(-1, keepdim=True)
)"}};
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    return op(batch.activation({rows, width}, 2));
  }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    Tensor out = tt::zeros({rows, width});
    for (Index row = 0; row < rows; ++row) {
      const float* x = in.floats(0) + row * width;
      float* y = out.mutable_data() + row * width;
      const Index summed = craft.has(Bug::terms_skipped) ? width / tile * tile : width;
      const Running running(craft, x, summed, tile);
      for (Index i = 0; i < width; ++i) y[i] = running.chance(x[i]);
    }
    return out;
  }

  [[nodiscard]] Gradients backward(const Craft& craft, const Inputs& in, const float* g) const {
    const Tensor saved = stored(craft, forward(craft, in));
    const float* y = saved.data();
    const Tensor means = tabulate({rows}, [&](Index row) {
      return craft.has(Bug::term_dropped) ? 0 : craft.dot(width, g + row * width, y + row * width);
    });
    return {
        tabulate({rows, width}, [&](Index i) { return y[i] * (g[i] - means.data()[i / width]); })};
  }
};

inline std::vector<Kernel> softmax_kernels() {
  return {kernel("online_softmax", Softmax{}),
          kernel("tiled_softmax", Softmax{.rows = 3, .width = 8000, .tile = 128})};
}

}  // namespace zoo::decoder
