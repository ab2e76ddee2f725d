// The special functions that the C library lacks, on one double. They run on a GPU too.
#pragma once

#include <cmath>
#include <numbers>

#include "tinytensor/core/macros.hpp"

// Unrolled, these loops need more registers than a GPU's thread has.
#ifdef __CUDA_ARCH__
#define TINYTENSOR_ROLLED _Pragma("unroll 1")
#else
#define TINYTENSOR_ROLLED
#endif

namespace tinytensor::detail::series {

TINYTENSOR_INLINE double erfinv(double y) {
  const double size = std::abs(y);
  if (size >= 1) return size == 1 ? y * INFINITY : NAN;
  // Winitzki's approximation has two or three digits, and each step of Halley's method trebles
  // them.
  constexpr double a = 0.147;
  const double logarithm = std::log1p(-size * size);
  const double half = 2 / (std::numbers::pi * a) + logarithm / 2;
  double x = std::sqrt(std::sqrt(half * half - logarithm / a) - half);
  for (int step = 0; step < 3; ++step) {
    const double miss = size < 0.5 ? std::erf(x) - size : (1 - size) - std::erfc(x);
    const double newton = miss / (2 * std::numbers::inv_sqrtpi * std::exp(-x * x));
    x -= newton / (1 + x * newton);
  }
  return std::copysign(x, y);
}

/// x^-n. Calls of `std::pow` would make a GPU spill registers.
TINYTENSOR_INLINE double inverse_power(double x, int n) {
  double power = 1;
  TINYTENSOR_ROLLED
  for (int i = 0; i < n; ++i) power *= x;
  return 1 / power;
}

/// The sum over k from 1 of B(2k) / (2k)! * s (s + 1) ... (s + 2k - 2) / x^(s + 2k - 1), with the
/// Bernoulli numbers B, less the first factor `s`. It ends the Euler-Maclaurin formula.
TINYTENSOR_INLINE double bernoulli_tail(int s, double x, int terms) {
  const double numbers[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                            5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
  double factor = inverse_power(x, s + 1) / 2;
  double sum = 0;
  TINYTENSOR_ROLLED
  for (int k = 1; k <= terms; ++k) {
    sum += numbers[k - 1] * factor;
    factor *= (s + 2.0 * k - 1) * (s + 2.0 * k) / ((2 * k + 1) * (2 * k + 2) * x * x);
  }
  return sum;
}

/// Hurwitz's zeta function, the sum of (x + k)^-s over k from 0, for a positive `x`. The first
/// `steps` terms are added one by one.
TINYTENSOR_INLINE double zeta(int s, double x, int steps = 16, int terms = 8) {
  double sum = 0;
  TINYTENSOR_ROLLED
  for (int k = 0; k < steps; ++k) sum += inverse_power(x + k, s);
  x += steps;
  return sum + inverse_power(x, s - 1) * (1.0 / (s - 1) + 0.5 / x) +
         s * bernoulli_tail(s, x, terms);
}

TINYTENSOR_INLINE double digamma(double x) {
  if (x == 0) return -1 / x;
  double sum = 0;
  if (x < 0) {
    const double fraction = x - std::trunc(x);
    if (fraction == 0) return NAN;
    sum = -std::numbers::pi / std::tan(std::numbers::pi * fraction);
    x = 1 - x;
  }
  TINYTENSOR_ROLLED
  while (x < 10) sum -= 1 / x++;
  return sum + std::log(x) - 0.5 / x - bernoulli_tail(1, x, 8);
}

/// The series stops where PyTorch's does, after eight or nine digits, so that the two agree.
TINYTENSOR_INLINE double trigamma(double x) {
  const double sum = zeta(2, x < 0.5 ? 1 - x : x, 6, 3);
  const double reflection = std::numbers::pi / std::sin(std::numbers::pi * x);
  return x < 0.5 ? reflection * reflection - sum : sum;
}

/// The derivative of `digamma` of this order.
TINYTENSOR_INLINE double polygamma(int order, double x) {
  if (order < 2) return order == 0 ? digamma(x) : trigamma(x);
  const int s = order + 1;
  const double sign = s % 2 == 0 ? 1 : -1;
  double scale = sign;
  TINYTENSOR_ROLLED
  for (int factor = 2; factor <= order; ++factor) scale *= factor;
  if (x > 0) return scale * zeta(s, x);
  if (x == std::floor(x)) return scale * INFINITY;
  // The terms at negative points are those at their mirror images, from `1 - fraction` to `-x`.
  const double fraction = x - std::floor(x);
  return scale * (zeta(s, fraction) + sign * (zeta(s, std::ceil(x) - x) - zeta(s, 1 - x)));
}

}  // namespace tinytensor::detail::series

#undef TINYTENSOR_ROLLED
