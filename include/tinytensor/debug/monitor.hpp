// The training monitor: measures each step, and says by name what is going wrong.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/codegen/generate_test.hpp"
#include "tinytensor/debug/divergence.hpp"
#include "tinytensor/debug/history.hpp"
#include "tinytensor/debug/measures.hpp"
#include "tinytensor/debug/plot.hpp"
#include "tinytensor/io/atomic_file.hpp"
#include "tinytensor/optim/link.hpp"
#include "tinytensor/optim/preview.hpp"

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
  explicit Monitor(optim::Optimizer<T>& optimizer, MonitorOptions options = {})
      : optimizer_("Monitor", optimizer), options_(std::move(options)) {
    detail::check(options_.patience > 0, "Monitor: patience must be positive");
    if (!options_.test_path.empty()) detail::require_torch_spelling(optimizer, "Monitor");
  }

  /// Examines the step, and then takes it. `outputs` are the model's; without them the loss
  /// stands in.
  void step(const Variable<T>& loss, const std::vector<Variable<T>>& outputs = {}) {
    detail::check(loss.numel() == 1, "Monitor: the loss has shape ", loss.shape(),
                  ", and must be a single number");
    for (const Variable<T>& output : outputs) {
      detail::check(output.defined(), "Monitor: an output is undefined");
    }
    const std::vector<detail::StepPreview> previews = detail::preview_step(*optimizer_);
    const std::size_t known = findings_.size();
    record(loss, previews);
    watch_finite(loss, previews);
    watch_loss();
    for (std::size_t i = 0; i < previews.size(); ++i) watch_parameter(i, *previews[i].parameter);
    watch_zeroing(previews);
    watch_update();
    watch_outputs(outputs.empty() ? std::vector{loss} : outputs, outputs.empty());
    if (known == 0 && !findings_.empty() && !options_.test_path.empty()) {
      generate_test(loss, *optimizer_, {.path = options_.test_path});
    }
    optimizer_->step();
  }

  /// In the order in which they were made. Each is made once.
  [[nodiscard]] const std::vector<Finding>& findings() const { return findings_; }
  /// Every step so far.
  [[nodiscard]] const std::vector<StepRecord>& history() const { return history_; }

  /// Writes one row for each step and parameter.
  void write_csv(const std::filesystem::path& path) const {
    write(path, detail::history_csv(history_));
  }

  /// Plots the loss, the gradient norms and the update ratios.
  void write_svg(const std::filesystem::path& path) const {
    write(path, detail::HistoryPlot<StepRecord>(history_, findings_).svg());
  }

  /// Prints the latest step as a table, and the findings.
  friend std::ostream& operator<<(std::ostream& out, const Monitor& monitor) {
    if (!monitor.history_.empty()) out << detail::step_table(monitor.history_.back());
    for (const Finding& finding : monitor.findings_) out << line(finding);
    return out << (monitor.findings_.empty() ? "no findings\n" : "");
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

  static void write(const std::filesystem::path& path, const std::string& content) {
    detail::AtomicFile file(path);
    file.write(content);
    file.commit();
  }

  static std::string line(const Finding& finding) {
    return detail::text("step ", finding.step, ": ", finding.message, '\n');
  }

  [[nodiscard]] std::int64_t now() const { return history_.back().step; }
  [[nodiscard]] const std::string& name_of(std::size_t parameter) const {
    return history_.back().parameters[parameter].name;
  }

  [[nodiscard]] bool found(Kind kind, const std::string* name = nullptr) const {
    return std::any_of(findings_.begin(), findings_.end(), [&](const Finding& finding) {
      return finding.kind == kind && (name == nullptr || finding.name == *name);
    });
  }

  void report(Kind kind, std::int64_t step, const std::string& name, std::string message) {
    if (found(kind, &name)) return;
    findings_.push_back({kind, step, name, std::move(message)});
    if (options_.print) std::fputs(("monitor: " + line(findings_.back())).c_str(), stderr);
  }

  void record(const Variable<T>& loss, const std::vector<detail::StepPreview>& previews) {
    StepRecord step{static_cast<std::int64_t>(history_.size()) + 1, loss.item(), {}};
    for (const detail::StepPreview& preview : previews) {
      const detail::Node& node = *preview.parameter;
      const std::size_t i = step.parameters.size();
      const bool skipped = !preview.grad.defined();
      const std::string name = node.title();
      step.parameters.push_back({name.empty() ? detail::text("parameter ", i) : name,
                                 detail::distance<T>(node.value),
                                 skipped ? 0 : detail::distance<T>(preview.grad),
                                 skipped ? 0 : detail::distance<T>(preview.new_value, node.value)});
      if (i == watched_.size()) watched_.emplace_back().shape = node.value.shape;
    }
    history_.push_back(std::move(step));
  }

  void watch_finite(const Variable<T>& loss, const std::vector<detail::StepPreview>& previews) {
    if (found(Kind::non_finite)) return;
    const auto first_in = [&](const std::string& name, const std::string& place) {
      if (found(Kind::non_finite)) return;
      report(Kind::non_finite, now(), name, "the first non-finite value is in " + place);
    };
    if (!std::isfinite(loss.item())) {
      const detail::Node& source = detail::source_of_non_finite(*detail::node_of(loss));
      const std::string op(source.op_name());
      const std::string name = source.title().empty() ? op : source.title();
      first_in(name, source.is_leaf()
                         ? source.label()
                         : detail::text(source.title().empty() ? "" : source.label() + ", ",
                                        "the result of ", op));
    }
    const std::vector<ParameterRecord>& records = history_.back().parameters;
    for (const auto& [norm, what] : {std::pair{&ParameterRecord::weight_norm, "the value"},
                                     std::pair{&ParameterRecord::grad_norm, "the gradient"},
                                     std::pair{&ParameterRecord::update_norm, "the update"}}) {
      for (std::size_t i = 0; i < previews.size(); ++i) {
        if (std::isfinite(records[i].*norm)) continue;
        first_in(name_of(i), detail::text(what, " of \"", name_of(i), '"'));
      }
    }
  }

  void watch_loss() {
    if (!options_.watch_divergence || !loss_was_finite_) return;
    const double loss = history_.back().loss;
    loss_was_finite_ = std::isfinite(loss);
    const auto turn = divergence_.add(loss);
    if (!turn) return;
    report(Kind::diverged, history_[*turn].step, "",
           detail::text("the loss had fallen from ", detail::rounded(history_.front().loss), " to ",
                        detail::rounded(history_[*turn].loss), ", then turned, and was ",
                        detail::rounded(loss), " by step ", now(),
                        "; try a lower learning rate, or clip the gradients"));
  }

  void watch_parameter(std::size_t i, const detail::Node& node) {
    Watched& watched = watched_[i];
    if (node.value.shape != watched.shape)
      report_shape(name_of(i), watched.shape, node.value.shape);
    if (!node.requires_grad()) return;
    const bool has_gradient = node.grad().defined();
    watched.ever_had_gradient = watched.ever_had_gradient || has_gradient;
    const bool idle = history_.back().parameters[i].grad_norm == 0;
    watched.steps_without_gradient = idle ? watched.steps_without_gradient + 1 : 0;
    if (watched.ever_had_gradient && watched.steps_without_gradient < options_.patience) return;
    report(Kind::no_gradient, now() + 1 - watched.steps_without_gradient, name_of(i),
           detail::text('"', name_of(i), "\" gets ",
                        has_gradient ? "a gradient of all zeros; are its units dead or saturated?"
                                     : "no gradient; does the loss use it, with no detach() on the "
                                       "way, and is backward() called?"));
  }

  // Summing several batches between two steps is fine; carrying a sum past a step is not.
  void watch_zeroing(const std::vector<detail::StepPreview>& previews) {
    for (std::size_t i = 0; i < previews.size(); ++i) {
      Watched& watched = watched_[i];
      const auto& leaf = previews[i].parameter->leaf;
      const std::uint64_t times_cleared = leaf ? leaf->times_cleared : 0;
      const bool kept = watched.used.defined() && times_cleared == watched.times_cleared &&
                        watched.used.version() == watched.used_version;
      if (kept && !found(Kind::never_zeroed)) {
        report(Kind::never_zeroed, now(), name_of(i),
               detail::text("the gradient of \"", name_of(i), "\" still holds the last step's; ",
                            "call zero_grad() before backward()"));
      }
      watched.used = previews[i].grad;
      watched.used_version = previews[i].grad.version();
      watched.times_cleared = times_cleared;
    }
  }

  static bool moves(const StepRecord& step) {
    return std::any_of(step.parameters.begin(), step.parameters.end(),
                       [](const ParameterRecord& record) { return record.update_norm != 0; });
  }

  void watch_update() {
    idle_steps_ = moves(history_.back()) ? 0 : idle_steps_ + 1;
    bool has_rate = false;
    for (std::size_t group = 0; group < optimizer_->group_count(); ++group) {
      has_rate = has_rate || optimizer_->lr(group) > 0;
    }
    // A warm-up may start from a rate of zero.
    if (idle_steps_ < (has_rate ? 1 : options_.patience)) return;
    report(Kind::no_change, now() + 1 - idle_steps_, "",
           has_rate ? "the step changes no parameter: there is no gradient, or the update is too "
                      "small for the weights' precision"
                    : "the step changes no parameter: the learning rate is 0");
  }

  void watch_outputs(const std::vector<Variable<T>>& outputs, bool only_loss) {
    const auto name = [&](std::size_t i) {
      if (!outputs[i].name().empty()) return outputs[i].name();
      return only_loss ? std::string("loss") : detail::text("output ", i);
    };
    const bool weights_moved = history_.size() > 1 && moves(history_[history_.size() - 2]);
    outputs_.resize(outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      auto& [before, repeats] = outputs_[i];
      const Tensor<T> output = outputs[i].value();
      if (before.defined() && !detail::same_but_for_batch(before.shape(), output.shape())) {
        report_shape(name(i), before.shape(), output.shape());
      }
      const bool same = before.defined() && before.to_vector() == output.to_vector();
      repeats = same && weights_moved ? repeats + 1 : 0;
      before = output.clone();
      if (repeats < options_.patience) continue;
      report(Kind::stuck_outputs, now() - repeats, name(i),
             detail::text('"', name(i), "\" stays the same although the weights move; is it ",
                          "saturated, or computed from a copy of the weights?"));
    }
  }

  void report_shape(const std::string& name, const Shape& before, const Shape& after) {
    report(Kind::changed_shape, now(), name,
           detail::text("the shape of \"", name, "\" changed from ", before, " to ", after));
  }

  detail::OptimizerLink optimizer_;
  MonitorOptions options_;
  std::vector<StepRecord> history_;
  std::vector<Finding> findings_;
  std::vector<Watched> watched_;
  /// Each output's last value, and how often it has come again.
  std::vector<std::pair<Tensor<T>, std::int64_t>> outputs_;
  detail::DivergenceWatch<> divergence_;
  bool loss_was_finite_ = true;
  std::int64_t idle_steps_ = 0;
};

}  // namespace tinytensor::debug
