// The arithmetic that the kernels share: narrow formats and a few scalar helpers.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <tinytensor.hpp>

namespace held_out {

namespace tt = tinytensor;

using Index = std::int64_t;
using Tensor = tt::Tensor<float>;

inline constexpr float infinity = std::numeric_limits<float>::infinity();

/// A floating-point format. Calling it rounds to its nearest value, with ties to even.
struct Format {
  tt::Precision precision;
  int fraction_bits;
  int least_exponent;
  float largest;

  float operator()(float x) const {
    if (precision == tt::Precision::full || x == 0 || !std::isfinite(x)) return x;
    const int last_place = std::max(std::ilogb(x), least_exponent) - fraction_bits;
    const float rounded = std::ldexp(std::nearbyint(std::ldexp(x, -last_place)), last_place);
    return std::abs(rounded) > largest ? std::copysign(infinity, x) : rounded;
  }

  /// A copy of a row-major tensor, as memory in this format would hold it.
  Tensor operator()(const Tensor& x) const {
    Tensor out = tt::empty(x.shape());
    std::transform(x.data(), x.data() + x.numel(), out.mutable_data(), *this);
    return out;
  }
};

inline constexpr Format f32{tt::Precision::full, 23, -126, std::numeric_limits<float>::max()};
inline constexpr Format bf16{tt::Precision::bfloat16, 7, -126, 0x1.FEp127F};
inline constexpr Format f16{tt::Precision::half, 10, -14, 65504};

inline float real(Index n) { return static_cast<float>(n); }

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

inline float dot(const float* a, const float* b, Index count) {
  float sum = 0;
  for (Index i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

/// `y += a * x`.
inline void add_scaled(float* y, float a, const float* x, Index count) {
  for (Index i = 0; i < count; ++i) y[i] += a * x[i];
}

/// A tensor seen as rows along its last dimension.
struct Rows {
  explicit Rows(const Tensor& x) : width(x.size(-1)), count(width == 0 ? 0 : x.numel() / width) {}

  Index width;
  Index count;
};

}  // namespace held_out
