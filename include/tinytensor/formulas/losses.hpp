// The element-wise terms of the losses.
#pragma once

#include <string>

#include "tinytensor/formulas/formula.hpp"

namespace tinytensor::detail {

struct SquaredError {
  static constexpr OpType type = OpType::mse_loss;
  static std::string attributes() { return {}; }
  TINYTENSOR_INLINE static auto forward(const auto& difference) { return difference * difference; }
  static auto slope(const auto& difference) { return 2 * difference; }
};

struct AbsoluteError {
  static constexpr OpType type = OpType::l1_loss;
  static std::string attributes() { return {}; }
  TINYTENSOR_INLINE static auto forward(const auto& difference) { return abs(difference); }
  static auto slope(const auto& difference) {
    return where(difference > 0, 1, where(difference < 0, -1, zeros_like(difference.value())));
  }
};

struct HuberError {
  static constexpr OpType type = OpType::huber_loss;
  double delta;
  [[nodiscard]] std::string attributes() const { return keyword("delta", delta, 1); }
  TINYTENSOR_INLINE auto forward(const auto& difference) const {
    const auto size = abs(difference);
    return where(size < delta, 0.5 * size * size, delta * (size - 0.5 * delta));
  }
  [[nodiscard]] auto slope(const auto& difference) const {
    return where(abs(difference) >= delta, AbsoluteError::slope(difference) * delta, difference);
  }
};

}  // namespace tinytensor::detail
