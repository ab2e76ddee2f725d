// Schedules that change an optimizer's learning rates from step to step.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numbers>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tinytensor/optim/optimizer.hpp"

namespace tinytensor::optim {

/// The base of the schedules. It follows its optimizer when that is moved, and throws once it is
/// gone. As in PyTorch, a schedule works from the current rate, so several on one optimizer
/// compound.
template <Floating T = float>
class LRScheduler {
 public:
  /// Moves on by one step, whether that stands for a batch or an epoch.
  void step() { move_to(steps_ + 1); }

  /// How many times `step()` has been called.
  [[nodiscard]] std::int64_t last_epoch() const { return steps_; }

  /// The step count and the starting rates. The current rates are in the optimizer's state.
  [[nodiscard]] StateDict state_dict() const {
    const auto groups = static_cast<std::int64_t>(optimizer_->group_count());
    StateDict saved{{"last_epoch", full<std::int64_t>({}, steps_)},
                    {"base_lrs", Tensor<double>({groups}, initial_rates())}};
    saved.metadata["class"] = name_;
    return saved;
  }

  /// Restores what `state_dict()` of a schedule of the same class gave.
  void load_state_dict(const StateDict& state) { detail::load_state(*this, state); }

 protected:
  /// Gives a group's rate for `step` from its current and its starting rate.
  using Rule = std::function<double(std::int64_t step, double current, double initial)>;

  /// Applies the rule for step 0 at once. A state loads only into a schedule of the same `name`.
  LRScheduler(Optimizer<T>& optimizer, Rule rule, std::string name = "LRScheduler")
      : optimizer_(detail::OptimizerAccess::link("schedule", optimizer)),
        rule_(std::move(rule)),
        name_(std::move(name)) {
    move_to(0);
  }

 private:
  friend detail::LoadAccess;
  template <Floating>
  friend class SequentialLR;

  // A group that was added to the optimizer later joins here.
  [[nodiscard]] std::vector<double> initial_rates() const {
    std::vector<double> rates = initial_;
    while (rates.size() < optimizer_->group_count()) {
      rates.push_back(detail::OptimizerAccess::initial_rate(*optimizer_, rates.size()));
    }
    return rates;
  }

  void move_to(std::int64_t step) {
    initial_ = initial_rates();
    std::vector<double> rates(initial_.size());
    for (std::size_t group = 0; group < rates.size(); ++group) {
      rates[group] = rule_(step, optimizer_->lr(group), initial_[group]);
      detail::check_not_negative("schedule", "the learning rate", rates[group]);
    }
    for (std::size_t group = 0; group < rates.size(); ++group) {
      detail::OptimizerAccess::set_rate(*optimizer_, group, rates[group]);
    }
    steps_ = step;
  }

  template <class Loading>
  void plan_load(Loading& loading) {
    loading.expect_note("class", name_);
    const std::int64_t steps = loading.take_count("last_epoch");
    const auto groups = static_cast<std::int64_t>(optimizer_->group_count());
    const detail::RawTensor rates = loading.take("base_lrs", detail::DType::float64, {groups});
    if (!rates.defined()) return;
    loading.on_success([this, steps, initial = detail::typed<double>(rates).to_vector()]() mutable {
      steps_ = steps;
      initial_.swap(initial);
    });
  }

  detail::OptimizerLink<Optimizer<T>> optimizer_;
  Rule rule_;
  std::string name_;
  std::vector<double> initial_;
  std::int64_t steps_ = 0;
};

/// The options of `StepLR`.
struct StepLROptions {
  /// The number of steps between two changes. It must be given.
  std::int64_t step_size = 0;
  /// The factor of each change.
  double gamma = 0.1;
};

/// Multiplies the rates by `gamma` every `step_size` steps.
template <Floating T = float>
class StepLR : public LRScheduler<T> {
 public:
  /// Leaves the rates as they are until step `step_size`.
  StepLR(Optimizer<T>& optimizer, StepLROptions options)
      : LRScheduler<T>(optimizer, rule(options), "StepLR") {}

 private:
  static auto rule(StepLROptions options) {
    detail::check(options.step_size > 0, "StepLR: step_size must be positive");
    detail::check_not_negative("StepLR", "gamma", options.gamma);
    return [options](std::int64_t step, double current, double /*initial*/) {
      return step > 0 && step % options.step_size == 0 ? current * options.gamma : current;
    };
  }
};

/// The options of `CosineAnnealingLR`.
struct CosineAnnealingLROptions {
  /// The number of steps from the starting rate to the lowest. It must be given.
  std::int64_t T_max = 0;
  /// The lowest rate, the same for every group.
  double eta_min = 0;
};

/// Lowers the rates to `eta_min` along half a cosine wave of `T_max` steps; then they rise again.
template <Floating T = float>
class CosineAnnealingLR : public LRScheduler<T> {
 public:
  /// Starts at the top of the wave, with the rates as they are.
  CosineAnnealingLR(Optimizer<T>& optimizer, CosineAnnealingLROptions options)
      : LRScheduler<T>(optimizer, rule(options), "CosineAnnealingLR") {}

 private:
  static auto rule(CosineAnnealingLROptions options) {
    detail::check(options.T_max > 0, "CosineAnnealingLR: T_max must be positive");
    detail::check_not_negative("CosineAnnealingLR", "eta_min", options.eta_min);
    return [period = options.T_max, floor = options.eta_min](std::int64_t step, double current,
                                                             double initial) {
      // (1 + cos(2x)) / 2 as a square, which does not cancel near the trough.
      const auto height = [&](std::int64_t at) {
        const double angle = std::numbers::pi / 2 * static_cast<double>(period - at % (2 * period));
        return std::pow(std::sin(angle / static_cast<double>(period)), 2);
      };
      if (step == 0) return current;
      if (height(step - 1) == 0) return current + (initial - floor) * height(step);
      return floor + (current - floor) * height(step) / height(step - 1);
    };
  }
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

/// Scales the rates by a factor that moves in a straight line, and then stays: a warm-up.
template <Floating T = float>
class LinearLR : public LRScheduler<T> {
 public:
  /// Multiplies the rates by `start_factor` at once.
  explicit LinearLR(Optimizer<T>& optimizer, LinearLROptions options = {})
      : LRScheduler<T>(optimizer, rule(options), "LinearLR") {}

 private:
  static auto rule(LinearLROptions options) {
    detail::check(options.start_factor > 0 && options.start_factor <= 1 &&
                      options.end_factor >= 0 && options.end_factor <= 1 && options.total_iters > 0,
                  "LinearLR: needs 0 < start_factor <= 1, 0 <= end_factor <= 1, total_iters > 0");
    return [options](std::int64_t step, double current, double /*initial*/) {
      const auto factor = [&](std::int64_t at) {
        const double done = static_cast<double>(at) / static_cast<double>(options.total_iters);
        return (1 - done) * options.start_factor + done * options.end_factor;
      };
      if (step > options.total_iters) return current;
      return current * factor(step) / (step == 0 ? 1 : factor(step - 1));
    };
  }
};

/// Sets each rate to its starting value times `factor(step)`.
template <Floating T = float>
class LambdaLR : public LRScheduler<T> {
 public:
  /// Applies `factor(0)` at once. The function is not part of `state_dict()`.
  LambdaLR(Optimizer<T>& optimizer, std::function<double(std::int64_t)> factor)
      : LRScheduler<T>(optimizer, rule(std::move(factor)), "LambdaLR") {}

 private:
  static auto rule(std::function<double(std::int64_t)> factor) {
    return [factor = std::move(factor)](std::int64_t step, double /*current*/, double initial) {
      return initial * factor(step);
    };
  }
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
      : LRScheduler<T>(optimizer, rule(optimizer, schedules, milestones), name(schedules)) {}

 private:
  static std::string name(const std::vector<LRScheduler<T>>& schedules) {
    std::string parts;
    for (const LRScheduler<T>& part : schedules) parts += (parts.empty() ? "" : ", ") + part.name_;
    return "SequentialLR(" + parts + ")";
  }

  static auto rule(const Optimizer<T>& optimizer, const std::vector<LRScheduler<T>>& schedules,
                   std::vector<std::int64_t> starts) {
    detail::check(starts.size() + 1 == schedules.size(), "SequentialLR: ", schedules.size(),
                  " schedules need one milestone fewer, but have ", starts.size());
    starts.insert(starts.begin(), 0);
    for (std::size_t i = 0; i < starts.size(); ++i) {
      detail::check(i == 0 || starts[i] > starts[i - 1],
                    "SequentialLR: the milestones must be positive and rising");
      detail::check(&*schedules[i].optimizer_ == &optimizer, "SequentialLR: schedule ", i,
                    " belongs to another optimizer");
    }
    return [schedules, starts](std::int64_t step, double current, double initial) {
      std::size_t i = starts.size() - 1;
      while (starts[i] > step) --i;
      return schedules[i].rule_(step - starts[i], step == starts[i] ? initial : current, initial);
    };
  }
};

}  // namespace tinytensor::optim
