// Schedules that change an optimizer's learning rates from step to step.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tinytensor/core/list.hpp"
#include "tinytensor/optim/link.hpp"
#include "tinytensor/optim/optimizer.hpp"

namespace tinytensor {
namespace detail {

struct ScheduleAccess;

/// What tells one schedule from another.
class RateRule : public Counted {
 public:
  explicit RateRule(std::string schedule_name) : name(std::move(schedule_name)) {}

  /// A group's rate for `step`, from its current and its starting rate.
  virtual double rate(std::int64_t step, double current, double initial) = 0;
  /// Throws if the schedule has no rates for this many groups.
  virtual void check_group_count(std::size_t /*count*/) const {}
  /// For a schedule that changes more than the rate.
  virtual void set_other_options(std::int64_t /*step*/, GroupOptions& /*group*/) {}

  /// A saved state loads only into a schedule of the same name.
  const std::string name;
};

template <class Function>
class FunctionRule final : public RateRule {
 public:
  FunctionRule(std::string schedule_name, Function function)
      : RateRule(std::move(schedule_name)), function_(std::move(function)) {}

  double rate(std::int64_t step, double current, double initial) override {
    return function_(step, current, initial);
  }

 private:
  Function function_;
};

}  // namespace detail

namespace optim {

/// Any schedule, whatever its optimizer's element type. It follows its optimizer when that is
/// moved, and throws once it is gone. As in PyTorch, a schedule works from the current rate, so
/// several on one optimizer compound.
class LRSchedulerBase {
 public:
  /// Moves on by one step, whether that stands for a batch or an epoch.
  void step() { move_to(steps_ + 1); }

  /// How many times `step()` has been called.
  [[nodiscard]] std::int64_t last_epoch() const { return steps_; }

  /// The current rate of each group.
  [[nodiscard]] std::vector<double> get_last_lr() const;

  /// The step count and the starting rates. The current rates are in the optimizer's state.
  [[nodiscard]] StateDict state_dict() const;

  /// Restores what `state_dict()` of a schedule of the same class gave.
  void load_state_dict(const StateDict& state);

 private:
  friend detail::LoadAccess;
  friend detail::ScheduleAccess;
  static constexpr std::string_view checkpoint_kind = "schedule";

  TINYTENSOR_DEFINE_COLD LRSchedulerBase(OptimizerBase& optimizer,
                                         detail::Shared<detail::RateRule> rule);

  [[nodiscard]] detail::List<double> initial_rates() const;
  void move_to(std::int64_t step);
  void plan_load(detail::Loading& loading);

  detail::OptimizerLink optimizer_;
  detail::Shared<detail::RateRule> rule_;
  detail::List<double> initial_;
  std::int64_t steps_ = 0;
};

/// The options of `StepLR`.
struct StepLROptions {
  /// The number of steps between two changes. It must be given.
  std::int64_t step_size = 0;
  /// The factor of each change.
  double gamma = 0.1;
};

/// The options of `ExponentialLR`.
struct ExponentialLROptions {
  /// The factor of each step. It must be given.
  double gamma = -1;
};

/// The options of `CosineAnnealingLR`.
struct CosineAnnealingLROptions {
  /// The number of steps from the starting rate to the lowest. It must be given.
  std::int64_t T_max = 0;
  /// The lowest rate, the same for every group.
  double eta_min = 0;
};

/// The options of `LinearLR`.
struct LinearLROptions {
  /// The factor at step 0: above 0, and at most 1.
  double start_factor = 1.0 / 3;
  /// The factor from step `total_iters` on: from 0 to 1.
  double end_factor = 1;
  /// The number of steps from one factor to the other.
  std::int64_t total_iters = 5;
};

}  // namespace optim

/// Makes schedules. Each function checks its arguments, and applies the rule for step 0.
struct detail::ScheduleAccess {
  using Schedule = optim::LRSchedulerBase;

  static Schedule with_rule(optim::OptimizerBase& optimizer, Shared<RateRule> rule) {
    return {optimizer, std::move(rule)};
  }
  static Schedule step(optim::OptimizerBase& optimizer, optim::StepLROptions options);
  static Schedule cosine(optim::OptimizerBase& optimizer, optim::CosineAnnealingLROptions options);
  static Schedule linear(optim::OptimizerBase& optimizer, optim::LinearLROptions options);
  static Schedule sequential(optim::OptimizerBase& optimizer, const List<const Schedule*>& parts,
                             const std::vector<std::int64_t>& milestones);
};

namespace optim {

/// A schedule for an `Optimizer<T>`. To write one, derive from this and pass it your rule;
/// docs/extending.md has an example.
template <Floating T = float>
class LRScheduler : public LRSchedulerBase {
 protected:
  /// `rule(step, current, initial)` gives a group's rate for `step`, from its current and its
  /// starting rate. It is applied for step 0 at once. The rule is copied and outlives this object
  /// in a `SequentialLR`, so it must not refer to `this`. A state loads only into a schedule of the
  /// same `name`.
  template <std::invocable<std::int64_t, double, double> Rule>
  LRScheduler(Optimizer<T>& optimizer, Rule rule, std::string name = "LRScheduler")
      : LRSchedulerBase(detail::ScheduleAccess::with_rule(
            optimizer, detail::Shared<detail::RateRule>(
                           new detail::FunctionRule<Rule>(std::move(name), std::move(rule))))) {}

  /// Takes another schedule's rule, and goes on from its step.
  explicit LRScheduler(LRSchedulerBase&& other) : LRSchedulerBase(std::move(other)) {}
};

/// Multiplies the rates by `gamma` every `step_size` steps.
template <Floating T = float>
class StepLR : public LRScheduler<T> {
 public:
  /// Leaves the rates as they are until step `step_size`.
  StepLR(Optimizer<T>& optimizer, StepLROptions options)
      : LRScheduler<T>(detail::ScheduleAccess::step(optimizer, options)) {}
};

/// Multiplies the rates by `gamma` at every step.
template <Floating T = float>
class ExponentialLR : public LRScheduler<T> {
 public:
  /// Leaves the rates as they are until the first step.
  ExponentialLR(Optimizer<T>& optimizer, ExponentialLROptions options)
      : LRScheduler<T>(
            optimizer,
            [gamma = options.gamma](std::int64_t step, double current, double /*initial*/) {
              return step == 0 ? current : current * gamma;
            },
            "ExponentialLR") {
    detail::check_not_negative("ExponentialLR", "gamma", options.gamma);
  }
};

/// Lowers the rates to `eta_min` along half a cosine wave of `T_max` steps; then they rise again.
template <Floating T = float>
class CosineAnnealingLR : public LRScheduler<T> {
 public:
  /// Starts at the top of the wave, with the rates as they are.
  CosineAnnealingLR(Optimizer<T>& optimizer, CosineAnnealingLROptions options)
      : LRScheduler<T>(detail::ScheduleAccess::cosine(optimizer, options)) {}
};

/// Scales the rates by a factor that moves in a straight line, and then stays: a warm-up.
template <Floating T = float>
class LinearLR : public LRScheduler<T> {
 public:
  /// Multiplies the rates by `start_factor` at once.
  explicit LinearLR(Optimizer<T>& optimizer, LinearLROptions options = {})
      : LRScheduler<T>(detail::ScheduleAccess::linear(optimizer, options)) {}
};

/// Sets each rate to its starting value times `factor(step)`.
template <Floating T = float>
class LambdaLR : public LRScheduler<T> {
 public:
  /// Applies `factor(0)` at once. The function is not part of `state_dict()`.
  template <std::invocable<std::int64_t> Factor>
  LambdaLR(Optimizer<T>& optimizer, Factor factor)
      : LRScheduler<T>(
            optimizer,
            [factor = std::move(factor)](std::int64_t step, double /*current*/,
                                         double initial) mutable { return initial * factor(step); },
            "LambdaLR") {}
};

/// Runs schedules one after another, such as a warm-up and then a cosine. Each starts afresh at
/// its milestone.
template <Floating T = float>
class SequentialLR : public LRScheduler<T> {
 public:
  /// Copies the schedules, which must be this optimizer's. The milestones are the steps at which
  /// the second and later ones take over, in rising order.
  SequentialLR(Optimizer<T>& optimizer,
               const std::vector<LRScheduler<std::type_identity_t<T>>>& schedules,
               const std::vector<std::int64_t>& milestones)
      : LRScheduler<T>(
            detail::ScheduleAccess::sequential(optimizer, untyped(schedules), milestones)) {}

 private:
  static detail::List<const LRSchedulerBase*> untyped(
      const std::vector<LRScheduler<T>>& schedules) {
    detail::List<const LRSchedulerBase*> parts(schedules.size());
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = &schedules[i];
    return parts;
  }
};

}  // namespace optim
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/optim/schedules.ipp"
#endif
