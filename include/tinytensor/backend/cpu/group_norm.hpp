// Group norm on the CPU, where the channels are innermost.
//
// A group may be narrower than a vector. So each channel is summed on its own, a block of rows at a
// time, and the few sums that come of this are put together by groups, in double.
#pragma once

#include <algorithm>
#include <cmath>

#include "tinytensor/backend/cpu/norm.hpp"
#include "tinytensor/backend/group_norm.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Cuts each sample into blocks of rows, and keeps two sums for each block and channel. The blocks
/// do not depend on the number of threads, nor do results.
template <class T>
class SampleBlocks {
 public:
  SampleBlocks(Groups groups, Index rows, Index columns)
      : groups_(groups),
        blocks_{rows, columns},
        sums_(2 * groups.samples * blocks_.count * columns) {}

  /// Calls `body(sample, first row, end row, sums)` for each block, on all threads. Rows count from
  /// the first sample's. `sums` is two rows.
  template <class Body>
  void for_each(const Body& body) const {
    const Index cost = blocks_.rows_in(0) * blocks_.columns;
    parallel_for(groups_.samples * blocks_.count, cost, [&](Index begin, Index end) {
      for (Index i = begin; i < end; ++i) {
        const Index sample = i / blocks_.count;
        const Index first = sample * blocks_.rows + i % blocks_.count * blocks_.height;
        body(sample, first, first + blocks_.rows_in(i % blocks_.count),
             sums_.data() + 2 * i * blocks_.columns);
      }
    });
  }

  /// The total of `term(rows in the block, first sum, second sum)` over a sample's blocks, for the
  /// channels from `begin` to `end - 1`.
  template <class Term>
  [[nodiscard]] double total(Index sample, Index begin, Index end, const Term& term) const {
    double result = 0;
    for (Index block = 0; block < blocks_.count; ++block) {
      const T* const own = sums_.data() + 2 * (sample * blocks_.count + block) * blocks_.columns;
      const auto rows = static_cast<double>(blocks_.rows_in(block));
      double part = 0;
      for (Index c = begin; c < end; ++c) part += term(rows, own[c], own[blocks_.columns + c]);
      result += part;
    }
    return result;
  }

 private:
  Groups groups_;
  RowBlocks blocks_;
  Scratch<T> sums_;
};

/// Each group's value, repeated for each of its channels.
template <class T>
class ByChannel {
 public:
  ByChannel(const T* values, Groups groups, Index columns) : room_(groups.samples * columns) {
    const Index members = columns / groups.per_sample;
    for (Index group = 0; group < groups.samples * groups.per_sample; ++group) {
      std::fill_n(room_.data() + group * members, members, values[group]);
    }
  }
  [[nodiscard]] const T* data() const { return room_.data(); }

 private:
  Scratch<T> room_;
};

/// For a group whose squares overflow. It starts at `in`.
template <class T>
TINYTENSOR_COLD Spread measure_huge_group(const GroupNorm<T>& job, const T* in, Index members) {
  const Scratch<T> group(job.rows * members);
  for (Index row = 0; row < job.rows; ++row) {
    std::copy_n(in + row * job.columns, members, group.data() + row * members);
  }
  return measure_huge(group.data(), job.rows * members, 1, true, job.eps);
}

/// Writes each group's statistics, from each block's means and summed squared distances from them.
template <class T>
void combine_groups(const GroupNorm<T>& job, const SampleBlocks<T>& blocks) {
  const Index groups = job.groups.per_sample;
  const Index members = job.columns / groups;
  const auto count = static_cast<double>(job.rows * members);
  parallel_for(job.groups.samples * groups, 30 + job.rows * members / 8,
               [&](Index begin, Index end) {
                 for (Index group = begin; group < end; ++group) {
                   const Index sample = group / groups;
                   const Index first = group % groups * members;
                   const double mean =
                       blocks.total(sample, first, first + members,
                                    [](double rows, double own, double) { return rows * own; }) /
                       count;
                   const double squares = blocks.total(
                       sample, first, first + members, [&](double rows, double own, double within) {
                         return within + rows * (own - mean) * (own - mean);
                       });
                   const Spread spread =
                       std::isfinite(squares)
                           ? Spread::of(mean, squares / count, job.eps)
                           : measure_huge_group(
                                 job, job.in + sample * job.rows * job.columns + first, members);
                   job.mean[group] = static_cast<T>(spread.mean);
                   job.scale[group] = static_cast<T>(spread.scale);
                 }
               });
}

template <class T>
void run(const GroupNorm<T>& job) {
  const Index columns = job.columns;
  const SampleBlocks<T> blocks(job.groups, job.rows, columns);
  blocks.for_each([&](Index /*sample*/, Index first, Index end, T* sums) {
    measure_block(sums, job.in, first, end, columns);
  });
  combine_groups(job, blocks);
  const ByChannel<T> means(job.mean, job.groups, columns);
  const ByChannel<T> scales(job.scale, job.groups, columns);
  blocks.for_each([&](Index sample, Index first, Index end, T* /*sums*/) {
    vectorized<T>([=, mean = means.data() + sample * columns,
                   scale = scales.data() + sample * columns]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index at = first * columns; at < end * columns; at += columns) {
        write_row<P>(job.out + at, columns, 1, [&](Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
          const P distance = load_streaming<P>(job.in + at + c, lanes) - P::load(mean + c, lanes);
          return fma(distance * P::load(scale + c, lanes), load_or<P>(job.weight, c, lanes, 1),
                     load_or<P>(job.bias, c, lanes, 0));
        });
      }
    });
  });
}

/// With `y` the standardised input and `g` its gradient, this writes the weight's and the bias's
/// gradients, and each group's means of `g` and of `g * y`. The blocks hold the sums of the
/// upstream gradient, and of its product with `y`.
template <class T>
void combine_gradients(T* levels, T* slopes, const GroupNormGradient<T>& job,
                       const SampleBlocks<T>& blocks) {
  const Index groups = job.groups.per_sample;
  const Index members = job.columns / groups;
  const auto count = static_cast<double>(job.rows * members);
  const Scratch<double> room(2 * job.columns);
  double* const for_bias = room.data();
  double* const for_weight = for_bias + job.columns;
  std::fill_n(room.data(), 2 * job.columns, 0.0);
  for (Index group = 0; group < job.groups.samples * groups; ++group) {
    const Index sample = group / groups;
    const Index first = group % groups * members;
    double level = 0;
    double slope = 0;
    for (Index c = first; c < first + members; ++c) {
      const double plain =
          blocks.total(sample, c, c + 1, [](double, double sum, double) { return sum; });
      const double weighted =
          blocks.total(sample, c, c + 1, [](double, double, double sum) { return sum; });
      const double weight = job.weight == nullptr ? 1 : job.weight[c];
      for_bias[c] += plain;
      for_weight[c] += weighted;
      level += plain * weight;
      slope += weighted * weight;
    }
    levels[group] = static_cast<T>(level / count);
    slopes[group] = static_cast<T>(slope / count);
  }
  for (Index c = 0; c < job.columns; ++c) {
    if (job.for_bias != nullptr) job.for_bias[c] = static_cast<T>(for_bias[c]);
    if (job.for_weight != nullptr) job.for_weight[c] = static_cast<T>(for_weight[c]);
  }
}

/// The input's gradient is `scale * (g - mean(g) - y * mean(g * y))`.
template <class T>
void run(const GroupNormGradient<T>& job) {
  const Index columns = job.columns;
  const SampleBlocks<T> blocks(job.groups, job.rows, columns);
  const ByChannel<T> means(job.mean, job.groups, columns);
  const ByChannel<T> scales(job.scale, job.groups, columns);
  blocks.for_each([&](Index sample, Index first, Index end, T* sums) {
    vectorized<T>([=, mean = means.data() + sample * columns,
                   scale = scales.data() + sample * columns]<class P>() TINYTENSOR_INLINE_LAMBDA {
      sum_upstream<P>(sums, sums + columns, job, first, end,
                      [&](Index row, Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
                        const P x = load_streaming<P>(job.in + row * columns + c, lanes);
                        return (x - P::load(mean + c, lanes)) * P::load(scale + c, lanes);
                      });
    });
  });
  const Index groups = job.groups.samples * job.groups.per_sample;
  const Scratch<T> moments(2 * groups);
  combine_gradients(moments.data(), moments.data() + groups, job, blocks);
  if (job.for_input == nullptr) return;
  const ByChannel<T> levels(moments.data(), job.groups, columns);
  const ByChannel<T> slopes(moments.data() + groups, job.groups, columns);
  blocks.for_each([&](Index sample, Index first, Index end, T* /*sums*/) {
    const Index own = sample * columns;
    vectorized<T>([=, mean = means.data() + own, scale = scales.data() + own,
                   level = levels.data() + own,
                   slope = slopes.data() + own]<class P>() TINYTENSOR_INLINE_LAMBDA {
      for (Index at = first * columns; at < end * columns; at += columns) {
        write_row<P>(job.for_input + at, columns, 1,
                     [&](Index c, Index lanes) TINYTENSOR_INLINE_LAMBDA {
                       const P x = load_streaming<P>(job.in + at + c, lanes);
                       const P y = (x - P::load(mean + c, lanes)) * P::load(scale + c, lanes);
                       // The added zero rounds the product, as in a row's gradient.
                       const P g = load_streaming<P>(job.upstream + at + c, lanes) *
                                       load_or<P>(job.weight, c, lanes, 1) +
                                   T{0};
                       return (g - P::load(level + c, lanes) - y * P::load(slope + c, lanes)) *
                              P::load(scale + c, lanes);
                     });
      }
    });
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
