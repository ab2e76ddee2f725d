// Attention on the CPU, a block of one head's queries at a time. The block's weights stay in the
// cache from each product to the next, and a causal block skips the keys that none of it sees.
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "tinytensor/backend/attention.hpp"
#include "tinytensor/backend/cpu/math.hpp"
#include "tinytensor/backend/cpu/matmul.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/softmax.hpp"
#include "tinytensor/backend/cpu/vectorized.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Scales the first `seen` scores, and returns the largest. The other scores in their last vector
/// become minus infinity.
template <class P, class T>
TINYTENSOR_INLINE T scale_scores(T* row, Index keys, Index seen, T scale) {
  const P none = -std::numeric_limits<T>::infinity();
  P largest = none;
  for (Index i = 0; i < seen; i += P::width) {
    P score = P::load(row + i, keys - i) * scale;
    if (seen - i < P::width) score = where(P(1).first(seen - i) > 0, score, none);
    score.store(row + i, keys - i);
    largest = maximum(score, largest);
  }
  return max_lanes(largest);
}

/// Replaces the first `seen` scores with `exp(score - shift)`, and returns their sum.
template <class P, class T>
TINYTENSOR_INLINE T exponentiate_scores(T* row, Index keys, Index seen, T shift) {
  P total = 0;
  for (Index i = 0; i < seen; i += P::width) {
    const P exponential =
        exp_of_nonpositive(P::load(row + i, keys - i, -std::numeric_limits<T>::infinity()) - shift);
    total = total + exponential;
    exponential.store(row + i, keys - i);
  }
  return sum_lanes(total);
}

/// Turns dense rows of scores into `softmax(scale * scores)`. The first row sees `first_seen` keys,
/// and each row one more, up to all. Keys not seen get 0, as does a whole row of minus infinity.
///
/// Within a row each pass waits for the one before. So a pass takes a few rows in turn, and the
/// processor overlaps them.
template <class T>
void scores_to_weights(T* scores, Index row_count, Index keys, Index first_seen, T scale) {
  parallel_for(row_count, 50 + 2 * keys, [&](Index begin, Index end) {
    vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
      constexpr Index group = 8;
      std::array<Index, group> seen{};
      std::array<T, group> largest{};
      std::array<T, group> factor{};
      for (Index first = begin; first < end; first += group) {
        T* const rows = scores + first * keys;
        const Index count = std::min(group, end - first);
        for (Index r = 0; r < count; ++r) {
          seen[r] = std::min(first_seen + first + r, keys);
          largest[r] = scale_scores<P>(rows + r * keys, keys, seen[r], scale);
        }
        for (Index r = 0; r < count; ++r) {
          if (largest[r] == -std::numeric_limits<T>::infinity()) seen[r] = 0;
          factor[r] = 1 / exponentiate_scores<P>(rows + r * keys, keys, seen[r], largest[r]);
        }
        for (Index r = 0; r < count; ++r) {
          T* const row = rows + r * keys;
          for (Index i = 0; i < keys; i += P::width) {
            (i < seen[r] ? P::load(row + i, keys - i) * factor[r] : P(0)).store(row + i, keys - i);
          }
        }
      }
    });
  });
}

/// A strided matrix, or nothing if `data` is null.
template <class T>
struct MatrixView {
  T* data;
  Index rows;
  Index columns;
  Index row_stride;
  Index column_stride;

  [[nodiscard]] T* row(Index index) const { return data + index * row_stride; }
  [[nodiscard]] MatrixView transposed() const {
    return {data, columns, rows, column_stride, row_stride};
  }
};

/// `c = a b`, or `c += a b`, where the rows of `c` are dense.
template <class T, class A, class B>
void multiply_into(const MatrixView<T>& c, const MatrixView<A>& a, const MatrixView<B>& b,
                   bool accumulate = false) {
  if (c.rows == 1 && !accumulate) {
    // One query, as in decoding: Matmul has loops for a single row.
    return run(Matmul<T>{1,
                         c.columns,
                         a.columns,
                         {a.data, a.row_stride, a.column_stride},
                         {b.data, b.row_stride, b.column_stride},
                         nullptr,
                         c.data,
                         1,
                         {}});
  }
  multiply<T>({.a = a.data,
               .a_rows = {a.rows, a.row_stride},
               .a_depth = {a.columns, a.column_stride},
               .b = b.data,
               .b_depth = {b.rows, b.row_stride},
               .b_columns = {b.columns, b.column_stride},
               .c = c.data,
               .c_rows = {c.rows, c.row_stride},
               .accumulate = accumulate});
}

/// Some neighbouring queries of one head, and the keys that any of them sees.
template <class T>
struct QueryBlock {
  const AttentionOperands<T>& operands;
  Index head;
  Index first;
  Index queries;
  Index keys;

  /// This block's part of an operand that has a row for each query.
  template <class Element>
  [[nodiscard]] MatrixView<Element> by_query(const Heads<Element>& heads, Index columns) const {
    return part(heads, first, queries, columns);
  }

  /// The same for one that has a row for each key.
  template <class Element>
  [[nodiscard]] MatrixView<Element> by_key(const Heads<Element>& heads, Index columns) const {
    return part(heads, 0, keys, columns);
  }

  /// A dense matrix with a number for each query and key.
  template <class Element>
  [[nodiscard]] MatrixView<Element> in(Element* room) const {
    return {room, queries, keys, keys, 1};
  }

  [[nodiscard]] bool keeps_weights() const { return operands.keys <= most_keys_with_kept_weights; }

  /// Where this block's weights are kept, if they are.
  template <class Element>
  [[nodiscard]] Element* place_in(Element* statistics) const {
    return statistics + (head * operands.queries + first) * operands.keys;
  }

  /// Computes the weights, before dropout.
  void weigh(const MatrixView<T>& weights) const {
    multiply_into(weights, by_query(operands.query, operands.features),
                  by_key(operands.key, operands.features).transposed());
    const bool masked = operands.bias.data != nullptr || operands.allowed.data != nullptr;
    if (operands.bias.data != nullptr) scale_and_add_bias(weights);
    if (operands.allowed.data != nullptr) scale_and_hide(weights);
    scores_to_weights(weights.data, queries, keys, operands.causal ? first + 1 : keys,
                      masked ? T{1} : operands.scale);
  }

  /// The weights, or their gradient, after dropout. If there is any, they are written to `room`,
  /// which may be where they are.
  [[nodiscard]] MatrixView<const T> dropped(const T* weights, T* room) const {
    if (operands.kept.data == nullptr) return in(weights);
    const std::array<T, 2> factors{0, operands.gain};
    combine(room, weights, by_query(operands.kept, keys),
            [&factors](T weight, bool kept) { return weight * factors[kept ? 1 : 0]; });
    return in<const T>(room);
  }

 private:
  template <class Element>
  [[nodiscard]] MatrixView<Element> part(const Heads<Element>& heads, Index top, Index rows,
                                         Index columns) const {
    const Shape& batch = operands.batch;
    Index offset = top * heads.strides[-2];
    Index rest = head;
    for (int d = batch.rank() - 1; d >= 0; rest /= batch[d--]) {
      offset += rest % batch[d] * heads.strides[d];
    }
    return {heads.data + offset, rows, columns, heads.strides[-2], heads.strides[-1]};
  }

  /// Writes `function(score, its element of the mask)` for each of the dense scores.
  template <class Element, class Function>
  static void combine(T* out, const T* scores, const MatrixView<Element> mask,
                      const Function function) {
    for (Index i = 0; i < mask.rows; ++i, out += mask.columns, scores += mask.columns) {
      const Element* const row = mask.row(i);
      for (Index j = 0; j < mask.columns; ++j) {
        out[j] = function(scores[j], row[j * mask.column_stride]);
      }
    }
  }

  void scale_and_hide(const MatrixView<T>& scores) const {
    static constexpr std::array<T, 2> biases{-std::numeric_limits<T>::infinity(), 0};
    combine(scores.data, scores.data, by_query(operands.allowed, keys),
            [scale = operands.scale](T score, bool seen) {
              return score * scale + biases[seen ? 1 : 0];
            });
  }

  void scale_and_add_bias(const MatrixView<T>& scores) const {
    const MatrixView<const T> bias = by_query(operands.bias, keys);
    const T scale = operands.scale;
    if (bias.column_stride != 1) {
      return combine(scores.data, scores.data, bias,
                     [scale](T score, T added) { return score * scale + added; });
    }
    vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index i = 0; i < scores.rows; ++i) {
        for (Index j = 0; j < scores.columns; j += P::width) {
          const Index lanes = scores.columns - j;
          fma(P::load(scores.row(i) + j, lanes), scale, P::load(bias.row(i) + j, lanes))
              .store(scores.row(i) + j, lanes);
        }
      }
    });
  }
};

/// Calls `visit(block, room)` for every block, with room for `matrices` matrices of its weights.
/// Threads share out the heads. A head's last block comes first, and has all the keys.
template <class T, class Visit>
void for_each_query_block(const AttentionOperands<T>& operands, Index matrices,
                          const Visit& visit) {
  // Each block packs the keys and values anew, so blocks are small only where that skips keys.
  const Index step = even_step(operands.queries, operands.causal ? most_rows : 2 * most_rows, 24);
  const Index features = operands.features + operands.value_features;
  const Index cost = matrices * product_cost(operands.queries, operands.keys, features);
  parallel_for(operands.batch.numel(), cost, [&](Index begin, Index end) {
    const Scratch<T> room(matrices * step * operands.keys);
    for (Index head = begin; head < end; ++head) {
      for (Index first = (operands.queries - 1) / step * step; first >= 0; first -= step) {
        const Index stop = std::min(first + step, operands.queries);
        const bool skips = operands.causal && stop < operands.queries;
        const Index keys = skips ? std::min(stop, operands.keys) : operands.keys;
        visit(QueryBlock<T>{operands, head, first, stop - first, keys}, room.data());
      }
    }
  });
}

template <class T>
void run(const Attention<T>& job) {
  const AttentionOperands<T>& operands = job.operands;
  for_each_query_block(operands, 1, [&](const QueryBlock<T>& block, T* room) {
    T* const weights = block.keeps_weights() ? block.place_in(job.statistics) : room;
    block.weigh(block.in(weights));
    multiply_into(block.by_query(job.out, operands.value_features), block.dropped(weights, room),
                  block.by_key(operands.value, operands.value_features));
  });
}

/// A block's share of the gradients that pass through the softmax: all but the value's.
template <class T>
void add_score_gradients(const AttentionGradient<T>& job, const QueryBlock<T>& block,
                         const MatrixView<const T>& weights, const MatrixView<T>& gradient,
                         bool adds) {
  const AttentionOperands<T>& operands = job.operands;
  multiply_into(gradient, block.by_query(job.upstream, operands.value_features),
                block.by_key(operands.value, operands.value_features).transposed());
  const MatrixView<const T> upstream = block.dropped(gradient.data, gradient.data);
  if (job.for_bias.data != nullptr) {
    const MatrixView<T> for_bias = block.by_query(job.for_bias, block.keys);
    for (Index i = 0; i < block.queries; ++i) {
      run(SoftmaxGradient<T>{for_bias.row(i), upstream.row(i), weights.row(i), 1, block.keys});
    }
  }
  run(SoftmaxGradient<T>{gradient.data, upstream.data, weights.data, block.queries, block.keys},
      operands.scale);
  if (job.for_query.data != nullptr) {
    multiply_into(block.by_query(job.for_query, operands.features), gradient,
                  block.by_key(operands.key, operands.features));
  }
  if (job.for_key.data != nullptr) {
    multiply_into(block.by_key(job.for_key, operands.features), gradient.transposed(),
                  block.by_query(operands.query, operands.features), adds);
  }
}

template <class T>
void run(const AttentionGradient<T>& job) {
  const AttentionOperands<T>& operands = job.operands;
  for_each_query_block(operands, 2, [&](const QueryBlock<T>& block, T* room) {
    // A head's first visit writes the gradients of all its keys and values; the others add to them.
    const bool adds = block.first + block.queries < operands.queries;
    if (!block.keeps_weights()) block.weigh(block.in(room));
    const T* const weights = block.keeps_weights() ? block.place_in(job.statistics) : room;
    if (job.for_query.data != nullptr || job.for_key.data != nullptr ||
        job.for_bias.data != nullptr) {
      add_score_gradients(job, block, block.in(weights),
                          block.in(room + block.queries * block.keys), adds);
    }
    if (job.for_value.data == nullptr) return;
    multiply_into(block.by_key(job.for_value, operands.value_features),
                  block.dropped(weights, room).transposed(),
                  block.by_query(job.upstream, operands.value_features), adds);
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
