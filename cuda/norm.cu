// Norms over rows (layer, RMS and group norm) and over columns (batch norm).
//
// One pass finds the mean and the variance. Summing x and x^2 would cancel when the mean is large,
// so each thread keeps the squared distances from its own mean, and two such results merge by
// adding the spread between their means (Chan, Golub and LeVeque, 1979).
#include "reduce.cuh"
#include "table.hpp"

#include <cmath>

#include "tinytensor/backend/norm.hpp"

namespace tinytensor::detail::gpu {
namespace {

template <class T>
struct Moments {
  T count;
  T mean;
  /// The square of 1e20 would overflow a float.
  double squares;

  TINYTENSOR_DEVICE static Moments none() { return {0, 0, 0}; }
  TINYTENSOR_DEVICE static Moments of(T x) { return {1, x, 0}; }

  TINYTENSOR_DEVICE friend Moments operator+(Moments a, Moments b) {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    const T count = a.count + b.count;
    const T gap = b.mean - a.mean;
    const T move = gap * (b.count / count);
    return {count, a.mean + move, a.squares + b.squares + double{gap} * move * a.count};
  }
};

template <class T>
TINYTENSOR_DEVICE T scale_for(T variance, double eps) {
  return 1 / std::sqrt(variance + static_cast<T>(eps));
}

template <class T>
TINYTENSOR_DEVICE T scale_for(Moments<T> moments, double eps) {
  return static_cast<T>(1 / std::sqrt(moments.squares / moments.count + eps));
}

template <class T>
TINYTENSOR_DEVICE T weighted(T x, const T* weight, Index column) {
  return weight == nullptr ? x : x * weight[column];
}

template <class T>
TINYTENSOR_DEVICE T affine(const kernel::Norm<T>& job, T standardized, Index column) {
  const T scaled = weighted(standardized, job.weight, column);
  return job.bias == nullptr ? scaled : scaled + job.bias[column];
}

template <class T>
TINYTENSOR_KERNEL row_norm_kernel(const Teams teams, const kernel::RowNorm<T> job) {
  for (const Team team : teams) {
    const Index start = team.task * job.columns;
    Moments<T> row = Moments<T>::none();
    for (const Index c : team.share(job.columns)) {
      const T x = job.in[start + c];
      row = row + (job.centered ? Moments<T>::of(x) : Moments<T>{1, 0, double{x} * x});
    }
    row = team.sum(row);
    const T scale = scale_for(row, job.eps);
    for (const Index c : team.share(job.columns)) {
      job.out[start + c] = affine(job, (job.in[start + c] - row.mean) * scale, c);
    }
    if (!team.leads()) continue;
    job.mean[team.task] = row.mean;
    job.scale[team.task] = scale;
  }
}

template <class T>
void row_norm(Gpu& gpu, const kernel::RowNorm<T>& job) {
  const Teams teams(job.rows, job.columns);
  launch(gpu, teams.threads(), row_norm_kernel<T>, teams, job);
}

/// The standardised input at `offset`, by the statistics of row or column `line`.
template <class T>
TINYTENSOR_DEVICE T standardized(const kernel::NormGradient<T>& job, Index offset, Index line) {
  return (job.in[offset] - job.mean[line]) * job.scale[line];
}

// With `y` the standardised values and `g` their gradient, the input's gradient is
// `scale * (g - mean(g) - y * mean(g * y))`: what would move the mean or the variance is taken out.
template <class T>
TINYTENSOR_KERNEL row_gradient_kernel(const Teams teams, const kernel::RowNormGradient<T> job) {
  const TwoSums<T> add;
  const auto count = static_cast<T>(job.columns);
  for (const Team team : teams) {
    const Index start = team.task * job.columns;
    auto sums = add.identity();
    for (const Index c : team.share(job.columns)) {
      const T g = weighted(job.upstream[start + c], job.weight, c);
      sums = add(sums, {g, g * standardized(job, start + c, team.task)});
    }
    sums = team.combine(sums, add);
    const T level = job.centered ? sums.first / count : T{0};
    const T slope = sums.second / count;
    for (const Index c : team.share(job.columns)) {
      const T g = weighted(job.upstream[start + c], job.weight, c);
      const T y = standardized(job, start + c, team.task);
      job.for_input[start + c] = (g - level - y * slope) * job.scale[team.task];
    }
  }
}

/// Each column's sum of the upstream gradient, and of its product with the standardised input.
/// Those are the gradients of the bias and the weight.
template <class T>
struct AffineGradientRule : TwoSums<T> {
  using State = typename TwoSums<T>::State;
  kernel::NormGradient<T> job;
  bool statistics_by_row;
  /// Null, or room for a second copy.
  State* sums;

  TINYTENSOR_DEVICE State term(Index offset, Place place) const {
    const T g = job.upstream[offset];
    return {g, g * standardized(job, offset, statistics_by_row ? place.position : place.column)};
  }
  TINYTENSOR_DEVICE void finish(Index column, State state) const {
    if (job.for_bias != nullptr) job.for_bias[column] = state.first;
    if (job.for_weight != nullptr) job.for_weight[column] = state.second;
    if (sums != nullptr) sums[column] = state;
  }
};

template <class T>
void row_norm_gradient(Gpu& gpu, const kernel::RowNormGradient<T>& job) {
  const Teams teams(job.rows, job.columns);
  if (job.for_input != nullptr) launch(gpu, teams.threads(), row_gradient_kernel<T>, teams, job);
  if (job.for_weight == nullptr && job.for_bias == nullptr) return;
  reduce_by(gpu, {1, job.rows, job.columns}, AffineGradientRule<T>{{}, job, true, nullptr});
}

template <class T>
struct ColumnMomentsRule {
  using State = Moments<T>;
  kernel::ColumnNorm<T> job;

  TINYTENSOR_DEVICE static State identity() { return State::none(); }
  TINYTENSOR_DEVICE State term(Index offset, Place /*place*/) const {
    return State::of(job.in[offset]);
  }
  TINYTENSOR_DEVICE State operator()(State a, State b) const { return a + b; }
  TINYTENSOR_DEVICE void finish(Index column, State state) const {
    job.mean[column] = state.mean;
    job.variance[column] = static_cast<T>(state.squares / state.count * job.variance_factor);
    job.scale[column] = scale_for(state, job.eps);
  }
};

template <class T>
TINYTENSOR_KERNEL column_norm_kernel(const Divisor by_columns, const kernel::ColumnNorm<T> job) {
  for (const Index c : grid_stride(job.measured ? 0 : job.columns))
    job.scale[c] = scale_for(job.variance[c], job.eps);
  for (const Index i : grid_stride(job.rows * job.columns)) {
    const Index c = by_columns.divide(i).remainder;
    // Another block may not have run the loop above yet, so each element finds that scale itself.
    const T scale = job.measured ? job.scale[c] : scale_for(job.variance[c], job.eps);
    job.out[i] = affine(job, (job.in[i] - job.mean[c]) * scale, c);
  }
}

template <class T>
void column_norm(Gpu& gpu, const kernel::ColumnNorm<T>& job) {
  if (job.measured) reduce_by(gpu, {1, job.rows, job.columns}, ColumnMomentsRule<T>{job});
  launch(gpu, std::max<Index>(job.rows, 1) * job.columns, column_norm_kernel<T>,
         Divisor(job.columns), job);
}

template <class T>
TINYTENSOR_KERNEL column_gradient_kernel(const Divisor by_columns,
                                         const kernel::ColumnNormGradient<T> job,
                                         const typename TwoSums<T>::State* sums) {
  const auto count = static_cast<T>(job.rows);
  for (const Index i : grid_stride(job.rows * job.columns)) {
    const Index c = by_columns.divide(i).remainder;
    T g = job.upstream[i];
    if (job.measured) g -= (sums[c].first + standardized(job, i, c) * sums[c].second) / count;
    job.for_input[i] = weighted(g * job.scale[c], job.weight, c);
  }
}

template <class T>
void column_norm_gradient(Gpu& gpu, const kernel::ColumnNormGradient<T>& job) {
  const Workspace<typename TwoSums<T>::State> sums(gpu, job.columns);
  reduce_by(gpu, {1, job.rows, job.columns}, AffineGradientRule<T>{{}, job, false, sums.data()});
  if (job.for_input == nullptr) return;
  launch(gpu, job.rows * job.columns, column_gradient_kernel<T>, Divisor(job.columns), job,
         sums.data());
}

template <class T>
void add_norms_of(Table& table) {
  table.add<row_norm<T>, row_norm_gradient<T>, column_norm<T>, column_norm_gradient<T>>();
}

}  // namespace

void add_norm_kernels(Table& table) {
  add_norms_of<float>(table);
  add_norms_of<double>(table);
}

}  // namespace tinytensor::detail::gpu
