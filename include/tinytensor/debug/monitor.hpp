// The training monitor: measures each step, and says by name what is going wrong.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/core/list.hpp"
#include "tinytensor/debug/divergence.hpp"
#include "tinytensor/debug/history.hpp"
#include "tinytensor/optim/link.hpp"

namespace tinytensor::detail {
struct StepPreview;
}

namespace tinytensor::debug {

/// The options of `Monitor`.
struct MonitorOptions {
  /// If given, `generate_test` writes the first step with a finding here, before its update.
  std::filesystem::path test_path = {};
  /// For how many steps in a row a zero gradient, a zero rate or unchanged outputs are a finding.
  std::int64_t patience = 5;
  /// Switch it off where a healthy loss rises, as in reinforcement learning.
  bool watch_divergence = true;
  /// Whether to print each finding to standard error as it is made.
  bool print = true;
};

/// Call `monitor.step(loss)` in place of `optimizer.step()`. It follows the optimizer when that is
/// moved, and throws once it is gone.
template <Floating T = float>
class Monitor {
 public:
  /// Watches all the optimizer's parameters, including those of groups that are added later.
  explicit Monitor(optim::Optimizer<T>& optimizer, MonitorOptions options = {});

  /// Examines the step, and then takes it. `outputs` are the model's; without them the loss
  /// stands in.
  void step(const Variable<T>& loss, const std::vector<Variable<T>>& outputs = {});

  /// In the order in which they were made. Each is made once.
  [[nodiscard]] const std::vector<Finding>& findings() const { return findings_; }
  /// Every step so far.
  [[nodiscard]] const std::vector<StepRecord>& history() const { return history_; }
  /// The optimizer's parameters, in the order of a step's records.
  [[nodiscard]] std::vector<Variable<T>> parameters() const;

  /// Writes one row for each step and parameter.
  void write_csv(const std::filesystem::path& path) const;

  /// Plots the loss, the gradient norms and the update ratios.
  void write_svg(const std::filesystem::path& path) const;

  /// Prints the latest step as a table, and the findings.
  friend std::ostream& operator<<(std::ostream& out, const Monitor& monitor) {
    return out << monitor.summary();
  }

 private:
  using Kind = Finding::Kind;

  struct Watched {
    Shape shape;
    bool ever_had_gradient = false;
    std::int64_t steps_without_gradient = 0;
    /// The gradient that the last step used, as it then was.
    detail::RawTensor used;
    std::uint64_t used_version = 0;
    std::uint64_t times_cleared = 0;
  };

  [[nodiscard]] std::int64_t now() const { return history_.back().step; }
  [[nodiscard]] const std::string& name_of(std::size_t parameter) const {
    return history_.back().parameters[parameter].name;
  }

  [[nodiscard]] std::string summary() const;
  [[nodiscard]] bool found(Kind kind, const std::string* name = nullptr) const;
  void report(Kind kind, std::int64_t step, const std::string& name, std::string message);
  void record(const Variable<T>& loss, const detail::List<detail::StepPreview>& previews);
  void watch_finite(const Variable<T>& loss, const detail::List<detail::StepPreview>& previews);
  void watch_loss();
  void watch_parameter(std::size_t i, const detail::Node& node);
  void watch_zeroing(const detail::List<detail::StepPreview>& previews);
  void watch_update();
  void watch_outputs(const std::vector<Variable<T>>& outputs, bool only_loss);
  void report_shape(const std::string& name, const Shape& before, const Shape& after);

  detail::OptimizerLink optimizer_;
  MonitorOptions options_;
  std::vector<StepRecord> history_;
  std::vector<Finding> findings_;
  std::vector<Watched> watched_;
  /// Each output's last value, and how often it has come again.
  std::vector<std::pair<Tensor<T>, std::int64_t>> outputs_;
  detail::DivergenceWatch divergence_;
  bool loss_was_finite_ = true;
  std::int64_t idle_steps_ = 0;
};

#ifdef TINYTENSOR_COMPILED
#define TINYTENSOR_ROW(T, ...) extern template class Monitor<T>;
TINYTENSOR_FLOATING_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW
#endif

}  // namespace tinytensor::debug

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/debug/monitor.ipp"
#endif
