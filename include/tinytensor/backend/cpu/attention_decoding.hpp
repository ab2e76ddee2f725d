// Attention for so few queries that a strip would be mostly empty, as in decoding with a cache.
//
// Here the lanes are features. Each stretch of the keys gets a softmax of its own, on any thread,
// and the stretches' results are then weighed against each other.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <utility>

#include "tinytensor/backend/cpu/attention_strips.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/prefetch.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {
namespace attention {

template <class T>
bool is_decoding(const AttentionOperands<T>& operands) {
  return operands.queries * operands.group <= 8 && !operands.causal &&
         operands.kept.data == nullptr;
}

/// Adds a pack's lanes by halves until four are left. A pack of two is padded with zeros.
template <class T, int Bytes>
TINYTENSOR_INLINE Four<T> fold_to_four(const math::Pack<T, Bytes>& pack) {
  constexpr int width = math::Pack<T, Bytes>::width;
  if constexpr (width == 2) {
    return Four<T>::of(typename Four<T>::Vector{pack.v[0], pack.v[1], 0, 0});
  } else if constexpr (width == 4) {
    return pack;
  } else {
    using Half = math::Pack<T, Bytes / 2>;
    const T* const lanes = reinterpret_cast<const T*>(&pack.v);
    return fold_to_four(Half::load(lanes) + Half::load(lanes + Half::width));
  }
}

/// Adds a few rows to `sums`, each times its weight.
template <class P, class T, std::size_t Count>
TINYTENSOR_INLINE void add_weighted(T* sums, Index columns, const T* weights,
                                    const std::array<const T*, Count>& rows) {
  std::array<P, Count> factors;
#pragma GCC unroll 4
  for (std::size_t k = 0; k < Count; ++k) factors[k] = weights[k];
  for (Index j = 0; j < columns; j += P::width) {
    P sum = factors[0] * P::load(rows[0] + j);
#pragma GCC unroll 4
    for (std::size_t k = 1; k < Count; ++k) sum = fma(factors[k], P::load(rows[k] + j), sum);
    (P::load(sums + j) + sum).store(sums + j);
  }
}

template <class T>
class Decoding {
 public:
  explicit Decoding(const Attention<T>& job)
      : job_(job),
        operands_(job.operands),
        width_(strip_width<T>() / 2),
        rows_(operands_.queries * operands_.group),
        key_columns_(round_up(operands_.features, width_)),
        value_columns_(round_up(operands_.value_features, width_)),
        groups_(operands_.batch.numel() / operands_.group),
        stretches_(ceil_div(operands_.keys, stretch)),
        sums_(groups_ * stretches_ * rows_ * value_columns_),
        softmaxes_(groups_ * stretches_ * rows_) {}

  void run() const {
    const Index length = std::min(stretch, operands_.keys);
    const Index cost = 300 + length * (rows_ + 3) * (key_columns_ + value_columns_) / 12;
    // The tasks follow the order of memory. A cache may hold all heads of a position together.
    const bool interleaved = operands_.key.strides[-2] > operands_.features;
    parallel_for(groups_ * stretches_, cost, [&](Index begin, Index end) {
      const Scratch<T> room(rows_ * (stretch + key_columns_) +
                            length * (key_columns_ + value_columns_));
      for (Index task = begin; task < end; ++task) {
        attend(interleaved ? task % groups_ : task / stretches_,
               interleaved ? task / groups_ : task % stretches_, room.data());
      }
    });
    parallel_for(groups_, rows_ * (stretches_ + 1) * (20 + value_columns_ / 4),
                 [&](Index begin, Index end) {
                   for (Index group = begin; group < end; ++group) join(group);
                 });
  }

 private:
  static constexpr Index stretch = 128;

  /// A stretch's largest score for one query, and its sum of `exp(score - largest)`.
  struct Softmax {
    T largest;
    T total;
  };

  /// Some rows with `columns` dense columns: where they lie if possible, and otherwise in `room`.
  static Matrix<T> dense(const Rows<const T>& rows, Index first, Index count, Index columns,
                         T* room) {
    if (rows.column_step == 1 && rows.columns == columns) {
      return {rows.data + first * rows.row_step, rows.row_step, 1};
    }
    copy_rows(room, columns, columns, rows, first, count);
    return {room, columns, 1};
  }

  void attend(Index group, Index part, T* room) const {
    const Inputs<T> in(operands_, Group<T>(operands_, group));
    const Index place = (group * stretches_ + part) * rows_;
    const Index first = part * stretch;
    const Index count = std::min(stretch, operands_.keys - first);
    T* const scores = room;
    T* const queries = scores + rows_ * stretch;
    T* const copies = queries + rows_ * key_columns_;
    copy_rows(queries, key_columns_, key_columns_, in.query, 0, rows_);
    const Matrix<T> keys = dense(in.key, first, count, key_columns_, copies);
    const Matrix<T> values =
        dense(in.value, first, count, value_columns_, copies + count * key_columns_);
    score(scores, queries, keys, count);
    const auto add = [&](const auto& mask, const auto read) {
      mask.for_each(0, rows_, [&](Index i, const auto* row) {
        for (Index k = 0; k < count; ++k) {
          scores[i * stretch + k] += read.one(row + (first + k) * mask.column_step);
        }
      });
    };
    if (in.bias) add(in.bias, Times<T>{1});
    if (in.allowed) add(in.allowed, Either<T>{hidden<T>, 0});
    weigh(scores, count, softmaxes_.data() + place);
    sum_values(sums_.data() + place * value_columns_, scores, values, count);
  }

  /// Four rows, of which those from `count` on repeat the last. Later ones are fetched meanwhile.
  TINYTENSOR_INLINE static std::array<const T*, 4> four_rows(const Matrix<T>& matrix, Index first,
                                                             Index count, Index columns) {
    std::array<const T*, 4> rows;
#pragma GCC unroll 4
    for (Index k = 0; k < 4; ++k) {
      rows[k] = matrix.data + std::min(first + k, count - 1) * matrix.row_step;
      for (Index j = 0; j < columns; j += 64 / sizeof(T)) {
        prefetch(rows[k], 8 * matrix.row_step + j);
      }
    }
    return rows;
  }

  void score(T* scores, const T* queries, Matrix<T> keys, Index count) const {
    const Index rows = rows_;
    const Index columns = key_columns_;
    const T scale = operands_.scale;
    vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index first = 0; first < count; first += 4) {
        const auto key = four_rows(keys, first, count, columns);
        for (Index i = 0; i < rows; ++i) {
          std::array<P, 4> sums{0, 0, 0, 0};
          for (Index j = 0; j < columns; j += P::width) {
            const P query = P::load(queries + i * columns + j);
#pragma GCC unroll 4
            for (Index k = 0; k < 4; ++k) sums[k] = fma(query, P::load(key[k] + j), sums[k]);
          }
          const auto parts = transposed<T>(fold_to_four(sums[0]), fold_to_four(sums[1]),
                                           fold_to_four(sums[2]), fold_to_four(sums[3]));
          const Four<T> products = (parts[0] + parts[1]) + (parts[2] + parts[3]);
          Four<T>::of(products.v * scale).store(scores + i * stretch + first);
        }
      }
    });
  }

  /// Replaces the scores with their exponentials. A NaN score shows in the total.
  void weigh(T* scores, Index count, Softmax* softmaxes) const {
    const Index rows = rows_;
    vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index i = 0; i < rows; ++i) {
        T* const row = scores + i * stretch;
        P most = hidden<T>;
        for (Index k = 0; k < count; k += P::width) {
          const P score = P::load(row + k, count - k, hidden<T>);
          most = where(score > most, score, most);
        }
        const T largest = max_lanes(most);
        const P shift = largest == hidden<T> ? 0 : largest;
        P total = 0;
        for (Index k = 0; k < count; k += P::width) {
          const P weight = weight_for(P::load(row + k, count - k, hidden<T>) - shift);
          total = total + weight;
          weight.store(row + k);
        }
        softmaxes[i] = {largest, sum_lanes(total)};
      }
    });
  }

  void sum_values(T* sums, const T* weights, Matrix<T> values, Index count) const {
    const Index rows = rows_;
    const Index columns = value_columns_;
    std::fill_n(sums, rows * columns, T{0});
    vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
      Index first = 0;
      for (; first + 4 <= count; first += 4) {
        const auto value = four_rows(values, first, count, columns);
        for (Index i = 0; i < rows; ++i) {
          add_weighted<P>(sums + i * columns, columns, weights + i * stretch + first, value);
        }
      }
      for (; first < count; ++first) {
        const std::array<const T*, 1> value{values.data + first * values.row_step};
        for (Index i = 0; i < rows; ++i) {
          add_weighted<P>(sums + i * columns, columns, weights + i * stretch + first, value);
        }
      }
    });
  }

  void join(Index group) const {
    const Rows<T> out = Group<T>(operands_, group).by_query(job_.out, operands_.value_features);
    out.for_each(0, rows_, [&](Index i, T* to) {
      const Index first = group * stretches_ * rows_ + i;
      const Index end = first + stretches_ * rows_;
      Softmax* const parts = softmaxes_.data();
      T largest = hidden<T>;
      for (Index at = first; at < end; at += rows_) largest = std::max(largest, parts[at].largest);
      const T shift = largest == hidden<T> ? 0 : largest;
      T total = 0;
      for (Index at = first; at < end; at += rows_) {
        // From here on `total` is the stretch's share.
        const T share = std::exp(parts[at].largest - shift);
        total += share * std::exchange(parts[at].total, share);
      }
      const T factor = total == 0 ? 0 : 1 / total;
      const T* const sums = sums_.data();
      vectorized<T>([=, rows = rows_, step = value_columns_]<class P>() TINYTENSOR_INLINE_LAMBDA {
        for (Index j = 0; j < out.columns; j += P::width) {
          P sum = 0;
          for (Index at = first; at < end; at += rows) {
            sum = fma(P::load(sums + at * step + j), parts[at].total, sum);
          }
          (sum * factor).store(to + j, out.columns - j);
        }
      });
    });
  }

  const Attention<T>& job_;
  const AttentionOperands<T>& operands_;
  Index width_;
  Index rows_;
  Index key_columns_;
  Index value_columns_;
  Index groups_;
  Index stretches_;
  /// For each group, stretch and query: the values, weighted by `exp(score - largest)`.
  Scratch<T> sums_;
  Scratch<Softmax> softmaxes_;
};

}  // namespace attention
}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
