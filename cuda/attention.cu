// Attention, a tile of its scores at a time.
//
// A tile is a band of queries of several heads, against the keys that they see. cuBLAS fills it
// with scores, a team turns each row into weights, and cuBLAS multiplies those by the values. The
// gradient makes each tile again. So memory does not grow with the square of the length, and under
// a causal mask most of the hidden half is never computed.
#include "exponential_sum.cuh"
#include "operand.hpp"
#include "table.hpp"
#include "team.cuh"

namespace tinytensor::detail::gpu {
namespace {

struct Tile {
  Index first_head;
  Index heads;
  Index first_query;
  Index queries;
  /// It has keys 0 to `keys - 1`.
  Index keys;

  template <class T>
  [[nodiscard]] Matrices<T> in(T* memory) const {
    return {memory, keys, 1, queries * keys};
  }
  /// Its part of matrices with a row for each query.
  template <class T>
  [[nodiscard]] Matrices<T> queries_of(Matrices<T> all) const {
    all.data += first_head * all.batch_stride + first_query * all.row_stride;
    return all;
  }
  template <class T>
  [[nodiscard]] Matrices<T> keys_of(Matrices<T> all) const {
    all.data += first_head * all.batch_stride;
    return all;
  }
};

/// Cuts the scores into tiles that fit the workspace.
template <class T>
class Tiling {
 public:
  Tiling(const Gpu& gpu, const kernel::AttentionOperands<T>& job) : job_(job) {
    const Index rows = std::max<Index>(gpu.workspace_bytes() / (job.keys * Index{sizeof(T)}), 1);
    band_ = std::min({rows, job.queries, job.causal ? causal_band : job.queries});
    heads_ = std::min(rows / band_, job.batch.numel());
  }

  [[nodiscard]] Index largest_tile() const { return heads_ * band_ * job_.keys; }

  /// Calls `visit(tile, whether it is its heads' first)`. That one has all the keys, so it can
  /// write their gradients, to which the others add.
  template <class Visit>
  void for_each(Visit visit) const {
    const Index all_heads = job_.batch.numel();
    for (Index head = 0; head < all_heads; head += heads_) {
      for (Index query = (job_.queries - 1) / band_ * band_; query >= 0; query -= band_) {
        const Index end = std::min(query + band_, job_.queries);
        const bool first = end == job_.queries;
        const Index keys = job_.causal && !first ? std::min(end, job_.keys) : job_.keys;
        visit(Tile{head, std::min(heads_, all_heads - head), query, end - query, keys}, first);
      }
    }
  }

 private:
  /// A narrower band would skip more of the hidden half, in products too small to fill the GPU.
  static constexpr Index causal_band = 256;

  const kernel::AttentionOperands<T>& job_;
  Index band_;
  Index heads_;
};

/// One row of something with an element for each query and key. `data` may be null.
template <class T>
struct MaskRow {
  T* data;
  Index step;

  TINYTENSOR_DEVICE T& operator[](Index key) const { return data[key * step]; }
};

template <class T>
class Mask {
 public:
  Mask(const kernel::Heads<T>& mask, const Shape& batch) : data_(mask.data) {
    if (data_ == nullptr) return;
    for (int d = batch.rank() - 1; d >= 0; --d) {
      heads_.add_dimension(batch[d], Walk<1>::Offsets{mask.strides[d]});
    }
    query_step_ = mask.strides[-2];
    key_step_ = mask.strides[-1];
  }

  [[nodiscard]] TINYTENSOR_DEVICE MaskRow<T> row(Index head, Index query) const {
    if (data_ == nullptr) return {nullptr, 0};
    return {data_ + heads_(head)[0] + query * query_step_, key_step_};
  }

 private:
  T* data_;
  Walk<1> heads_;
  Index query_step_ = 0;
  Index key_step_ = 0;
};

/// What a kernel needs to know of the rows of a tile.
template <class T>
struct Rows {
  Tile tile;
  Teams teams;
  Divisor by_queries;
  T scale;
  T gain;
  bool causal;
  Mask<const T> bias;
  Mask<const bool> allowed;
  Mask<const bool> kept;

  Rows(const kernel::AttentionOperands<T>& job, const Tile& part)
      : tile(part),
        teams(tile.heads * tile.queries, tile.keys),
        by_queries(tile.queries),
        scale(job.scale),
        gain(job.gain),
        causal(job.causal),
        bias(job.bias, job.batch),
        allowed(job.allowed, job.batch),
        kept(job.kept, job.batch) {}

  /// The head and the query of a team's row.
  [[nodiscard]] TINYTENSOR_DEVICE Divisor::Result place_of(const Team& team) const {
    const auto [head, query] = by_queries.divide(team.task);
    return {tile.first_head + head, tile.first_query + query};
  }
};

// Never fused into a later sum, so that the largest scaled score minus itself is 0.
TINYTENSOR_DEVICE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
TINYTENSOR_DEVICE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

/// Turns a row of scores into weights, before dropout.
template <bool Masked, class T>
TINYTENSOR_DEVICE void weigh(const Team& team, const Rows<T>& rows, Index head, Index query,
                             T* scores) {
  using Sum = ExponentialSum<T>;
  const MaskRow<const T> bias = rows.bias.row(head, query);
  const MaskRow<const bool> allowed = rows.allowed.row(head, query);
  const auto score = [&](Index k) {
    const T scaled = rounded_product(scores[k], rows.scale);
    if (Masked && bias.data != nullptr) return scaled + bias[k];
    if (Masked && allowed.data != nullptr && !allowed[k]) return scaled + Sum::none().largest;
    return scaled;
  };
  const Index seen = rows.causal ? least(query + 1, rows.tile.keys) : rows.tile.keys;
  const Sum sum = team.sum(seen, Sum::none(), [&](Index k) { return Sum::of(score(k)); });
  const bool sees_none = sum.largest == Sum::none().largest && !std::isnan(sum.rest);
  const Index weighed = sees_none ? 0 : seen;
  const T share = 1 / sum.total();
  team.write(scores, rows.tile.keys, [&](Index k) {
    return k < weighed ? std::exp(score(k) - sum.largest) * share : T{0};
  });
}

/// `x` at one key, after dropout.
template <bool Masked, class T>
TINYTENSOR_DEVICE T dropped(T x, const MaskRow<const bool>& kept, Index key, T gain) {
  return Masked && kept.data != nullptr ? x * (kept[key] ? gain : T{0}) : x;
}

template <class T, bool Masked>
TINYTENSOR_SIZED_KERNEL(Masked || sizeof(T) > 4)
weights_kernel(const Rows<T> rows, T* tile) {
  for (const Team team : rows.teams) {
    const Divisor::Result at = rows.place_of(team);
    T* const weights = tile + team.task * rows.tile.keys;
    weigh<Masked>(team, rows, at.quotient, at.remainder, weights);
    const MaskRow<const bool> kept = rows.kept.row(at.quotient, at.remainder);
    if (!Masked || kept.data == nullptr) continue;
    team.write(weights, rows.tile.keys,
               [&](Index k) { return dropped<Masked>(weights[k], kept, k, rows.gain); });
  }
}

/// Turns scores into weights as `weights_kernel` does, and the gradient of those into the scores'.
/// Raising one score takes weight from the others, so it gains what its gradient has over the mean.
template <class T, bool Masked>
TINYTENSOR_SIZED_KERNEL(Masked || sizeof(T) > 4)
gradient_kernel(const Rows<T> rows, const Mask<T> for_bias, T* tile, T* gradients) {
  const Index keys = rows.tile.keys;
  for (const Team team : rows.teams) {
    const Divisor::Result at = rows.place_of(team);
    T* const weights = tile + team.task * keys;
    T* const gradient = gradients + team.task * keys;
    weigh<Masked>(team, rows, at.quotient, at.remainder, weights);
    const MaskRow<const bool> kept = rows.kept.row(at.quotient, at.remainder);
    const auto upstream = [&](Index k) { return dropped<Masked>(gradient[k], kept, k, rows.gain); };
    const T mean = team.sum(keys, T{0}, [&](Index k) { return upstream(k) * weights[k]; });
    const auto of_score = [&](Index k) { return (upstream(k) - mean) * weights[k]; };
    T* const bias_row = Masked ? for_bias.row(at.quotient, at.remainder).data : nullptr;
    if (bias_row != nullptr) team.write(bias_row, keys, of_score);
    team.write(gradient, keys, [&](Index k) { return of_score(k) * rows.scale; });
    if (!Masked || kept.data == nullptr) continue;
    team.write(weights, keys,
               [&](Index k) { return dropped<Masked>(weights[k], kept, k, rows.gain); });
  }
}

template <class T>
bool is_masked(const kernel::AttentionOperands<T>& job) {
  return job.bias.data != nullptr || job.allowed.data != nullptr || job.kept.data != nullptr;
}

template <class T>
BlasOperand<T> readable(Gpu& gpu, const Shape& batch, const kernel::Heads<const T>& heads,
                        Pair size) {
  return {gpu, heads.data, joined(batch, {size.height, size.width}), heads.strides, size};
}

template <class T>
BlasResult<T> writable(Gpu& gpu, const Shape& batch, const kernel::Heads<T>& heads, Pair size) {
  return {gpu, heads.data, joined(batch, {size.height, size.width}), heads.strides};
}

/// Fills a tile with the products of each query's row of `left` with each key's row of `right`.
template <class T>
void fill_tile(Gpu& gpu, const Tile& tile, const BlasOperand<T>& left, const BlasOperand<T>& right,
               Index features, T* memory) {
  if (features == 0)
    return fill_rows<T>(gpu, memory, tile.heads * tile.queries, tile.keys, nullptr);
  multiply<T>(gpu, {tile.queries, tile.keys, features, tile.heads},
              tile.queries_of(left.matrices()), tile.keys_of(right.matrices()).transposed(),
              tile.in(memory));
}

/// Gives each query of a tile the sum of the keys' rows, weighted by the tile's elements.
template <class T>
void sum_over_keys(Gpu& gpu, const Tile& tile, const T* memory, const BlasOperand<T>& rows,
                   Index features, const BlasResult<T>& result) {
  if (!result.wanted()) return;
  multiply<T>(gpu, {tile.queries, features, tile.keys, tile.heads}, tile.in(memory),
              tile.keys_of(rows.matrices()), tile.queries_of(result.matrices()));
}

template <class T>
void sum_over_queries(Gpu& gpu, const Tile& tile, const T* memory, const BlasOperand<T>& rows,
                      Index features, const BlasResult<T>& result, bool accumulate) {
  if (!result.wanted()) return;
  multiply<T>(gpu, {tile.keys, features, tile.queries, tile.heads}, tile.in(memory).transposed(),
              tile.queries_of(rows.matrices()), tile.keys_of(result.matrices()), accumulate);
}

template <class T>
struct Inputs {
  BlasOperand<T> query;
  BlasOperand<T> key;
  BlasOperand<T> value;

  Inputs(Gpu& gpu, const kernel::AttentionOperands<T>& job)
      : query(readable(gpu, job.batch, job.query, {job.queries, job.features})),
        key(readable(gpu, job.batch, job.key, {job.keys, job.features})),
        value(readable(gpu, job.batch, job.value, {job.keys, job.value_features})) {}
};

template <class T>
void run(Gpu& gpu, const kernel::Attention<T>& attention) {
  const kernel::AttentionOperands<T>& job = attention.operands;
  const Inputs<T> in(gpu, job);
  const auto out = writable(gpu, job.batch, attention.out, {job.queries, job.value_features});
  const Tiling<T> tiling(gpu, job);
  const Workspace<T> weights(gpu, tiling.largest_tile());
  tiling.for_each([&](const Tile& tile, bool /*first*/) {
    fill_tile(gpu, tile, in.query, in.key, job.features, weights.data());
    const Rows<T> rows(job, tile);
    launch(gpu, rows.teams.threads(),
           is_masked(job) ? weights_kernel<T, true> : weights_kernel<T, false>, rows,
           weights.data());
    sum_over_keys(gpu, tile, weights.data(), in.value, job.value_features, out);
  });
  out.finish();
}

template <class T>
void run(Gpu& gpu, const kernel::AttentionGradient<T>& asked) {
  const kernel::AttentionOperands<T>& job = asked.operands;
  const Inputs<T> in(gpu, job);
  const auto upstream = readable(gpu, job.batch, asked.upstream, {job.queries, job.value_features});
  const auto for_query = writable(gpu, job.batch, asked.for_query, {job.queries, job.features});
  const auto for_key = writable(gpu, job.batch, asked.for_key, {job.keys, job.features});
  const auto for_value = writable(gpu, job.batch, asked.for_value, {job.keys, job.value_features});
  const Tiling<T> tiling(gpu, job);
  const Workspace<T> weights(gpu, tiling.largest_tile());
  const Workspace<T> gradient(gpu, tiling.largest_tile());
  tiling.for_each([&](const Tile& tile, bool first) {
    fill_tile(gpu, tile, in.query, in.key, job.features, weights.data());
    fill_tile(gpu, tile, upstream, in.value, job.value_features, gradient.data());
    const Rows<T> rows(job, tile);
    launch(gpu, rows.teams.threads(),
           is_masked(job) ? gradient_kernel<T, true> : gradient_kernel<T, false>, rows,
           Mask<T>(asked.for_bias, job.batch), weights.data(), gradient.data());
    sum_over_keys(gpu, tile, gradient.data(), in.key, job.features, for_query);
    sum_over_queries(gpu, tile, gradient.data(), in.query, job.features, for_key, !first);
    sum_over_queries(gpu, tile, weights.data(), upstream, job.value_features, for_value, !first);
  });
  for_query.finish();
  for_key.finish();
  for_value.finish();
}

}  // namespace

void run_family(Gpu& gpu, kernel::OneOf<kernel::Attentions> job) {
  job.visit([&](const auto& chosen) { run(gpu, chosen); });
}

}  // namespace tinytensor::detail::gpu
