// Softmax and the losses over class labels. A team takes each row.
#include "exponential_sum.cuh"
#include "reduce.cuh"
#include "table.hpp"

#include <cmath>
#include <limits>

namespace tinytensor::detail::gpu {
namespace {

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
void run(Gpu& gpu, const kernel::Softmax<T>& job) {
  const Teams teams(job.rows, job.classes);
  launch(gpu, teams.threads(), softmax_kernel<T>, teams, job);
}

// Raising one input takes probability from the others, so it gains what its gradient has over the
// mean.
template <class T>
TINYTENSOR_KERNEL softmax_gradient_kernel(const Teams teams, const kernel::SoftmaxGradient<T> job) {
  for (const Team team : teams) {
    const T* const upstream = job.upstream + team.task * job.classes;
    const T* const shares = job.probabilities + team.task * job.classes;
    const T mean = team.sum(job.classes, T{0}, [&](Index c) { return upstream[c] * shares[c]; });
    team.write(job.out + team.task * job.classes, job.classes,
               [&](Index c) { return (upstream[c] - mean) * shares[c]; });
  }
}

template <class T>
void run(Gpu& gpu, const kernel::SoftmaxGradient<T>& job) {
  const Teams teams(job.rows, job.classes);
  launch(gpu, teams.threads(), softmax_gradient_kernel<T>, teams, job);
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
void run(Gpu& gpu, const kernel::LabelLoss<T>& job) {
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
void run(Gpu& gpu, const kernel::LabelLossGradient<T>& job) {
  const Teams teams(job.data.rows, job.data.classes);
  launch(gpu, teams.threads(), label_gradient_kernel<T>, teams, job);
}

}  // namespace

void run_family(Gpu& gpu, kernel::OneOf<kernel::Softmaxes> job) {
  job.visit([&](const auto& chosen) { run(gpu, chosen); });
}

}  // namespace tinytensor::detail::gpu
