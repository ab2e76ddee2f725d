// Element-wise maths on packs. Infinities, NaN, signed zeros and subnormals follow IEEE 754.
// The float versions that training leans on are polynomials; the rest call the C library.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numbers>

#include "tinytensor/backend/cpu/pack.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {
namespace math {

template <class T, int Bytes, class Function>
TINYTENSOR_INLINE Pack<T, Bytes> lane_by_lane(Pack<T, Bytes> x, Function function) {
  for (int lane = 0; lane < x.width; ++lane) x.v[lane] = function(x.v[lane]);
  return x;
}

template <class T, int Bytes, class Function>
TINYTENSOR_INLINE Pack<T, Bytes> lane_by_lane(Pack<T, Bytes> a, const Pack<T, Bytes>& b,
                                              Function function) {
  for (int lane = 0; lane < a.width; ++lane) a.v[lane] = function(a.v[lane], b.v[lane]);
  return a;
}

/// Horner's rule, highest power first.
template <class P>
TINYTENSOR_INLINE P polynomial(const P& x, float highest, auto... lower) {
  P sum = highest;
  ((sum = fma(sum, x, lower)), ...);
  return sum;
}

template <class P>
TINYTENSOR_INLINE P from_bits(const typename P::Bits& bits) {
  return P::of(reinterpret_cast<typename P::Vector>(bits));
}

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> abs(const Pack<T, Bytes>& x) {
  using P = Pack<T, Bytes>;
  using Bits = typename P::Bits;
  if constexpr (Floating<T>) {
    return from_bits<P>(reinterpret_cast<Bits>(x.v) & ~reinterpret_cast<Bits>(P(-0.0).v));
  } else {
    return where(x < 0, -x, x);
  }
}

/// `size`, which is not negative, with the sign of `x`.
template <class P>
TINYTENSOR_INLINE P with_sign_of(const P& x, const P& size) {
  using Bits = typename P::Bits;
  const Bits sign = reinterpret_cast<Bits>(x.v) & reinterpret_cast<Bits>(P(-0.0).v);
  return from_bits<P>(reinterpret_cast<Bits>(abs(size).v) | sign);
}

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> sqrt(Pack<T, Bytes> x) {
#ifdef TINYTENSOR_X86
  if constexpr (std::same_as<T, float> && Bytes > 16) {
    x86::root(x.v);
    return x;
  }
#endif
  return lane_by_lane(x, [](T value) { return std::sqrt(value); });
}

/// e^x as 2^whole * (1 + fraction), for float and |x| up to 104.
template <class P>
struct SplitExponential {
  typename P::Bits whole;
  P fraction;

  TINYTENSOR_INLINE explicit SplitExponential(const P& x) {
    using Bits = typename P::Bits;
    // Adding 1.5 * 2^23 rounds to an integer, which then stands in the low bits.
    const P shift = 0x1.8p23F;
    const P shifted = fma(x, std::numbers::log2e_v<float>, shift);
    const P count = shifted - shift;
    whole = ((reinterpret_cast<Bits>(shifted.v) + 0x100) & 0x1ff) - 0x100;
    // ln 2 in two parts, the first so short that its product is exact.
    const P r = fma(count, -1.42860677e-6F, fma(count, -0x1.62e4p-1F, x));
    const P tail =
        polynomial(r, 0.0013882526F, 0.00836654101F, 0.0416672006F, 0.166665435F, 0.49999997F);
    fraction = fma(r * r, tail, r);
  }

  TINYTENSOR_INLINE static P two_to(const typename P::Bits& power) {
    return from_bits<P>((power + 127) << 23);
  }

  /// e^x - 1 without cancellation, for |x| up to 80.
  [[nodiscard]] TINYTENSOR_INLINE P minus_one() const {
    const P scale = two_to(whole);
    return fma(scale, fraction, scale - 1);
  }
};

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> exp(const Pack<T, Bytes>& x) {
  using P = Pack<T, Bytes>;
  if constexpr (std::same_as<T, float>) {
    // Lanes that vanish are computed from 0, since underflow is slow on some processors.
    const SplitExponential<P> split(where(x < -104, 0, where(x > 89, 89, x)));
    // Two factors reach the subnormals and infinity, which one cannot.
    const typename P::Bits half = split.whole >> 1;
    const P result = (split.fraction + 1) * split.two_to(half) * split.two_to(split.whole - half);
    return where(x < -104, 0, result);
  } else {
    return lane_by_lane(x, [](T value) { return std::exp(value); });
  }
}

/// The same bits as `exp` in fewer steps, for lanes that are at most 0, or NaN.
template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> exp_of_nonpositive(const Pack<T, Bytes>& x) {
  using P = Pack<T, Bytes>;
  if constexpr (std::same_as<T, float>) {
    const SplitExponential<P> split(where(x < -104, 0, x));
    // The power of two is made 2^64 too large, since it may be subnormal.
    return (split.fraction + 1) * split.two_to(split.whole + 64) * where(x < -104, 0, P(0x1p-64F));
  } else {
    return exp(x);
  }
}

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> expm1(const Pack<T, Bytes>& x) {
  using P = Pack<T, Bytes>;
  if constexpr (std::same_as<T, float>) {
    // Far from zero nothing cancels.
    const P near = SplitExponential<P>(where(abs(x) > 20, 0, x)).minus_one();
    return with_sign_of(x, where(abs(x) > 20, exp(x) - 1, near));
  } else {
    return lane_by_lane(x, [](T value) { return std::expm1(value); });
  }
}

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> log(const Pack<T, Bytes>& x) {
  using P = Pack<T, Bytes>;
  if constexpr (std::same_as<T, float>) {
    using Bits = typename P::Bits;
    using Limits = std::numeric_limits<float>;
    const P normal = abs(where(x < Limits::min(), x * 0x1p23F, x));
    // x = m * 2^e, with m between sqrt(1/2) and sqrt(2).
    constexpr int root_half = 0x3f3504f3;
    const Bits above = reinterpret_cast<Bits>(normal.v) - root_half;
    const P m = from_bits<P>((above & 0x7fffff) + root_half);
    const P e = P::of(__builtin_convertvector(above >> 23, typename P::Vector)) -
                where(x < Limits::min(), 23, 0);
    // log m = 2 atanh s
    const P s = (m - 1) / (m + 1);
    const P tail = polynomial(s * s, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3) * (s * s);
    const P result = fma(e, std::numbers::ln2_v<float>, fma(s, tail, s + s));
    const P below = where(x == 0, -Limits::infinity(), Limits::quiet_NaN());
    return where(x > 0, where(x == Limits::infinity(), x, result), below);
  } else {
    return lane_by_lane(x, [](T value) { return std::log(value); });
  }
}

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> tanh(const Pack<T, Bytes>& x) {
  using P = Pack<T, Bytes>;
  if constexpr (std::same_as<T, float>) {
    const P size = where(abs(x) > 10, 10, abs(x));
    const P grown = SplitExponential<P>(size + size).minus_one();
    return with_sign_of(x, grown / (grown + 2));
  } else {
    return lane_by_lane(x, [](T value) { return std::tanh(value); });
  }
}

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> erf(const Pack<T, Bytes>& x) {
  using P = Pack<T, Bytes>;
  if constexpr (std::same_as<T, float>) {
    // erf a = 1 - exp(a * p(a)), where p is a minimax fit to log(erfc a) / a on [0, 4].
    const P size = where(abs(x) > 4, 4, abs(x));
    const P slope =
        polynomial(size, -4.07031876e-05F, 0.000380964979F, -0.00125164283F, -0.000205864446F,
                   0.0193218254F, -0.102814451F, -0.636616468F, -1.12837923F);
    return with_sign_of(x, SplitExponential<P>(size * slope).minus_one());
  } else {
    return lane_by_lane(x, [](T value) { return std::erf(value); });
  }
}

/// 2^x in few steps, for lanes between -125 and 127. Those up to 128 may give infinity, as 128
/// does, and the others get no meaningful value.
template <int Bytes>
TINYTENSOR_INLINE Pack<float, Bytes> exp2_in_range(const Pack<float, Bytes>& x) {
  using P = Pack<float, Bytes>;
  using Bits = typename VectorOf<std::uint32_t, Bytes>::Type;
  // Adding this rounds to an integer, whose low bits are then the exponent of a float.
  const P shift = 0x1.8p23F + 127;
  const P shifted = x + shift;
  const P scale =
      P::of(reinterpret_cast<typename P::Vector>(reinterpret_cast<Bits>(shifted.v) << 23U));
  return scale * polynomial(x - (shifted - shift), 0.00132647424F, 0.00967151765F, 0.0555073358F,
                            0.240222424F, 0.693147004F, 1);
}

// GELU's two factors. Its formula has them in terms of `erf` and `exp`, which take twice the steps.

template <int Bytes>
TINYTENSOR_INLINE Pack<float, Bytes> normal_cdf(const Pack<float, Bytes>& x) {
  using P = Pack<float, Bytes>;
  // A minimax fit to the logarithm of the tail beyond |x|, as far as a float near 1 resolves it.
  const P size = abs(x);
  const P power =
      polynomial(size, -2.11171573e-06F, 3.18612183e-05F, -0.000155630289F, -0.000198921742F,
                 0.00712981913F, -0.0525326096F, -0.45919916F, -1.15110588F, -1);
  const P tail = where(size > 5.6F, 0, exp2_in_range(power));
  return where(x > 0, 1 - tail, tail);
}

template <int Bytes>
TINYTENSOR_INLINE Pack<float, Bytes> normal_density(const Pack<float, Bytes>& x) {
  using P = Pack<float, Bytes>;
  constexpr float log2_of_peak = -1.32574806F;
  const P power = fma(x * x, -std::numbers::log2e_v<float> / 2, log2_of_peak);
  return where(power < -125, 0, exp2_in_range(power));
}

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> sigmoid(const Pack<T, Bytes>& x) {
  using P = Pack<T, Bytes>;
  if constexpr (std::same_as<T, float>) {
    // This takes half the steps of `exp`, since 1 + e^-x has no use for a tiny e^-x. The power of
    // two is made half as large, and the series twice, so that only a true overflow is infinite.
    const P above = where(-89 > x, -89, x);
    const P within = where(20 < above, 20, above);
    const P shift = 0x1.8p23F + 126;
    const P shifted = fma(within, -std::numbers::log2e_v<float>, shift);
    const P count = shifted - shift;
    const P r = fma(count, 1.42860677e-6F, fma(count, 0x1.62e4p-1F, within));
    const P twice = polynomial(r, 0.0027765052F, -0.016733082F, 0.0833344012F, -0.33333087F,
                               0.99999994F, -2.0F, 2.0F);
    const P half = from_bits<P>((reinterpret_cast<typename P::Bits>(shifted.v) & 0xff) << 23);
    return 1 / fma(half, twice, 1);
  } else {
    return 1 / (1 + exp(-x));
  }
}

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> log1p(const Pack<T, Bytes>& x) {
  return lane_by_lane(x, [](T value) { return std::log1p(value); });
}

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> sin(const Pack<T, Bytes>& x) {
  return lane_by_lane(x, [](T value) { return std::sin(value); });
}

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> cos(const Pack<T, Bytes>& x) {
  return lane_by_lane(x, [](T value) { return std::cos(value); });
}

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> trunc(const Pack<T, Bytes>& x) {
  return lane_by_lane(x, [](T value) { return std::trunc(value); });
}

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> fmod(Pack<T, Bytes> x, const Pack<T, Bytes>& divisor) {
  for (int lane = 0; lane < x.width; ++lane) x.v[lane] = std::fmod(x.v[lane], divisor.v[lane]);
  return x;
}

template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> pow(Pack<T, Bytes> x, const Pack<T, Bytes>& exponent) {
  for (int lane = 0; lane < x.width; ++lane) x.v[lane] = std::pow(x.v[lane], exponent.v[lane]);
  return x;
}

/// Common exponents take the same short cuts as in PyTorch.
template <class T, int Bytes>
TINYTENSOR_INLINE Pack<T, Bytes> pow(const Pack<T, Bytes>& x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == -1) return 1 / x;
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return 1 / sqrt(x);
  return pow(x, Pack<T, Bytes>(exponent));
}

}  // namespace math
}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
