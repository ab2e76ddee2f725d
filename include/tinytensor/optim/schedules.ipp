// Defines what schedules.hpp declares.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstring>
#include <numbers>

#include "tinytensor/core/list.hpp"
#include "tinytensor/optim/optimizer_state.hpp"
#include "tinytensor/optim/schedules.hpp"

namespace tinytensor {
namespace detail {

class StepRule final : public RateRule {
 public:
  explicit StepRule(optim::StepLROptions options) : RateRule("StepLR"), options_(options) {
    check(options.step_size > 0, "StepLR: step_size must be positive");
    check_not_negative("StepLR", "gamma", options.gamma);
  }

  double rate(std::int64_t step, double current, double /*initial*/) override {
    return step > 0 && step % options_.step_size == 0 ? current * options_.gamma : current;
  }

 private:
  optim::StepLROptions options_;
};

class CosineRule final : public RateRule {
 public:
  explicit CosineRule(optim::CosineAnnealingLROptions options)
      : RateRule("CosineAnnealingLR"), period_(options.T_max), floor_(options.eta_min) {
    check(options.T_max > 0, "CosineAnnealingLR: T_max must be positive");
    check_not_negative("CosineAnnealingLR", "eta_min", options.eta_min);
  }

  double rate(std::int64_t step, double current, double initial) override {
    if (step == 0) return current;
    if (height(step - 1) == 0) return current + (initial - floor_) * height(step);
    return floor_ + (current - floor_) * height(step) / height(step - 1);
  }

 private:
  /// From 1 down to 0: (1 + cos(2x)) / 2, written as a square, which does not cancel near 0.
  [[nodiscard]] double height(std::int64_t step) const {
    const double angle = std::numbers::pi / 2 * static_cast<double>(period_ - step % (2 * period_));
    return std::pow(std::sin(angle / static_cast<double>(period_)), 2);
  }

  std::int64_t period_;
  double floor_;
};

class LinearRule final : public RateRule {
 public:
  explicit LinearRule(optim::LinearLROptions options) : RateRule("LinearLR"), options_(options) {
    check(options.start_factor > 0 && options.start_factor <= 1 && options.end_factor >= 0 &&
              options.end_factor <= 1 && options.total_iters > 0,
          "LinearLR: needs 0 < start_factor <= 1, 0 <= end_factor <= 1, total_iters > 0");
  }

  double rate(std::int64_t step, double current, double /*initial*/) override {
    if (step > options_.total_iters) return current;
    return current * factor(step) / (step == 0 ? 1 : factor(step - 1));
  }

 private:
  [[nodiscard]] double factor(std::int64_t step) const {
    const double done = static_cast<double>(step) / static_cast<double>(options_.total_iters);
    return (1 - done) * options_.start_factor + done * options_.end_factor;
  }

  optim::LinearLROptions options_;
};

/// Follows `earlier` before the step `start`, and `later` from there on, with its steps counted
/// anew.
class SequentialRule final : public RateRule {
 public:
  SequentialRule(std::string full_name, Shared<RateRule> earlier, std::int64_t start,
                 Shared<RateRule> later)
      : RateRule(std::move(full_name)),
        earlier_(std::move(earlier)),
        start_(start),
        later_(std::move(later)) {}

  double rate(std::int64_t step, double current, double initial) override {
    if (step < start_) return earlier_->rate(step, current, initial);
    return later_->rate(step - start_, step == start_ ? initial : current, initial);
  }

  void check_group_count(std::size_t count) const override {
    if (earlier_) earlier_->check_group_count(count);
    later_->check_group_count(count);
  }

  void set_other_options(std::int64_t step, GroupOptions& group) override {
    if (step < start_) return earlier_->set_other_options(step, group);
    later_->set_other_options(step - start_, group);
  }

 private:
  /// Null if `start_` is 0.
  Shared<RateRule> earlier_;
  std::int64_t start_;
  Shared<RateRule> later_;
};

TINYTENSOR_DEFINE_COLD optim::LRSchedulerBase ScheduleAccess::step(optim::OptimizerBase& optimizer,
                                                                   optim::StepLROptions options) {
  return {optimizer, Shared<RateRule>(new StepRule(options))};
}

TINYTENSOR_DEFINE_COLD optim::LRSchedulerBase ScheduleAccess::cosine(
    optim::OptimizerBase& optimizer, optim::CosineAnnealingLROptions options) {
  return {optimizer, Shared<RateRule>(new CosineRule(options))};
}

TINYTENSOR_DEFINE_COLD optim::LRSchedulerBase ScheduleAccess::linear(
    optim::OptimizerBase& optimizer, optim::LinearLROptions options) {
  return {optimizer, Shared<RateRule>(new LinearRule(options))};
}

TINYTENSOR_DEFINE_COLD optim::LRSchedulerBase ScheduleAccess::sequential(
    optim::OptimizerBase& optimizer, const List<const Schedule*>& parts,
    const std::vector<std::int64_t>& milestones) {
  check(milestones.size() + 1 == parts.size(), "SequentialLR: ", parts.size(),
        " schedules need one milestone fewer, but have ", milestones.size());
  Shared<RateRule> rule;
  std::string names;
  std::int64_t start = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) {
      check(milestones[i - 1] > start, "SequentialLR: the milestones must be positive and rising");
      start = milestones[i - 1];
    }
    check(&*parts[i]->optimizer_ == &optimizer, "SequentialLR: schedule ", i,
          " belongs to another optimizer");
    names += text(i == 0 ? "" : ", ", parts[i]->rule_->name);
    rule = Shared<RateRule>(
        new SequentialRule(text("SequentialLR(", names, ')'), rule, start, parts[i]->rule_));
  }
  return {optimizer, rule};
}

}  // namespace detail

namespace optim {

LRSchedulerBase::LRSchedulerBase(OptimizerBase& optimizer, detail::Shared<detail::RateRule> rule)
    : optimizer_("schedule", optimizer), rule_(std::move(rule)) {
  move_to(0);
}

// A group that was added to the optimizer later joins here. All schedules of one optimizer start
// from the rate that the first of them found.
TINYTENSOR_DEFINE detail::List<double> LRSchedulerBase::initial_rates() const {
  auto& groups = detail::OptimizerAccess::state(*optimizer_)->groups;
  detail::List<double> rates = initial_;
  while (rates.size() < groups.size()) {
    detail::ParameterGroup& group = groups[rates.size()];
    if (!group.initial_lr) group.initial_lr = group.options->lr();
    rates.push_back(*group.initial_lr);
  }
  return rates;
}

TINYTENSOR_DEFINE void LRSchedulerBase::move_to(std::int64_t step) {
  // This throws first if the schedule was moved from, and so has no rule.
  const std::size_t groups = optimizer_->group_count();
  rule_->check_group_count(groups);
  initial_ = initial_rates();
  detail::List<double> rates(initial_.size());
  for (std::size_t group = 0; group < rates.size(); ++group) {
    rates[group] = rule_->rate(step, optimizer_->lr(group), initial_[group]);
    detail::check_not_negative("schedule", "the learning rate", rates[group]);
  }
  for (std::size_t group = 0; group < rates.size(); ++group) {
    detail::GroupOptions& options = detail::OptimizerAccess::options(*optimizer_, group);
    options.lr() = rates[group];
    rule_->set_other_options(step, options);
  }
  steps_ = step;
}

TINYTENSOR_DEFINE_COLD std::vector<double> LRSchedulerBase::get_last_lr() const {
  std::vector<double> rates(optimizer_->group_count());
  for (std::size_t group = 0; group < rates.size(); ++group) rates[group] = optimizer_->lr(group);
  return rates;
}

TINYTENSOR_DEFINE_COLD StateDict LRSchedulerBase::state_dict() const {
  const detail::List<double> rates = initial_rates();
  const auto stored = detail::RawTensor::allocate(
      detail::DType::float64, {static_cast<std::int64_t>(rates.size())}, Device::cpu());
  std::memcpy(stored.mutable_data(), rates.data(), stored.byte_count());
  StateDict saved;
  detail::put_number(saved, "last_epoch", steps_);
  detail::StateDictAccess::put(saved, "base_lrs", stored);
  saved.metadata["class"] = rule_->name;
  return saved;
}

TINYTENSOR_DEFINE_COLD void LRSchedulerBase::load_state_dict(const StateDict& state) {
  detail::load_state(*this, state);
}

TINYTENSOR_DEFINE_COLD void LRSchedulerBase::plan_load(detail::Loading& loading) {
  detail::List<double> rates(optimizer_->group_count());
  loading.expect_note("class", rule_->name);
  const std::int64_t steps = loading.take_count("last_epoch");
  const detail::RawTensor stored =
      loading.take("base_lrs", detail::DType::float64, {static_cast<std::int64_t>(rates.size())});
  if (!stored.defined()) return;
  std::memcpy(rates.data(), detail::on_host(stored).data(), stored.byte_count());
  loading.on_success([this, steps, rates]() mutable {
    steps_ = steps;
    initial_.swap(rates);
  });
}

}  // namespace optim
}  // namespace tinytensor
