// The filter of bicubic interpolation (Keys, 1981). `a` is its slope at a distance of 1.
#pragma once

namespace tinytensor::detail {

/// The weight of a pixel at a distance from 0 to 1, which is a number or an operand.
template <class Distance>
Distance cubic_near(const Distance& t, double a) {
  return ((a + 2) * t - (a + 3)) * t * t + 1;
}

/// The same from 1 to 2.
template <class Distance>
Distance cubic_far(const Distance& t, double a) {
  return a * (((t - 5) * t + 8) * t - 4);
}

/// The weight at any distance that is not negative.
inline double cubic_weight(double t, double a) {
  return t <= 1 ? cubic_near(t, a) : t < 2 ? cubic_far(t, a) : 0;
}

}  // namespace tinytensor::detail
