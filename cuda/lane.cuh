// Lane<T>: one number with the interface of the CPU's vector packs, so that formulas run on either.
#pragma once

#include "gpu.hpp"

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "tinytensor/core/dtype.hpp"

namespace tinytensor::detail::gpu {

/// A plain `float` would not do: beside a literal such as 0.5 it would turn into a double.
template <class T>
struct Lane {
  struct Mask {
    bool holds;

    TINYTENSOR_INLINE friend Lane where(Mask mask, Lane yes, Lane no) {
      return mask.holds ? yes : no;
    }
  };

  T value;

  Lane() = default;
  template <Scalar Number>
  TINYTENSOR_INLINE Lane(Number number) : value(static_cast<T>(number)) {}

  /// The value in a type whose overflow is defined: integers wrap around, as in PyTorch.
  [[nodiscard]] TINYTENSOR_INLINE auto ring() const {
    return static_cast<std::conditional_t<Floating<T>, T, std::uint64_t>>(value);
  }

  TINYTENSOR_INLINE friend Lane operator-(Lane a) { return -a.ring(); }
  TINYTENSOR_INLINE friend Lane operator+(Lane a, Lane b) { return a.ring() + b.ring(); }
  TINYTENSOR_INLINE friend Lane operator-(Lane a, Lane b) { return a.ring() - b.ring(); }
  TINYTENSOR_INLINE friend Lane operator*(Lane a, Lane b) { return a.ring() * b.ring(); }
  TINYTENSOR_INLINE friend Lane operator/(Lane a, Lane b) { return a.value / b.value; }
  TINYTENSOR_INLINE friend Mask operator<(Lane a, Lane b) { return {a.value < b.value}; }
  TINYTENSOR_INLINE friend Mask operator<=(Lane a, Lane b) { return {a.value <= b.value}; }
  TINYTENSOR_INLINE friend Mask operator>(Lane a, Lane b) { return {a.value > b.value}; }
  TINYTENSOR_INLINE friend Mask operator>=(Lane a, Lane b) { return {a.value >= b.value}; }
  TINYTENSOR_INLINE friend Mask operator==(Lane a, Lane b) { return {a.value == b.value}; }
  TINYTENSOR_INLINE friend Mask operator!=(Lane a, Lane b) { return {a.value != b.value}; }

  TINYTENSOR_INLINE friend Mask isnan(Lane a) {
    if constexpr (Floating<T>) {
      return {std::isnan(a.value)};
    } else {
      return {false};
    }
  }

  /// NaN if either is, as in PyTorch.
  TINYTENSOR_INLINE friend Lane maximum(Lane a, Lane b) {
    return isnan(a).holds || a.value > b.value ? a : b;
  }
  TINYTENSOR_INLINE friend Lane minimum(Lane a, Lane b) {
    return isnan(a).holds || a.value < b.value ? a : b;
  }

  template <class Function>
  TINYTENSOR_INLINE friend Lane lane_by_lane(Lane x, Function function) {
    return function(x.value);
  }
  template <class Function>
  TINYTENSOR_INLINE friend Lane lane_by_lane(Lane a, Lane b, Function function) {
    return function(a.value, b.value);
  }

  TINYTENSOR_INLINE friend Lane abs(Lane x) {
    if constexpr (Floating<T>) {
      return std::abs(x.value);
    } else {
      return x.value < 0 ? -x : x;
    }
  }
  TINYTENSOR_INLINE friend Lane sqrt(Lane x) { return std::sqrt(x.value); }
  TINYTENSOR_INLINE friend Lane exp(Lane x) { return std::exp(x.value); }
  TINYTENSOR_INLINE friend Lane expm1(Lane x) { return std::expm1(x.value); }
  TINYTENSOR_INLINE friend Lane log(Lane x) { return std::log(x.value); }
  TINYTENSOR_INLINE friend Lane log1p(Lane x) { return std::log1p(x.value); }
  TINYTENSOR_INLINE friend Lane tanh(Lane x) { return std::tanh(x.value); }
  TINYTENSOR_INLINE friend Lane erf(Lane x) { return std::erf(x.value); }
  TINYTENSOR_INLINE friend Lane sin(Lane x) { return std::sin(x.value); }
  TINYTENSOR_INLINE friend Lane cos(Lane x) { return std::cos(x.value); }
  TINYTENSOR_INLINE friend Lane trunc(Lane x) { return std::trunc(x.value); }
  TINYTENSOR_INLINE friend Lane fmod(Lane a, Lane b) { return std::fmod(a.value, b.value); }
  TINYTENSOR_INLINE friend Lane sigmoid(Lane x) { return 1 / (1 + exp(-x)); }
  TINYTENSOR_INLINE friend Lane pow(Lane x, Lane power) { return std::pow(x.value, power.value); }

  /// PyTorch's short cuts, which differ from `pow` at -0 and minus infinity.
  TINYTENSOR_INLINE friend Lane pow(Lane x, double power) {
    if (power == 0.5 || power == -0.5) return power > 0 ? sqrt(x) : 1 / sqrt(x);
    if (power == 1 || power == -1) return power > 0 ? x : 1 / x;
    if (power == 2 || power == 3) return power == 2 ? x * x : x * x * x;
    return pow(x, Lane(power));
  }
};

}  // namespace tinytensor::detail::gpu
