// Grouped attention for prefill and decode: in two passes, in tiles, or with the keys split.
#pragma once

#include "softmax.hpp"

namespace zoo::decoder {

/// Inputs: queries, keys and values as [1, heads, tokens, width], and perhaps an additive mask.
struct Attention {
  enum Mask : std::uint8_t { none, causal, bias, left_padding };

  Index heads = 4;
  Index key_heads = 2;
  /// The queries are the last tokens of the context.
  Index queries = 1;
  Index keys = 1;
  Mask mask = causal;
  /// How many keys a causal query sees, itself included; 0 for all.
  Index window = 0;
  /// Scores are squeezed by tanh to lie within this; 0 for no cap.
  float cap = 0;
  /// How many keys the online softmax takes at a time; 0 for two passes over the whole row.
  Index tile = 0;
  /// Into how many runs the keys are split, which are attended apart and then merged.
  Index splits = 1;
  bool trained = false;

  static constexpr Index width = 32;

  [[nodiscard]] bool additive() const { return mask == bias || mask == left_padding; }

  [[nodiscard]] std::vector<Spelling> spellings() const {
    std::string seen =
        text("torch.ones(", queries, ", ", keys, ", dtype=torch.bool).tril(", keys - queries, ")");
    if (window > 0) seen += text(".triu(", keys - queries - window + 1, ")");
    const std::string inputs = additive() ? "({0}, {1}, {2}, {3})" : "({0}, {1}, {2})";

    std::string option;
    if (mask == causal) option = queries == keys && window == 0 ? ", is_causal=True" : ", " + seen;
    if (additive()) option = ", attn_mask={3}";
    const Spelling fused{"fused", text("F.scaled_dot_product_attention({0}, {1}, {2}", option,
                                       ", enable_gqa=True)")};

    const std::string start =
        text("def attend(q, k, v, mask=None):\n    group = ", heads / key_heads);
    std::string adjust;
    if (cap > 0) adjust += text("    scores = torch.tanh(scores / ", cap, ") * ", cap, "\n");
    if (mask == causal)
      adjust += text("    scores = scores.masked_fill(~", seen, ", -torch.inf)\n");
    if (additive()) adjust += "    scores = scores + mask\n";
    const Spelling written{"written", "attend" + inputs, start + R"(
    k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    scores = q @ k.transpose(-2, -1) / q.shape[-1] ** 0.5
)" + adjust + "    return scores.softmax(-1) @ v\n"};
    const Spelling einsum{"einsum", "attend" + inputs, start + R"(
    q = q.unflatten(1, (-1, group)) * q.shape[-1] ** -0.5
    scores = torch.einsum("bhgqd,bhkd->bhgqk", q, k)
)" + adjust + R"(    chances = scores.float().softmax(-1).to(v.dtype)
    return torch.einsum("bhgqk,bhkd->bhgqd", chances, v).flatten(1, 2)
)"};
    return cap > 0 ? std::vector{written, einsum} : std::vector{fused, written, einsum};
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    const Variable q = batch.activation({1, heads, queries, width}, cap > 0 ? 3 : 1);
    const Variable k = batch.weight({1, key_heads, keys, width});
    const Variable v = batch.weight({1, key_heads, keys, width});
    if (!additive()) return op(q, k, v);
    return op(q, k, v, tabulate({queries, keys}, [&](Index i) {
                if (mask == left_padding) return i % keys < tile + 3 ? -infinity : 0;
                return -0.125F * as_float(std::abs(i / keys + keys - queries - i % keys));
              }));
  }

  // A row is one query of one head.

  [[nodiscard]] Index key_head(const Craft& craft, Index row) const {
    const Index head = row / queries;
    return craft.has(Bug::heads_cycled) ? head % key_heads : head / (heads / key_heads);
  }

  [[nodiscard]] bool sees(const Craft& craft, Index row, Index key) const {
    if (craft.has(Bug::terms_skipped) && key >= keys - 15) return false;
    if (craft.has(Bug::first_key_skipped) && key == 0) return false;
    if (mask != causal || craft.has(Bug::mask_dropped)) return true;
    const Index position = row % queries + (craft.has(Bug::mask_top_left) ? 0 : keys - queries);
    if (key > position + (craft.has(Bug::sees_next_key) ? 1 : 0)) return false;
    if (window == 0 || craft.has(Bug::window_dropped)) return true;
    return position - key < window + (craft.has(Bug::window_too_wide) ? 1 : 0);
  }

  static float scale(const Craft& craft) {
    if (craft.has(Bug::other_constant)) return 1 / std::sqrt(as_float(4 * width));
    return (craft.has(Bug::scale_off) ? 1.03F : 1) / std::sqrt(as_float(width));
  }

  /// What scores are multiplied by, so that exp2 can stand for exp.
  static float unit(const Craft& craft) {
    return craft.exp2 && !craft.has(Bug::unfolded_exp2) ? log2_e : 1;
  }

  [[nodiscard]] std::vector<float> scores(const Craft& craft, const Inputs& in, Index row) const {
    const float* q = in.floats(0) + row * width;
    const float* k = in.floats(1) + key_head(craft, row) * keys * width;
    const float* added = additive() ? in.floats(3) + row % queries * keys : nullptr;
    const float limit = craft.has(Bug::bound_dropped) ? 0 : cap * unit(craft);
    const float mask_factor = unit(craft) * (craft.has(Bug::mask_scaled) ? scale(craft) : 1);
    std::vector<float> out(keys, -infinity);
    for (Index key = 0; key < keys; ++key) {
      if (!sees(craft, row, key)) continue;
      const float product =
          craft.step(craft.recipe.sum(width, [&](Index i) { return q[i] * k[key * width + i]; }));
      float score = craft.step(product * (scale(craft) * unit(craft)));
      if (limit > 0) score = craft.step(limit * craft.tanh(score / limit));
      out[key] = added != nullptr ? craft.step(score + added[key] * mask_factor) : score;
    }
    return out;
  }

  /// A row's result before it is divided by the total.
  struct Partial {
    Running running;
    std::array<float, width> sums{};

    /// A row that sees no key gives zeros, as PyTorch's fused attention does.
    [[nodiscard]] float result(Index i) const {
      return running.total() == 0 ? 0 : sums[i] / running.total();
    }
  };

  [[nodiscard]] Partial in_tiles(const Craft& craft, const float* scores, const float* v,
                                 Index count) const {
    Partial out{Running(craft, craft.exp2)};
    std::vector<float> weights(tile);
    for (Index first = 0; first < count; first += tile) {
      const Index size = std::min(tile, count - first);
      float shrink = out.running.take(scores + first, size);
      if (craft.has(Bug::result_not_rescaled)) shrink = 1;
      for (Index i = 0; i < size; ++i) {
        weights[i] = craft.narrow(out.running.weight(scores[first + i]));
      }
      for (Index i = 0; i < width; ++i) {
        const float added = craft.dot(size, weights.data(), v + first * width + i, 1, width);
        out.sums[i] = craft.kept(out.sums[i] * shrink + added);
      }
    }
    return out;
  }

  void attend_online(const Craft& craft, const float* scores, const float* v, float* y) const {
    const Index run = (keys + (craft.has(Bug::tail_skipped) ? 0 : splits - 1)) / splits;
    Partial all{Running(craft, craft.exp2)};
    for (Index first = 0; first < run * splits; first += run) {
      const Partial part =
          in_tiles(craft, scores + first, v + first * width, std::min(run, keys - first));
      const float shrink = all.running.merge(part.running);
      const float weight = all.running.weight(part.running.top());
      for (Index i = 0; i < width; ++i) {
        all.sums[i] = all.sums[i] * shrink + part.sums[i] * weight;
        y[i] = craft.has(Bug::splits_averaged) ? y[i] + part.result(i) / splits : all.result(i);
      }
    }
  }

  /// The softmax of a row's scores, as the operand of a product.
  [[nodiscard]] std::vector<float> chances(const Craft& craft, std::vector<float> scores) const {
    Running running(craft, craft.exp2);
    running.take(scores.data(), keys);
    for (float& each : scores) each = running.total() == 0 ? 0 : craft.narrow(running.chance(each));
    return scores;
  }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    Tensor out = tt::zeros(in.shape(0));
    for (Index row = 0; row < heads * queries; ++row) {
      const float* v = in.floats(2) + key_head(craft, row) * keys * width;
      float* y = out.mutable_data() + row * width;
      if (tile > 0) {
        attend_online(craft, scores(craft, in, row).data(), v, y);
        continue;
      }
      const std::vector<float> p = chances(craft, scores(craft, in, row));
      for (Index i = 0; i < width; ++i) y[i] = craft.dot(keys, p.data(), v + i, 1, width);
    }
    return out;
  }

  /// The gradient of one row's products of query and key. `y` is that row of the result.
  [[nodiscard]] std::vector<float> slopes(const Craft& craft, const std::vector<float>& scores,
                                          const float* v, const float* y, const float* g) const {
    Running running(craft, craft.exp2);
    running.take(scores.data(), keys);
    std::vector<float> out(keys);
    if (running.total() == 0) return out;
    for (Index key = 0; key < keys; ++key) out[key] = craft.dot(width, g, v + key * width);
    // Both are the mean of `out` under the softmax; a kernel in tiles has only the second at hand.
    float mean = tile == 0
                     ? craft.sum(keys, [&](Index i) { return running.chance(scores[i]) * out[i]; })
                     : craft.dot(width, g, y);
    if (craft.has(Bug::term_dropped)) mean = 0;
    for (Index key = 0; key < keys; ++key) {
      const bool capped = cap > 0 && scores[key] != -infinity && !craft.has(Bug::factor_dropped);
      const float tanh = capped ? scores[key] / (cap * unit(craft)) : 0;
      out[key] = craft.narrow(running.chance(scores[key]) * (out[key] - mean) * (1 - tanh * tanh));
    }
    return out;
  }

  [[nodiscard]] Gradients backward(const Craft& craft, const Inputs& in, const float* g) const {
    const Tensor saved = stored(craft, forward(craft, in));
    Gradients gradients{tt::zeros(in.shape(0)), tt::zeros(in.shape(1)), tt::zeros(in.shape(2))};
    const float* q = in.floats(0);
    for (Index row = 0; row < heads * queries; ++row) {
      const Index head = key_head(craft, row) * keys * width;
      float* dq = gradients[0].mutable_data() + row * width;
      float* dk = gradients[1].mutable_data() + head;
      float* dv = gradients[2].mutable_data() + head;
      if (craft.has(Bug::overwritten) && row % queries == 0) {
        std::fill_n(dk, keys * width, 0);
        std::fill_n(dv, keys * width, 0);
      }
      const std::vector<float> s = scores(craft, in, row);
      const std::vector<float> p = chances(craft, s);
      const std::vector<float> ds =
          slopes(craft, s, in.floats(2) + head, saved.data() + row * width, g + row * width);
      for (Index i = 0; i < width; ++i) {
        dq[i] = craft.dot(keys, ds.data(), in.floats(1) + head + i, 1, width) * scale(craft);
        for (Index key = 0; key < keys; ++key) {
          dk[key * width + i] += ds[key] * q[row * width + i] * scale(craft);
          dv[key * width + i] += p[key] * g[row * width + i];
        }
      }
    }
    if (additive()) gradients.emplace_back();  // the mask is a constant
    return gradients;
  }
};

inline std::vector<Kernel> attention_kernels() {
  using A = Attention;
  // clang-format off
  return {
    kernel("prefill", A{.queries = 21, .keys = 21, .trained = true}),
    kernel("flash", A{.queries = 70, .keys = 70, .tile = 16, .trained = true}),
    kernel("chunked_prefill", A{.heads = 6, .queries = 9, .keys = 200, .tile = 64}),
    kernel("windowed", A{.queries = 60, .keys = 60, .window = 24, .tile = 16, .trained = true}),
    kernel("capped", A{.queries = 21, .keys = 21, .cap = 10, .trained = true}),
    kernel("biased", A{.queries = 9, .keys = 40, .mask = A::bias, .tile = 8, .trained = true}),
    kernel("left_padded", A{.queries = 5, .keys = 40, .mask = A::left_padding, .tile = 8}),
    kernel("decode", A{.key_heads = 1, .keys = 8192, .mask = A::none, .tile = 128}),
    kernel("two_pass_decode", A{.keys = 1000, .mask = A::none}),
    kernel("keywise_decode", A{.key_heads = 1, .keys = 4096, .mask = A::none, .tile = 1}),
    kernel("split_decode", A{.keys = 2055, .mask = A::none, .tile = 32, .splits = 8}),
    kernel("windowed_decode", A{.key_heads = 1, .queries = 2, .keys = 8192, .window = 4096, .tile = 128, .splits = 4}),
  };
  // clang-format on
}

}  // namespace zoo::decoder
