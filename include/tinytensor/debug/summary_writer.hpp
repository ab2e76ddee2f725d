// SummaryWriter: writes scalars and histograms, and what a monitor measures, for TensorBoard.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "tinytensor/debug/event_file.hpp"
#include "tinytensor/debug/monitor.hpp"

namespace tinytensor::detail {

/// The fields of TensorBoard's Summary, Summary.Value and HistogramProto.
namespace summary_field {
enum : std::uint8_t { value = 1 };
enum : std::uint8_t { tag = 1, simple_value = 2, histogram = 5 };
enum : std::uint8_t { min = 1, max, count, sum, sum_of_squares, bucket_limit, bucket };
}  // namespace summary_field

inline void add_scalar_to(EventMessage& summary, const std::string& tag, double value) {
  summary.add(summary_field::value,
              EventMessage()
                  .add(summary_field::tag, tag)
                  .add(summary_field::simple_value, static_cast<float>(value)));
}

/// Equal bins from the least finite value to the greatest; nothing if no value is finite.
template <class T>
std::optional<EventMessage> histogram_of(const std::vector<T>& values, std::int64_t bins) {
  double least = std::numeric_limits<double>::infinity();
  double most = -least;
  double count = 0;
  double sum = 0;
  double squares = 0;
  for (const auto value : values) {
    const auto x = static_cast<double>(value);
    if (!std::isfinite(x)) continue;
    least = std::min(least, x);
    most = std::max(most, x);
    ++count;
    sum += x;
    squares += x * x;
  }
  if (count == 0) return std::nullopt;

  // Halved, so that the difference cannot overflow.
  const double half_range = most / 2 - least / 2;
  std::vector<double> counts(static_cast<std::size_t>(half_range > 0 ? bins : 1));
  const auto size = static_cast<double>(counts.size());
  for (const auto value : values) {
    const auto x = static_cast<double>(value);
    if (!std::isfinite(x)) continue;
    const double bin = half_range > 0 ? (x / 2 - least / 2) / half_range * size : 0;
    ++counts[static_cast<std::size_t>(std::min(bin, size - 1))];
  }

  EventMessage histogram;
  histogram.add(summary_field::min, least).add(summary_field::max, most);
  histogram.add(summary_field::count, count).add(summary_field::sum, sum);
  histogram.add(summary_field::sum_of_squares, squares);
  for (std::size_t bin = 0; bin < counts.size(); ++bin) {
    const double limit = std::lerp(least, most, static_cast<double>(bin + 1) / size);
    histogram.add(summary_field::bucket_limit, limit).add(summary_field::bucket, counts[bin]);
  }
  return histogram;
}

}  // namespace tinytensor::detail

namespace tinytensor::debug {

/// Writes an event file for `tensorboard --logdir`. Each call reaches the file before it returns.
class SummaryWriter {
 public:
  /// Starts a new file in the folder, which is made if it is missing. Earlier files stay, and
  /// TensorBoard joins them into one run.
  explicit SummaryWriter(const std::filesystem::path& log_dir) : file_(log_dir) {}

  /// The event file.
  [[nodiscard]] const std::filesystem::path& path() const { return file_.path(); }

  /// One point of the curve `tag`. TensorBoard keeps it as a float.
  void add_scalar(const std::string& tag, double value, std::int64_t step) {
    detail::EventMessage summary;
    detail::add_scalar_to(summary, tag, value);
    file_.write_summary(step, summary);
  }

  /// The finite elements of a Tensor or Variable, counted in equal bins between the least and the
  /// greatest. If none is finite, nothing is written.
  template <Operand X>
  void add_histogram(const std::string& tag, const X& values, std::int64_t step,
                     std::int64_t bins = 30) {
    detail::check(values.defined(), "add_histogram: \"", tag, "\" is undefined");
    detail::check(bins > 0, "add_histogram: bins ", bins, " must be positive");
    const auto histogram = detail::histogram_of(values.to_vector(), bins);
    if (!histogram) return;
    namespace field = detail::summary_field;
    const auto value =
        detail::EventMessage().add(field::tag, tag).add(field::histogram, *histogram);
    file_.write_summary(step, detail::EventMessage().add(field::value, value));
  }

  /// The monitor's latest step: `loss`, and for each parameter `weight_norm/NAME`, `grad_norm/NAME`
  /// and `update_ratio/NAME`. A resumed run gives its own `step`, since a monitor counts from 1.
  template <Floating T>
  void add_scalars(const Monitor<T>& monitor, std::optional<std::int64_t> step = {}) {
    const StepRecord& record = latest(monitor.history());
    detail::EventMessage summary;
    detail::add_scalar_to(summary, "loss", record.loss);
    for (const ParameterRecord& each : record.parameters) {
      detail::add_scalar_to(summary, "weight_norm/" + each.name, each.weight_norm);
      detail::add_scalar_to(summary, "grad_norm/" + each.name, each.grad_norm);
      detail::add_scalar_to(summary, "update_ratio/" + each.name, each.update_ratio());
    }
    file_.write_summary(step.value_or(record.step), summary);
  }

  /// `weight/NAME` and `grad/NAME` for each of the monitor's parameters, as they are now. So call
  /// it before `zero_grad()`.
  template <Floating T>
  void add_histograms(const Monitor<T>& monitor, std::optional<std::int64_t> step = {}) {
    const StepRecord& record = latest(monitor.history());
    const std::vector<Variable<T>> parameters = monitor.parameters();
    for (std::size_t i = 0; i < record.parameters.size(); ++i) {
      const std::string& name = record.parameters[i].name;
      add_histogram("weight/" + name, parameters[i], step.value_or(record.step));
      const Tensor<T> grad = parameters[i].grad();
      if (grad.defined()) add_histogram("grad/" + name, grad, step.value_or(record.step));
    }
  }

 private:
  static const StepRecord& latest(const std::vector<StepRecord>& history) {
    detail::check(!history.empty(), "SummaryWriter: the monitor has taken no step yet");
    return history.back();
  }

  detail::EventFile file_;
};

}  // namespace tinytensor::debug
