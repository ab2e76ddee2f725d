// Notices when a loss that was falling has turned and diverged.
#pragma once

#include <cstddef>
#include <limits>
#include <optional>
#include <vector>

#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail {

/// The loss has diverged once a whole window of steps has both doubled its best level and given up
/// half of its fall. Levels are medians, so one lucky or unlucky batch does not count.
class DivergenceWatch {
 public:
  static constexpr std::size_t window = 8;

  /// Takes the next loss. If that shows divergence, returns the position of the turn.
  std::optional<std::size_t> add(double loss);

 private:
  /// Of the last `window` losses; the lower one if there are two in the middle.
  [[nodiscard]] double recent_median() const;
  /// The bottom of the last dip that reached the best level.
  [[nodiscard]] std::size_t turn() const;

  std::vector<double> losses_;
  double best_ = std::numeric_limits<double>::infinity();
  std::size_t steps_above_ = 0;
};

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/debug/divergence.ipp"
#endif
