// Causal attention by online softmax, with grouped heads, windows, split keys and a paged cache.
#pragma once

#include "cases.hpp"

namespace held_out::attention {

enum class Fault : std::uint8_t {
  none,
  heads_by_remainder,
  wide_window,
  mask_from_top_left,
  stale_values,
  narrow_normaliser,
  dropped_tile,
  unweighted_merge,
  overwritten_group,
  cap_without_slope,
  window_forgotten,
  whole_last_page,
};

struct Config {
  Format format = f32;
  /// How many keys a query sees, its own included; 0 for all.
  Index window = 0;
  /// Scores become `cap * tanh(score / cap)`; 0 for none.
  float cap = 0;
  Index tile = 32;
  /// Into how many parts a query's keys are split, to be merged afterwards.
  Index splits = 1;
  Fault fault = Fault::none;
};

/// Queries are [heads, queries, dim], and are the last of keys that are [kv_heads, keys, dim].
struct Sizes {
  Index heads;
  Index queries;
  Index kv_heads;
  Index keys;
  Index dim = 64;

  static Sizes of(const Tensor& q, const Tensor& k) {
    return {q.size(0), q.size(1), k.size(0), k.size(1), q.size(2)};
  }

  /// Where a query head's keys and values start.
  [[nodiscard]] Index cache_offset(Index head, Fault fault) const {
    const Index group = heads / kv_heads;
    return (fault == Fault::heads_by_remainder ? head % kv_heads : head / group) * keys * dim;
  }

  /// The first key that a query sees, and the one after its last.
  [[nodiscard]] std::pair<Index, Index> visible(Index query, const Config& c) const {
    const Index cached = c.fault == Fault::mask_from_top_left ? 0 : keys - queries;
    const Index end = std::clamp<Index>(cached + query + 1, 0, keys);
    const Index window = c.fault == Fault::wide_window ? c.window + 1 : c.window;
    return {c.window == 0 ? 0 : std::max<Index>(end - window, 0), end};
  }
};

inline float score(const float* q, const float* k, Index dim, float cap) {
  const float scaled = dot(q, k, dim) / std::sqrt(real(dim));
  return cap == 0 ? scaled : cap * std::tanh(scaled / cap);
}

/// One query's softmax and weighted values over some of its keys, relative to their peak score.
struct Partial {
  explicit Partial(Index dim) : values(dim) {}

  void raise_peak(float candidate, Fault fault) {
    if (candidate <= peak) return;
    const float shrink = std::exp(peak - candidate);
    peak = candidate;
    sum *= shrink;
    if (fault == Fault::stale_values) return;
    for (float& value : values) value *= shrink;
  }

  void merge(const Partial& other, Fault fault) {
    if (other.sum == 0) return;
    float weight = 1;
    if (fault != Fault::unweighted_merge) {
      raise_peak(other.peak, Fault::none);
      weight = std::exp(other.peak - peak);
    }
    sum += weight * other.sum;
    add_scaled(values.data(), weight, other.values.data(), std::ssize(values));
  }

  void finish(float* out) const {
    for (const float value : values) *out++ = sum == 0 ? 0 : value / sum;
  }

  float peak = -infinity;
  float sum = 0;
  std::vector<float> values;
};

inline Partial attend(const float* q, const float* k, const float* v, Index keys, Index dim,
                      const Config& c) {
  Partial partial(dim);
  std::vector<float> scores(c.tile);
  if (c.fault == Fault::dropped_tile) keys -= keys % c.tile;
  for (Index start = 0; start < keys; start += c.tile) {
    const Index count = std::min(c.tile, keys - start);
    for (Index j = 0; j < count; ++j) scores[j] = score(q, k + (start + j) * dim, dim, c.cap);
    partial.raise_peak(*std::max_element(scores.begin(), scores.begin() + count), c.fault);
    for (Index j = 0; j < count; ++j) {
      const float weight = std::exp(scores[j] - partial.peak);
      partial.sum += weight;
      if (c.fault == Fault::narrow_normaliser) partial.sum = c.format(partial.sum);
      add_scaled(partial.values.data(), c.format(weight), v + (start + j) * dim, dim);
    }
  }
  return partial;
}

inline void forward(float* out, float* peaks, float* sums, const float* q, const float* k,
                    const float* v, const Sizes& n, const Config& c) {
  for (Index row = 0; row < n.heads * n.queries; ++row, q += n.dim, out += n.dim) {
    const auto [first, end] = n.visible(row % n.queries, c);
    const Index length = (end - first + c.splits - 1) / c.splits;
    Partial total(n.dim);
    for (Index start = first; start < end; start += length) {
      const Index at = n.cache_offset(row / n.queries, c.fault) + start * n.dim;
      total.merge(attend(q, k + at, v + at, std::min(length, end - start), n.dim, c), c.fault);
    }
    total.finish(out);
    peaks[row] = total.peak;
    sums[row] = total.sum;
  }
}

/// Recomputes the probabilities, and adds to the three gradients.
inline void backward(float* dq, float* dk, float* dv, const float* dy, const float* y,
                     const float* peaks, const float* sums, const float* q, const float* k,
                     const float* v, const Sizes& n, const Config& c) {
  const Index dim = n.dim;
  for (Index row = 0; row < n.heads * n.queries; ++row, q += dim, dq += dim, y += dim, dy += dim) {
    const Index offset = n.cache_offset(row / n.queries, c.fault);
    if (c.fault == Fault::overwritten_group && row % n.queries == 0) {
      std::fill_n(dk + offset, n.keys * dim, 0.0F);
      std::fill_n(dv + offset, n.keys * dim, 0.0F);
    }
    const auto [first, end] = n.visible(row % n.queries, c);
    const float expected = dot(dy, y, dim);
    for (Index key = c.fault == Fault::window_forgotten ? 0 : first; key < end; ++key) {
      const Index at = offset + key * dim;
      const float s = score(q, k + at, dim, c.cap);
      const float p = std::exp(s - peaks[row]) / sums[row];
      float ds = p * (dot(dy, v + at, dim) - expected);
      if (c.cap != 0 && c.fault != Fault::cap_without_slope) ds *= 1 - (s / c.cap) * (s / c.cap);
      ds = c.format(ds) / std::sqrt(real(dim));
      add_scaled(dv + at, c.format(p), dy, dim);
      add_scaled(dk + at, ds, q, dim);
      add_scaled(dq, ds, k + at, dim);
    }
  }
}

/// One token's heads attend to the first `length` keys of the pages that `table` lists.
inline void paged_forward(float* out, const float* q, const float* k, const float* v,
                          const Index* table, Index length, Index page, Rows heads,
                          const Config& c) {
  const Index dim = heads.width;
  for (Index head = 0; head < heads.count; ++head, q += dim, out += dim) {
    Partial total(dim);
    for (Index start = 0; start < length; start += page) {
      const Index at = table[start / page] * page * dim;
      const Index count = c.fault == Fault::whole_last_page ? page : std::min(page, length - start);
      total.merge(attend(q, k + at, v + at, count, dim, c), c.fault);
    }
    total.finish(out);
  }
}

inline constexpr const char* preamble = R"(
def visible(q, k, window):
    queries, keys = q.shape[-2], k.shape[-2]
    mask = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)
    return mask.triu(keys - queries - window + 1) if window else mask

def capped_attention(q, k, v, mask, cap):
    k, v = (t.repeat_interleave(q.shape[0] // t.shape[0], dim=0) for t in (k, v))
    scores = cap * torch.tanh(q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1]) / cap)
    return scores.masked_fill(~mask, float("-inf")).softmax(-1) @ v
)";

inline std::string expression(const Config& c) {
  const std::string mask = python("visible({0}, {1}, ", c.window, ")");
  if (c.cap != 0) return python("capped_attention({0}, {1}, {2}, ", mask, ", ", c.cap, ")");
  return python("F.scaled_dot_product_attention({0}, {1}, {2}, ", mask, ", enable_gqa=True)");
}

inline Op flash(const Config& c) {
  Op op{.name = "flash_attention",
        .torch = expression(c),
        .preamble = preamble,
        .precision = c.format.precision};
  op.forward = [c](Context& in) {
    const Tensor q = c.format(in.input(0));
    const Tensor k = c.format(in.input(1));
    const Tensor out = tt::empty(q.shape());
    const Tensor peaks = tt::empty({Rows(q).count});
    const Tensor sums = tt::empty(peaks.shape());
    forward(out.mutable_data(), peaks.mutable_data(), sums.mutable_data(), q.data(), k.data(),
            c.format(in.input(2)).data(), Sizes::of(q, k), c);
    in.save(peaks);
    in.save(sums);
    return c.format(out);
  };
  op.backward = [c](const Context& in, const Tensor& dy) {
    const Tensor q = c.format(in.input(0));
    const Tensor k = c.format(in.input(1));
    const Tensor dq = tt::zeros(q.shape());
    const Tensor dk = tt::zeros(k.shape());
    const Tensor dv = tt::zeros(k.shape());
    backward(dq.mutable_data(), dk.mutable_data(), dv.mutable_data(), c.format(dy).data(),
             in.output().data(), in.saved(0).data(), in.saved(1).data(), q.data(), k.data(),
             c.format(in.input(2)).data(), Sizes::of(q, k), c);
    return std::vector{c.format(dq), c.format(dk), c.format(dv)};
  };
  return op;
}

inline constexpr const char* paged_preamble = R"(
def paged_attention(q, k_pages, v_pages, table, length):
    k, v = (pages[table].flatten(0, 1)[: int(length)] for pages in (k_pages, v_pages))
    return torch.softmax(q @ k.T * q.shape[-1] ** -0.5, dim=-1) @ v
)";

inline Op paged(const Config& c) {
  Op op{.name = "paged_attention",
        .torch = "paged_attention({0}, {1}, {2}, {3}, {4})",
        .preamble = paged_preamble,
        .precision = c.format.precision};
  op.forward = [c](Context& in) {
    const Tensor q = c.format(in.input(0));
    const Tensor k = c.format(in.input(1));
    const auto table = in.input<Index>(3);
    const Index page = k.size(1);
    const Index length = std::min(in.input<Index>(4).item(), table.numel() * page);
    const Tensor out = tt::empty(q.shape());
    paged_forward(out.mutable_data(), q.data(), k.data(), c.format(in.input(2)).data(),
                  table.data(), length, page, Rows(q), c);
    return c.format(out);
  };
  return op;
}

/// `sharpness` is the deviation of the scores.
inline Graph sized(const Sizes& n, double sharpness = 1) {
  return [=](const Op& op, Inputs make) {
    const Variable q = make.hidden({n.heads, n.queries, n.dim}, sharpness);
    const Variable k = make.hidden({n.kv_heads, n.keys, n.dim});
    return op(q, k, make.hidden({n.kv_heads, n.keys, n.dim}));
  };
}

inline Graph in_pages(Index length) {
  return [=](const Op& op, Inputs make) {
    constexpr Index page = 16;
    const Index pages = length / page + 4;
    const Variable q = make.hidden({8, 64});
    const Variable k = make.hidden({pages, page, 64});
    const Variable v = make.hidden({pages, page, 64});
    return op(q, k, v, tt::randperm(pages), tt::full<Index>({1}, length));
  };
}

inline Cases cases() {
  using enum Fault;
  return {
      correct("attention-capped", flash({.cap = 20, .tile = 16}), sized({4, 37, 2, 37, 32}, 2)),
      correct("attention-window", flash({.format = bf16, .window = 48}), sized({4, 96, 1, 96})),
      correct("attention-long", forward_only(flash({.tile = 128})), sized({4, 3, 2, 4099}, 2)),
      correct("attention-long-split", forward_only(flash({.format = f16, .splits = 8})),
              sized({4, 1, 1, 8192}, 1.5)),
      correct("paged-decode", paged({.format = bf16}), in_pages(700)),
      forward_fault("attention-head-map", flash({.format = bf16, .fault = heads_by_remainder}),
                    sized({8, 16, 2, 16}),
                    "A query head finds its key head by a remainder instead of by a quotient."),
      forward_fault("attention-window-edge",
                    flash({.format = f16, .window = 256, .fault = wide_window}),
                    sized({4, 8, 2, 1024}), "The sliding window holds one key too many."),
      forward_fault("attention-cache-mask", flash({.fault = mask_from_top_left}),
                    sized({4, 8, 4, 40, 32}),
                    "The causal mask ignores the cached keys that come before the queries."),
      forward_fault("attention-rescale", flash({.fault = stale_values}), sized({2, 48, 2, 48, 32}),
                    "The weighted values are not rescaled when a tile raises the running maximum."),
      forward_fault("attention-long-normaliser",
                    flash({.format = bf16, .fault = narrow_normaliser}), sized({2, 2, 1, 4096}),
                    "The softmax denominator is summed in bfloat16, and loses its small terms."),
      forward_fault("attention-long-tail", flash({.tile = 64, .fault = dropped_tile}),
                    sized({2, 1, 1, 8130}), "The keys after the last full tile are skipped."),
      forward_fault("attention-long-merge",
                    flash({.format = f16, .splits = 4, .fault = unweighted_merge}),
                    sized({4, 1, 1, 8192}),
                    "The splits of the keys are added without being brought to a common maximum."),
      backward_fault("attention-group-sum", flash({.format = bf16, .fault = overwritten_group}),
                     sized({4, 24, 2, 24}),
                     "Each head of a group overwrites the key and value gradients of the others."),
      backward_fault("attention-cap-slope", flash({.cap = 50, .fault = cap_without_slope}),
                     sized({2, 32, 2, 32, 32}),
                     "The gradient of the scores omits the derivative of the tanh cap."),
      backward_fault("attention-window-gradient",
                     flash({.format = f16, .window = 64, .fault = window_forgotten}),
                     sized({2, 72, 1, 72, 32}),
                     "The backward kernel applies the causal mask but not the sliding window."),
      forward_fault("paged-last-page", paged({.format = f16, .fault = whole_last_page}),
                    in_pages(1021),
                    "It attends to all of the last page, including the slots past the length."),
  };
}

}  // namespace held_out::attention
