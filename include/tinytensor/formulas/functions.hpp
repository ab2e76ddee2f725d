// Element-wise functions that ops use on the way, and that are not ops themselves. Like formulas,
// they are compiled for the GPU too.
#pragma once

#include "tinytensor/core/macros.hpp"

namespace tinytensor::detail {

/// The function behind `where`.
struct Choose {
  TINYTENSOR_INLINE auto operator()(const auto& a, const auto& b, const auto& condition) const {
    return where(condition != 0, a, b);
  }
};

/// Dropout's product.
struct ScaleKept {
  double gain;
  TINYTENSOR_INLINE auto operator()(const auto& x, const auto& kept) const {
    return x * kept * gain;
  }
};

// Each half is measured from its own end, so that weights of 0 and 1 are exact.
struct Lerp {
  double weight;
  TINYTENSOR_INLINE auto operator()(const auto& start, const auto& end) const {
    return weight < 0.5 ? start + (end - start) * weight : end - (end - start) * (1 - weight);
  }
};

/// 1 where a division that left `rest` was rounded up by truncation, and 0 elsewhere.
TINYTENSOR_INLINE auto rounded_up(const auto& rest, const auto& divisor) {
  return where(rest < 0, where(divisor > 0, 1, 0), where(rest > 0, where(divisor < 0, 1, 0), 0));
}

/// The quotient of floats, rounded down or towards zero.
struct RoundedQuotient {
  bool down;
  TINYTENSOR_INLINE auto operator()(const auto& a, const auto& b) const {
    if (!down) return trunc(a / b);
    // As in Python, the exact remainder decides: 1 over 0.1 is 9, although `1 / 0.1` is 10.
    const auto rest = fmod(a, b);
    const auto near = (a - rest) / b - rounded_up(rest, b);
    const auto whole = trunc(near);
    const auto nearest = whole + where(near - whole > 0.5, 1, where(whole - near > 0.5, -1, 0));
    return where(b == 0, a / b, nearest);
  }
};

/// The same for integers. No divisor is zero.
struct WholeQuotient {
  bool down;
  TINYTENSOR_INLINE auto operator()(const auto& a, const auto& b) const {
    // The processor traps on the lowest integer over -1.
    const auto quotient = where(b == -1, -a, a / where(b == -1, 1, b));
    return down ? quotient - rounded_up(a - quotient * b, b) : quotient;
  }
};

}  // namespace tinytensor::detail
