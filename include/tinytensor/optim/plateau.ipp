// Defines what plateau.hpp declares.
#pragma once

#include <algorithm>
#include <limits>
#include <utility>

#include "tinytensor/optim/plateau.hpp"

namespace tinytensor::optim {

template <Floating T>
ReduceLROnPlateau<T>::ReduceLROnPlateau(Optimizer<T>& optimizer, ReduceLROnPlateauOptions options)
    : optimizer_("schedule", optimizer), options_(std::move(options)) {
  detail::check(options_.mode == "min" || options_.mode == "max", "ReduceLROnPlateau: mode is \"",
                options_.mode, R"(", not "min" or "max")");
  detail::check(options_.threshold_mode == "rel" || options_.threshold_mode == "abs",
                "ReduceLROnPlateau: threshold_mode is \"", options_.threshold_mode,
                R"(", not "rel" or "abs")");
  detail::check(options_.factor >= 0 && options_.factor < 1,
                "ReduceLROnPlateau: factor must be at least 0 and below 1, but is ",
                options_.factor);
  detail::check(options_.patience >= 0 && options_.cooldown >= 0,
                "ReduceLROnPlateau: patience and cooldown must be at least 0");
  for (std::size_t group = 0; group < optimizer.group_count(); ++group) {
    detail::check_not_negative("ReduceLROnPlateau", "min_lr", floor_of(group));
  }
  progress_.best = (options_.mode == "min" ? 1 : -1) * std::numeric_limits<double>::infinity();
}

template <Floating T>
void ReduceLROnPlateau<T>::step(double metric) {
  (void)*optimizer_;  // It throws if the optimizer is gone, now and not many epochs later.
  ++progress_.steps;
  ++progress_.bad_steps;
  if (improves(metric)) {
    progress_.best = metric;
    progress_.bad_steps = 0;
  }
  if (progress_.cooldown_left > 0) {
    --progress_.cooldown_left;
    progress_.bad_steps = 0;
  }
  if (progress_.bad_steps > options_.patience) reduce();
}

template <Floating T>
bool ReduceLROnPlateau<T>::improves(double metric) const {
  const bool lower = options_.mode == "min";
  const double margin = lower ? -options_.threshold : options_.threshold;
  const double bar =
      options_.threshold_mode == "rel" ? progress_.best * (1 + margin) : progress_.best + margin;
  return lower ? metric < bar : metric > bar;
}

template <Floating T>
double ReduceLROnPlateau<T>::floor_of(std::size_t group) const {
  return options_.min_lr.at(group, optimizer_->group_count(), "ReduceLROnPlateau: min_lr");
}

template <Floating T>
void ReduceLROnPlateau<T>::reduce() {
  for (std::size_t group = 0; group < optimizer_->group_count(); ++group) {
    double& rate = detail::OptimizerAccess::options(*optimizer_, group).lr();
    const double lower = std::max(rate * options_.factor, floor_of(group));
    if (rate - lower > options_.eps) rate = lower;
  }
  progress_.bad_steps = 0;
  progress_.cooldown_left = options_.cooldown;
}

template <Floating T>
StateDict ReduceLROnPlateau<T>::state_dict() const {
  StateDict saved;
  saved.metadata["class"] = "ReduceLROnPlateau";
  saved.metadata["mode"] = options_.mode;
  detail::put_number(saved, "last_epoch", progress_.steps);
  detail::put_number(saved, "best", progress_.best);
  detail::put_number(saved, "num_bad_epochs", progress_.bad_steps);
  detail::put_number(saved, "cooldown_counter", progress_.cooldown_left);
  return saved;
}

template <Floating T>
void ReduceLROnPlateau<T>::load_state_dict(const StateDict& state) {
  detail::load_state(*this, state);
}

template <Floating T>
void ReduceLROnPlateau<T>::plan_load(detail::Loading& loading) {
  loading.expect_note("class", "ReduceLROnPlateau");
  loading.expect_note("mode", options_.mode);
  const Progress loaded{loading.take_count("last_epoch"), loading.take_number("best", 0.0),
                        loading.take_count("num_bad_epochs"),
                        loading.take_count("cooldown_counter")};
  loading.on_success([this, loaded] { progress_ = loaded; });
}

}  // namespace tinytensor::optim
