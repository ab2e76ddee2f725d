// Defines what divergence.hpp declares.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "tinytensor/debug/divergence.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::optional<std::size_t> DivergenceWatch::add(double loss) {
  if (!std::isfinite(loss)) {
    // A blow-up can overflow sooner than a window fills.
    if (steps_above_ > 0) return turn();
    return std::nullopt;
  }
  losses_.push_back(loss);
  best_ = std::min(best_, recent_median());
  const double fall = losses_.front() - best_;
  const bool above = fall > 0 && loss > best_ + std::max(fall / 2, std::abs(best_));
  steps_above_ = above ? steps_above_ + 1 : 0;
  if (steps_above_ >= window) return turn();
  return std::nullopt;
}

TINYTENSOR_DEFINE_COLD double DivergenceWatch::recent_median() const {
  const std::size_t count = std::min(window, losses_.size());
  std::array<double, window> sorted{};
  for (std::size_t next = 0; next < count; ++next) {
    const double loss = losses_[losses_.size() - 1 - next];
    std::size_t place = next;
    for (; place > 0 && sorted[place - 1] > loss; --place) sorted[place] = sorted[place - 1];
    sorted[place] = loss;
  }
  return sorted[(count - 1) / 2];
}

TINYTENSOR_DEFINE_COLD std::size_t DivergenceWatch::turn() const {
  std::size_t at = losses_.size() - 1;
  while (losses_[at] > best_) --at;
  while (at > 0 && losses_[at - 1] < losses_[at]) --at;
  return at;
}

}  // namespace tinytensor::detail
