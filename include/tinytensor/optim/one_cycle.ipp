// Defines what one_cycle.hpp declares.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>
#include <string_view>
#include <utility>

#include "tinytensor/optim/one_cycle.hpp"
#include "tinytensor/optim/optimizer_state.hpp"

namespace tinytensor::detail {

/// The group's `momentum` or `beta1`, or null.
inline double* momentum_of(GroupOptions& group) {
  const optim::Description description = description_of(group);
  for (const OptionField& option : DescriptionAccess::options(description)) {
    const std::string_view name = option.name;
    if (name == "momentum" || name == "beta1") return option.number;
  }
  return nullptr;
}

class OneCycleRule final : public RateRule {
 public:
  OneCycleRule(optim::OneCycleLROptions options, std::int64_t total_steps, std::size_t groups)
      : RateRule("OneCycleLR"),
        options_(std::move(options)),
        total_steps_(total_steps),
        groups_(groups) {}

  void check_group_count(std::size_t count) const override {
    check(count == groups_, "OneCycleLR: a group that was added later has no max_lr; add every ",
          "group before making the schedule");
  }

  double rate(std::int64_t step, double /*current*/, double initial) override {
    check(step <= total_steps_, "OneCycleLR: step ", step, " is beyond its ", total_steps_,
          " total_steps");
    // The rate after the last step is never used, and a straight line has passed zero by then.
    return initial *
           std::max(0.0, level(step, 1, options_.div_factor, 1 / options_.final_div_factor));
  }

  void set_other_options(std::int64_t step, GroupOptions& group) override {
    if (!options_.cycle_momentum) return;
    *momentum_of(group) =
        level(step, options_.max_momentum, options_.base_momentum, options_.max_momentum);
  }

 private:
  /// What goes from `first` to `turn`, with three phases back to `first`, and then to `last`.
  [[nodiscard]] double level(std::int64_t step, double first, double turn, double last) const {
    const auto now = static_cast<double>(step);
    const double rise = options_.pct_start * static_cast<double>(total_steps_) - 1;
    const auto end = static_cast<double>(total_steps_ - 1);
    if (now <= rise) return between(first, turn, now, rise);
    if (!options_.three_phase) return between(turn, last, now - rise, end - rise);
    if (now <= 2 * rise) return between(turn, first, now - rise, rise);
    return between(first, last, now - 2 * rise, end - 2 * rise);
  }

  /// The level `done` steps into a phase of `length`.
  [[nodiscard]] double between(double from, double to, double done, double length) const {
    const double share = length == 0 ? 1 : done / length;
    if (options_.anneal_strategy == "linear") return from + (to - from) * share;
    return to + (from - to) / 2 * (1 + std::cos(std::numbers::pi * share));
  }

  optim::OneCycleLROptions options_;
  std::int64_t total_steps_;
  std::size_t groups_;
};

/// Returns the length of the cycle.
inline std::int64_t check_one_cycle(const optim::OneCycleLROptions& options) {
  const bool in_epochs =
      options.total_steps == 0 && options.epochs > 0 && options.steps_per_epoch > 0 &&
      options.epochs <= std::numeric_limits<Index>::max() / options.steps_per_epoch;
  check(options.total_steps > 0 || in_epochs,
        "OneCycleLR: total_steps, or else epochs and steps_per_epoch, must be positive");
  check(options.pct_start >= 0 && options.pct_start <= 1,
        "OneCycleLR: pct_start must be from 0 to 1, but is ", options.pct_start);
  check(options.anneal_strategy == "cos" || options.anneal_strategy == "linear",
        "OneCycleLR: anneal_strategy is \"", options.anneal_strategy,
        R"(", not "cos" or "linear")");
  check(options.div_factor > 0 && options.final_div_factor > 0,
        "OneCycleLR: div_factor and final_div_factor must be positive");
  return in_epochs ? options.epochs * options.steps_per_epoch : options.total_steps;
}

TINYTENSOR_DEFINE_COLD optim::LRSchedulerBase one_cycle(optim::OptimizerBase& optimizer,
                                                        const optim::OneCycleLROptions& options) {
  const std::int64_t total_steps = check_one_cycle(options);
  const Shared<RateRule> rule(new OneCycleRule(options, total_steps, optimizer.group_count()));
  OptimizerState& held = *OptimizerAccess::state(optimizer);
  List<double> first_rates(held.groups.size());
  for (std::size_t i = 0; i < first_rates.size(); ++i) {
    const double highest = options.max_lr.at(i, first_rates.size(), "OneCycleLR: max_lr");
    check(highest > 0, "OneCycleLR: max_lr must be given, and positive");
    check(!options.cycle_momentum || momentum_of(*held.groups[i].options) != nullptr,
          "OneCycleLR: ", held.name, " has no momentum; set cycle_momentum to false");
    first_rates[i] = highest / options.div_factor;
  }
  for (std::size_t i = 0; i < first_rates.size(); ++i) held.groups[i].initial_lr = first_rates[i];
  return ScheduleAccess::with_rule(optimizer, rule);
}

}  // namespace tinytensor::detail
