// Row and column norms on the CPU.
//
// A variance always sums squared distances from a mean found before, so it never cancels. Both of
// its passes run over a row or a block of rows that is in the cache, so memory is read once. Where
// the squares overflow, as that of 1e20 does in float, the row or column is measured again, slowly.
#pragma once

#include <algorithm>
#include <cmath>

#include "tinytensor/backend/cpu/lookahead.hpp"
#include "tinytensor/backend/cpu/reduce.hpp"
#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/backend/norm.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Cuts a matrix into blocks of rows. They do not depend on the number of threads, nor do results.
struct RowBlocks {
  Index rows;
  Index columns;
  Index height = std::clamp<Index>(4096 / std::max<Index>(columns, 1), 32, 256);
  Index count = ceil_div(rows, height);

  [[nodiscard]] Index rows_in(Index block) const { return std::min(height, rows - block * height); }

  /// Calls `body(block, first row, end row)` for each block, on all threads.
  template <class Body>
  void for_each(const Body& body) const {
    parallel_for(count, height * columns, [&](Index begin, Index end) {
      for (Index block = begin; block < end; ++block) {
        body(block, block * height, block * height + rows_in(block));
      }
    });
  }

  /// Calls `body(first row, end row)` once for each thread's blocks. A second pass that takes those
  /// rows from last to first starts with what the first pass left in the cache.
  template <class Body>
  void for_each_share(const Body& body) const {
    parallel_for(count, height * columns, [&](Index begin, Index end) {
      body(begin * height, std::min(end * height, rows));
    });
  }
};

/// The sum of `term(column, lanes)` along a row.
template <class P, class Term>
TINYTENSOR_INLINE auto sum_along_row(Index columns, const Term& term) {
  P even = 0;
  P odd = 0;
  Index c = 0;
  for (; c + 2 * P::width <= columns; c += 2 * P::width) {
    even = even + term(c, P::width);
    odd = odd + term(c + P::width, P::width);
  }
  for (; c < columns; c += P::width) even = even + term(c, columns - c).first(columns - c);
  return sum_lanes(even + odd);
}

/// Writes each column's sum of `term(row, column, lanes)`, reading the rows in their order.
template <class P, class T, class Term>
TINYTENSOR_INLINE void sum_down_columns(T* sums, Index first, Index end, Index columns,
                                        const Term& term) {
  std::fill_n(sums, columns, T{0});
  Index row = first;
  for (; row + 4 <= end; row += 4) {
    for (Index c = 0; c + P::width <= columns; c += P::width) {
      const P four = (term(row, c, P::width) + term(row + 1, c, P::width)) +
                     (term(row + 2, c, P::width) + term(row + 3, c, P::width));
      (P::load(sums + c) + four).store(sums + c);
    }
  }
  for (Index c = 0; c < columns; c += P::width) {
    const Index lanes = columns - c;
    P sum = P::load(sums + c, lanes);
    for (Index rest = lanes < P::width ? first : row; rest < end; ++rest) {
      sum = sum + term(rest, c, lanes);
    }
    sum.store(sums + c, lanes);
  }
}

/// Stores `value(column, lanes)` along a row.
template <class P, class T, class Value>
TINYTENSOR_INLINE void write_row(T* out, Index columns, Index direction, const Value& value) {
  Index c = 0;
  for (; c + P::width <= columns; c += P::width) {
    prefetch_ahead(out + c, direction);
    value(c, P::width).store(out + c);
  }
  if (c < columns) value(c, columns - c).store(out + c, columns - c);
}

template <class P, class T>
TINYTENSOR_INLINE P load_or(const T* values, Index at, Index lanes, int absent) {
  return values == nullptr ? P(absent) : P::load(values + at, lanes);
}

/// Adds up one row of partial sums for each block, unless `out` is null.
template <class T>
void add_blocks(T* out, const Scratch<T>& partial, const RowBlocks& blocks) {
  if (out == nullptr) return;
  run(Reduce<T, Plus>{out, partial.data(), {1, blocks.count, blocks.columns}});
}

struct Spread {
  double mean;
  double variance;
  /// `1 / sqrt(variance + eps)`, also where the variance is too large for a double.
  double scale;

  static Spread of(double mean, double variance, double eps) {
    return {mean, variance, 1 / std::sqrt(variance + eps)};
  }
};

/// Measures `count` elements that lie `step` apart, in a way that no finite `T` overflows.
template <class T>
TINYTENSOR_COLD Spread measure_huge(const T* in, Index count, Index step, bool centered,
                                    double eps) {
  const double unit = sizeof(T) < sizeof(double) ? 1 : 0x1p-600;
  double sum = 0;
  for (Index i = 0; i < count && centered; ++i) sum += in[i * step] * unit;
  const double mean = sum / static_cast<double>(count);
  double squares = 0;
  for (Index i = 0; i < count; ++i) {
    const double distance = in[i * step] * unit - mean;
    squares += distance * distance;
  }
  const double variance = squares / static_cast<double>(count);
  Spread spread = Spread::of(mean / unit, variance / unit / unit, eps);
  if (std::isinf(spread.variance)) spread.scale = unit / std::sqrt(variance);
  return spread;
}

template <class P, class T>
TINYTENSOR_INLINE void normalize_row(const RowNorm<T>& job, Index row) {
  const Index columns = job.columns;
  const auto count = static_cast<T>(columns);
  const auto in = [&](Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
    return load_streaming<P>(job.in + row * columns + c, lanes);
  };
  T mean = job.centered ? sum_along_row<P>(columns, in) / count : T{0};
  const T squares = sum_along_row<P>(columns, [&](Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
    return (in(c, lanes) - mean) * (in(c, lanes) - mean);
  });
  T scale = 1 / std::sqrt(squares / count + static_cast<T>(job.eps));
  if (!std::isfinite(squares)) [[unlikely]] {
    const Spread spread = measure_huge(job.in + row * columns, columns, 1, job.centered, job.eps);
    mean = static_cast<T>(spread.mean);
    scale = static_cast<T>(spread.scale);
  }
  job.mean[row] = mean;
  job.scale[row] = scale;
  write_row<P>(job.out + row * columns, columns, 1,
               [&](Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
                 return fma((in(c, lanes) - mean) * scale, load_or<P>(job.weight, c, lanes, 1),
                            load_or<P>(job.bias, c, lanes, 0));
               });
}

template <class T>
void run(const RowNorm<T>& job) {
  parallel_for(job.rows, 50 + job.columns, [&job](Index begin, Index end) {
    vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index row = begin; row < end; ++row) normalize_row<P>(job, row);
    });
  });
}

/// With `y` the standardised row and `g` its gradient, the input's is
/// `scale * (g - mean(g) - y * mean(g * y))`.
template <class P, class T>
TINYTENSOR_INLINE void row_input_gradient(const RowNormGradient<T>& job, Index row) {
  const Index columns = job.columns;
  const Index start = row * columns;
  const auto count = static_cast<T>(columns);
  const T mean = job.mean[row];
  const T scale = job.scale[row];
  const auto y = [&](Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
    return (load_streaming<P>(job.in + start + c, lanes) - mean) * scale;
  };
  // The added zero rounds the product. Fused into `g - level`, it would leave its rounding error
  // where a row of equal gradients must give zeros.
  const auto g = [&](Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
    const P upstream = load_streaming<P>(job.upstream + start + c, lanes);
    return upstream * load_or<P>(job.weight, c, lanes, 1) + T{0};
  };
  const auto both = [&](Index c, Index lanes)
                        TINYTENSOR_INLINE_LAMBDA { return g(c, lanes) * y(c, lanes); };
  const T level = job.centered ? sum_along_row<P>(columns, g) / count : T{0};
  const T slope = sum_along_row<P>(columns, both) / count;
  write_row<P>(job.for_input + start, columns, 1,
               [&](Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
                 return (g(c, lanes) - level - y(c, lanes) * slope) * scale;
               });
}

/// Each column's sum of the upstream gradient, and of its product with `factor(row, column,
/// lanes)`.
template <class P, class T, class Factor>
TINYTENSOR_INLINE void sum_upstream(T* plain, T* weighted, const NormGradient<T>& job, Index first,
                                    Index end, const Factor& factor) {
  const auto upstream = [&](Index row, Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
    return load_streaming<P>(job.upstream + row * job.columns + c, lanes);
  };
  sum_down_columns<P>(weighted, first, end, job.columns,
                      [&](Index row, Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
                        return upstream(row, c, lanes) * factor(row, c, lanes);
                      });
  sum_down_columns<P>(plain, first, end, job.columns, upstream);
}

template <class T>
void run(const RowNormGradient<T>& job) {
  const RowBlocks blocks{job.rows, job.columns};
  const bool affine = job.for_weight != nullptr || job.for_bias != nullptr;
  const Scratch<T> for_weight(affine ? blocks.count * job.columns : 0);
  const Scratch<T> for_bias(affine ? blocks.count * job.columns : 0);
  blocks.for_each([&](Index block, Index first, Index end) {
    T* const weight_sums = affine ? for_weight.data() + block * job.columns : nullptr;
    T* const bias_sums = affine ? for_bias.data() + block * job.columns : nullptr;
    vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index row = first; row < end && job.for_input != nullptr; ++row) {
        row_input_gradient<P>(job, row);
      }
      if (!affine) return;
      sum_upstream<P>(bias_sums, weight_sums, job, first, end,
                      [&](Index row, Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
                        const P x = P::load(job.in + row * job.columns + c, lanes);
                        return (x - job.mean[row]) * job.scale[row];
                      });
    });
  });
  add_blocks(job.for_weight, for_weight, blocks);
  add_blocks(job.for_bias, for_bias, blocks);
}

/// Writes each column's statistics from its blocks'. For each block, `partial` has a row of means
/// and a row of summed squared distances from them. The spread between the blocks is added to
/// those.
template <class T>
void combine_blocks(const ColumnNorm<T>& job, const RowBlocks& blocks, const T* partial) {
  const Index columns = job.columns;
  const auto rows = static_cast<double>(job.rows);
  const double per_row = 1 / rows;
  const Scratch<double> totals(2 * columns);
  double* const means = totals.data();
  double* const squares = means + columns;
  std::fill_n(means, 2 * columns, 0.0);
  // Columns are innermost, so that no addition waits for the one before.
  for (Index block = 0; block < blocks.count; ++block) {
    const auto height = static_cast<double>(blocks.rows_in(block));
    const T* const own = partial + 2 * block * columns;
    for (Index c = 0; c < columns; ++c) means[c] += height * own[c];
  }
  for (Index c = 0; c < columns; ++c) means[c] /= rows;
  for (Index block = 0; block < blocks.count; ++block) {
    const auto height = static_cast<double>(blocks.rows_in(block));
    const T* const own = partial + 2 * block * columns;
    for (Index c = 0; c < columns; ++c) {
      const double distance = own[c] - means[c];
      squares[c] += own[columns + c] + height * distance * distance;
    }
  }
  for (Index c = 0; c < columns; ++c) {
    const Spread spread = std::isfinite(squares[c])
                              ? Spread::of(means[c], squares[c] * per_row, job.eps)
                              : measure_huge(job.in + c, job.rows, columns, true, job.eps);
    job.mean[c] = static_cast<T>(spread.mean);
    job.variance[c] = static_cast<T>(spread.variance * job.variance_factor);
    job.scale[c] = static_cast<T>(spread.scale);
  }
}

/// Measures each block about its own mean, while it is in the cache.
template <class T>
void measure_columns(const ColumnNorm<T>& job, const RowBlocks& blocks) {
  const Index columns = job.columns;
  const Scratch<T> partial(2 * blocks.count * columns);
  blocks.for_each([&](Index block, Index first, Index end) {
    T* const means = partial.data() + 2 * block * columns;
    vectorized<T>([=, data = job.in]<class P>() TINYTENSOR_INLINE_LAMBDA {
      const auto in = [&](Index row, Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
        return load_streaming<P>(data + row * columns + c, lanes);
      };
      sum_down_columns<P>(means, first, end, columns, in);
      write_row<P>(means, columns, 1, [&](Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
        return P::load(means + c, lanes) / (end - first);
      });
      sum_down_columns<P>(means + columns, first, end, columns,
                          [&](Index row, Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
                            const P distance = in(row, c, lanes) - P::load(means + c, lanes);
                            return distance * distance;
                          });
    });
  });
  combine_blocks(job, blocks, partial.data());
}

template <class T>
void run(const ColumnNorm<T>& job) {
  const RowBlocks blocks{job.rows, job.columns};
  if (job.measured) measure_columns(job, blocks);
  const Scratch<T> gains(job.columns);
  T* const gain = gains.data();
  for (Index c = 0; c < job.columns; ++c) {
    if (!job.measured) job.scale[c] = static_cast<T>(1 / std::sqrt(job.variance[c] + job.eps));
    gain[c] = job.weight == nullptr ? job.scale[c] : job.scale[c] * job.weight[c];
  }
  blocks.for_each_share([&](Index first, Index end) {
    vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index row = end; row-- > first;) {
        const Index at = row * job.columns;
        write_row<P>(
            job.out + at, job.columns, -1, [&](Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
              return fma(
                  load_streaming<P>(job.in + at + c, lanes, -1) - P::load(job.mean + c, lanes),
                  P::load(gain + c, lanes), load_or<P>(job.bias, c, lanes, 0));
            });
      }
    });
  });
}

/// Writes each column's sum of the upstream gradient, and of its product with `in - mean`.
template <class T>
void sum_column_gradients(T* plain, T* weighted, const NormGradient<T>& job,
                          const RowBlocks& blocks) {
  const Scratch<T> plain_parts(blocks.count * job.columns);
  const Scratch<T> weighted_parts(blocks.count * job.columns);
  blocks.for_each([&](Index block, Index first, Index end) {
    T* const plain_sums = plain_parts.data() + block * job.columns;
    T* const weighted_sums = weighted_parts.data() + block * job.columns;
    vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
      sum_upstream<P>(plain_sums, weighted_sums, job, first, end,
                      [&](Index row, Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
                        return load_streaming<P>(job.in + row * job.columns + c, lanes) -
                               P::load(job.mean + c, lanes);
                      });
    });
  });
  add_blocks(plain, plain_parts, blocks);
  add_blocks(weighted, weighted_parts, blocks);
}

template <class T>
void run(const ColumnNormGradient<T>& job) {
  const Index columns = job.columns;
  const RowBlocks blocks{job.rows, columns};
  const Scratch<T> coefficients(3 * columns);
  T* const level = coefficients.data();
  T* const slope = level + columns;
  T* const gain = slope + columns;
  sum_column_gradients(level, slope, job, blocks);
  const auto count = static_cast<T>(job.rows);
  for (Index c = 0; c < columns; ++c) {
    const T scale = job.scale[c];
    if (job.for_bias != nullptr) job.for_bias[c] = level[c];
    if (job.for_weight != nullptr) job.for_weight[c] = slope[c] * scale;
    level[c] /= count;
    slope[c] = slope[c] * scale / count * scale;
    gain[c] = job.weight == nullptr ? scale : scale * job.weight[c];
  }
  if (job.for_input == nullptr) return;
  blocks.for_each_share([&](Index first, Index end) {
    vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index row = end; row-- > first;) {
        const Index at = row * columns;
        write_row<P>(
            job.for_input + at, columns, -1, [&](Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
              P g = load_streaming<P>(job.upstream + at + c, lanes, -1);
              if (job.measured) {
                const P distance =
                    load_streaming<P>(job.in + at + c, lanes, -1) - P::load(job.mean + c, lanes);
                g = g - P::load(level + c, lanes) - distance * P::load(slope + c, lanes);
              }
              return g * P::load(gain + c, lanes);
            });
      }
    });
  });
}

template <class T>
void run(const RunningStatistics<T>& job) {
  for (Index c = 0; c < job.columns; ++c) {
    job.mean_after[c] = job.mean_before[c] * job.kept + job.batch_mean[c] * job.momentum;
    job.variance_after[c] = job.variance_before[c] * job.kept + job.added_variance[c];
  }
  if (job.mean_target != nullptr) std::copy_n(job.mean_after, job.columns, job.mean_target);
  if (job.variance_target != nullptr) {
    std::copy_n(job.variance_after, job.columns, job.variance_target);
  }
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
