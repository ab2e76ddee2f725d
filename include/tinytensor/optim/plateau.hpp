// ReduceLROnPlateau: a schedule that follows a measurement, not the number of steps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/optim/link.hpp"
#include "tinytensor/optim/optimizer.hpp"
#include "tinytensor/optim/per_group.hpp"

namespace tinytensor::optim {

/// The options of `ReduceLROnPlateau`.
struct ReduceLROnPlateauOptions {
  /// "min" if lower is better, as for a loss, or "max".
  std::string mode = "min";
  /// What each reduction multiplies the rates by; below 1.
  double factor = 0.1;
  /// The number of steps without improvement that pass before the next one reduces the rates.
  std::int64_t patience = 10;
  /// How much better than the best so far an improvement must be.
  double threshold = 1e-4;
  /// "rel" if the threshold is a share of the best, or "abs".
  std::string threshold_mode = "rel";
  /// The number of steps after a reduction that do not count.
  std::int64_t cooldown = 0;
  /// No rate falls below this.
  PerGroup min_lr = 0;
  /// A reduction by less than this is left out.
  double eps = 1e-8;
};

/// Lowers the rates whenever a measurement, such as the validation loss, stops improving.
template <Floating T = float>
class ReduceLROnPlateau {
 public:
  /// Leaves the rates as they are.
  explicit ReduceLROnPlateau(Optimizer<T>& optimizer, ReduceLROnPlateauOptions options = {});

  /// Takes the next measurement. NaN is no improvement.
  void step(double metric);
  /// The same, from a single element.
  template <Operand X>
  void step(const X& metric) {
    step(static_cast<double>(metric.item()));
  }

  /// How many times `step` has been called.
  [[nodiscard]] std::int64_t last_epoch() const { return progress_.steps; }

  /// The best measurement and the counts. The rates are in the optimizer's state.
  [[nodiscard]] StateDict state_dict() const;
  /// Restores what `state_dict()` gave.
  void load_state_dict(const StateDict& state);

 private:
  friend detail::LoadAccess;
  static constexpr std::string_view checkpoint_kind = "schedule";

  struct Progress {
    std::int64_t steps = 0;
    double best = 0;
    std::int64_t bad_steps = 0;
    std::int64_t cooldown_left = 0;
  };

  [[nodiscard]] bool improves(double metric) const;
  [[nodiscard]] double floor_of(std::size_t group) const;
  void reduce();
  void plan_load(detail::Loading& loading);

  detail::OptimizerLink optimizer_;
  ReduceLROnPlateauOptions options_;
  Progress progress_;
};

}  // namespace tinytensor::optim

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/optim/plateau.ipp"
#endif
