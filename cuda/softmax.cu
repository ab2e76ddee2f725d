// Softmax, attention's weights and the losses over class labels. A team takes each row.
//
// Softmax divides e^(x - largest) by its sum over the row. The sum need not wait for the largest to
// be known: keep it relative to the largest so far, and scale it down whenever that grows (Milakov
// and Gimelshein, 2018). Two such partial results merge in the same way, so threads can share a
// row.
#include "reduce.cuh"
#include "table.hpp"

#include <cmath>
#include <limits>

#include "tinytensor/backend/attention.hpp"
#include "tinytensor/backend/softmax.hpp"

namespace tinytensor::detail::gpu {
namespace {

template <class T>
struct ExponentialSum {
  T largest;
  /// The sum less the largest element's 1, beside which a small rest would be rounded away.
  T rest;

  TINYTENSOR_DEVICE static ExponentialSum none() {
    return {-std::numeric_limits<T>::infinity(), -1};
  }
  TINYTENSOR_DEVICE static ExponentialSum of(T x) { return {x, 0}; }

  TINYTENSOR_DEVICE friend ExponentialSum operator+(ExponentialSum a, ExponentialSum b) {
    const ExponentialSum high = a.largest > b.largest ? a : b;
    const ExponentialSum low = a.largest > b.largest ? b : a;
    // Two equal infinities must not be subtracted. A NaN ends up in the sum.
    const T scale = low.largest == high.largest ? T{1} : std::exp(low.largest - high.largest);
    return {high.largest, high.rest + (low.rest + 1) * scale};
  }

  /// As in PyTorch, a row whose largest element is infinite is NaN throughout.
  [[nodiscard]] TINYTENSOR_DEVICE T total() const {
    return std::isinf(largest) ? std::numeric_limits<T>::quiet_NaN() : 1 + rest;
  }
};

template <class T>
TINYTENSOR_SIZED_KERNEL(sizeof(T) > 4)
softmax_kernel(const Teams teams, const kernel::Softmax<T> job) {
  using Sum = ExponentialSum<T>;
  for (const Team team : teams) {
    const T* const in = job.in + team.task * job.classes;
    T* const out = job.out + team.task * job.classes;
    const Sum row = team.sum(job.classes, Sum::none(), [&](Index c) { return Sum::of(in[c]); });
    const T total = row.total();
    const T log_total = std::isnan(total) ? total : std::log1p(row.rest);
    if (job.logarithm) {
      team.write(out, job.classes, [&](Index c) { return in[c] - row.largest - log_total; });
    } else {
      team.write(out, job.classes, [&](Index c) { return std::exp(in[c] - row.largest) / total; });
    }
  }
}

template <class T>
void softmax(Gpu& gpu, const kernel::Softmax<T>& job) {
  const Teams teams(job.rows, job.classes);
  launch(gpu, teams.threads(), softmax_kernel<T>, teams, job);
}

// Never fused into a later sum, so that the largest scaled score minus itself is 0.
TINYTENSOR_DEVICE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
TINYTENSOR_DEVICE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

template <class T>
TINYTENSOR_SIZED_KERNEL(sizeof(T) > 4)
attention_kernel(const Teams teams, const Divisor by_queries,
                 const kernel::AttentionWeights<T> job) {
  using Sum = ExponentialSum<T>;
  for (const Team team : teams) {
    T* const scores = job.scores + team.task * job.keys;
    const Index query = by_queries.divide(team.task).remainder;
    const Index seen = job.causal ? least(query + 1, job.keys) : job.keys;
    const auto scaled = [&](Index k) { return rounded_product(scores[k], job.scale); };
    const Sum row = team.sum(seen, Sum::none(), [&](Index k) { return Sum::of(scaled(k)); });
    const bool blind = row.largest == Sum::none().largest && !std::isnan(row.rest);
    const T total = row.total();
    const Index weighted = blind ? 0 : seen;
    team.write(scores, weighted,
               [&](Index k) { return std::exp(scaled(k) - row.largest) / total; });
    team.write(scores + weighted, job.keys - weighted, [](Index /*k*/) { return T{0}; });
  }
}

template <class T>
void attention_weights(Gpu& gpu, const kernel::AttentionWeights<T>& job) {
  const Teams teams(job.rows, job.keys);
  launch(gpu, teams.threads(), attention_kernel<T>, teams, Divisor(job.queries), job);
}

// Raising one score takes weight from the others, so it gains what its gradient has over the mean.
template <class T>
TINYTENSOR_KERNEL attention_gradient_kernel(const Teams teams,
                                            const kernel::AttentionWeightsGradient<T> job) {
  for (const Team team : teams) {
    T* const gradient = job.gradient + team.task * job.keys;
    const T* const weights = job.weights + team.task * job.keys;
    const T mean = team.sum(job.keys, T{0}, [&](Index k) { return gradient[k] * weights[k]; });
    team.write(gradient, job.keys,
               [&](Index k) { return (gradient[k] - mean) * weights[k] * job.scale; });
  }
}

template <class T>
void attention_weights_gradient(Gpu& gpu, const kernel::AttentionWeightsGradient<T>& job) {
  const Teams teams(job.rows, job.keys);
  launch(gpu, teams.threads(), attention_gradient_kernel<T>, teams, job);
}

template <class T>
TINYTENSOR_DEVICE T weight_of(const kernel::Labelled<T>& data, Index label) {
  return data.weights == nullptr ? T{1} : data.weights[label];
}

/// Adds up the rows' losses and their labels' weights.
template <class T>
struct TotalLossRule : TwoSums<double> {
  const State* rows;
  kernel::LabelLoss<T> job;

  TINYTENSOR_DEVICE State term(Index row, Place /*place*/) const { return rows[row]; }
  TINYTENSOR_DEVICE void finish(Index /*line*/, State total) const {
    const double divisor = job.average ? total.second : 1;
    *job.divisor = static_cast<T>(divisor);
    if (!job.each_row) *job.loss = static_cast<T>(total.first / divisor);
  }
};

// A label out of range gives NaN, so that nothing computed from it can pass for a result.
template <class T>
TINYTENSOR_KERNEL row_loss_kernel(const Teams teams, const kernel::LabelLoss<T> job,
                                  const IndexGuard guard, TwoSums<double>::State* rows) {
  const kernel::Labelled<T>& data = job.data;
  const double smoothing = data.smoothing;
  for (const Team team : teams) {
    const T* const scores = data.log_probabilities + team.task * data.classes;
    const double spread = team.sum(smoothing > 0 ? data.classes : 0, 0.0, [&](Index c) {
      return -double{weight_of(data, c)} * scores[c];
    });
    if (!team.leads()) continue;

    const Index label = data.labels[team.task];
    double loss = label == data.ignore_index ? 0 : std::numeric_limits<double>::quiet_NaN();
    double weight = 0;
    if (label != data.ignore_index && in_range(guard, label, team.task)) {
      weight = weight_of(data, label);
      loss = (smoothing - 1) * weight * scores[label] +
             smoothing * spread / static_cast<double>(data.classes);
    }
    if (job.each_row) job.loss[team.task] = static_cast<T>(loss);
    rows[team.task] = {loss, weight};
  }
}

template <class T>
void label_loss(Gpu& gpu, const kernel::LabelLoss<T>& job) {
  const kernel::Labelled<T>& data = job.data;
  // Without smoothing a row's loss reads one element, and a team is one thread.
  const Teams teams(data.rows, data.smoothing > 0 ? data.classes : 1);
  const Workspace<TwoSums<double>::State> rows(gpu, data.rows);
  launch(gpu, teams.threads(), row_loss_kernel<T>, teams, job,
         gpu.guard(data.op, Fault::label, data.classes), rows.data());
  reduce_by(gpu, {1, data.rows, 1}, TotalLossRule<T>{{}, rows.data(), job});
}

// The loss is minus the sum of `target * log_probability`, where the target is the label's weight,
// part of it smoothed over all classes. So its gradient is `-target`, and through log_softmax
// `probability * sum(target) - target`. A label out of range was reported by the forward kernel.
template <class T>
TINYTENSOR_KERNEL label_gradient_kernel(const Teams teams, const kernel::LabelLossGradient<T> job) {
  const kernel::Labelled<T>& data = job.data;
  for (const Team team : teams) {
    double all_weights = 0;
    if (data.smoothing > 0) {
      all_weights =
          team.sum(data.classes, 0.0, [&](Index c) { return double{weight_of(data, c)}; });
    }
    const Index label = data.labels[team.task];
    T on_label = 0;
    T on_each = 0;
    const bool counts = label != data.ignore_index && label >= 0 && label < data.classes;
    if (counts) {
      const T scale = job.upstream[job.each_row ? team.task : 0] / *job.divisor;
      on_label = scale * (1 - data.smoothing) * weight_of(data, label);
      if (data.smoothing > 0) on_each = scale * data.smoothing / static_cast<T>(data.classes);
    }
    const T mass = on_label + on_each * static_cast<T>(all_weights);
    const Index start = team.task * data.classes;
    team.write(job.out + start, data.classes, [&](Index c) {
      T slope = job.of_logits ? std::exp(data.log_probabilities[start + c]) * mass : T{0};
      if (c == label) slope -= on_label;
      if (counts && data.smoothing > 0) slope -= on_each * weight_of(data, c);
      return slope;
    });
  }
}

template <class T>
void label_loss_gradient(Gpu& gpu, const kernel::LabelLossGradient<T>& job) {
  const Teams teams(job.data.rows, job.data.classes);
  launch(gpu, teams.threads(), label_gradient_kernel<T>, teams, job);
}

}  // namespace

void add_softmax_kernels(Table& table) {
  table.add<softmax<float>, label_loss<float>, label_loss_gradient<float>>();
  table.add<attention_weights<float>, attention_weights_gradient<float>>();
  table.add<attention_weights<double>, attention_weights_gradient<double>>();
  table.add<softmax<double>, label_loss<double>, label_loss_gradient<double>>();
}

}  // namespace tinytensor::detail::gpu
