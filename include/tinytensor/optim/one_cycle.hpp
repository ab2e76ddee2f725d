// OneCycleLR: a rate that rises once and falls, while the momentum does the opposite.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/optim/per_group.hpp"
#include "tinytensor/optim/schedules.hpp"

namespace tinytensor {
namespace optim {

/// The options of `OneCycleLR`.
struct OneCycleLROptions {
  /// The highest rate. It must be given.
  PerGroup max_lr = 0;
  /// The length of the cycle. Give this, or `epochs` and `steps_per_epoch`.
  std::int64_t total_steps = 0;
  /// The length of the cycle in epochs.
  std::int64_t epochs = 0;
  /// The number of steps in each of `epochs`.
  std::int64_t steps_per_epoch = 0;
  /// The share of the cycle in which the rate rises.
  double pct_start = 0.3;
  /// "cos" for half a cosine wave in each phase, or "linear".
  std::string anneal_strategy = "cos";
  /// Whether to set the optimizer's `momentum`, or the first of its `betas`, too.
  bool cycle_momentum = true;
  /// The momentum at the highest rate.
  double base_momentum = 0.85;
  /// The momentum at the start and the end.
  double max_momentum = 0.95;
  /// The first rate is `max_lr` divided by this.
  double div_factor = 25;
  /// The last rate is the first divided by this.
  double final_div_factor = 1e4;
  /// Falls back to the first rate as fast as it rose, and only then to the last.
  bool three_phase = false;
};

}  // namespace optim

namespace detail {

/// Checks the options, and gives each group its first rate.
optim::LRSchedulerBase one_cycle(optim::OptimizerBase& optimizer,
                                 const optim::OneCycleLROptions& options);

}  // namespace detail

namespace optim {

/// Raises the rates to `max_lr`, and then lowers them almost to zero. Step it after every batch.
template <Floating T = float>
class OneCycleLR : public LRScheduler<T> {
 public:
  /// Replaces the optimizer's rates at once. A step beyond `total_steps` throws.
  OneCycleLR(Optimizer<T>& optimizer, const OneCycleLROptions& options)
      : LRScheduler<T>(detail::one_cycle(optimizer, options)) {}
};

}  // namespace optim
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/optim/one_cycle.ipp"
#endif
