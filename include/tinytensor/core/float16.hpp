// The two 16-bit floating-point types. They only store numbers: arithmetic on them is done in
// float.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>

// A user's own CUDA kernels may convert them too.
#ifdef __CUDACC__
#define TINYTENSOR_CONVERSION __host__ __device__ __forceinline__ constexpr
#else
#define TINYTENSOR_CONVERSION [[gnu::always_inline]] constexpr
#endif

namespace tinytensor {
namespace detail {

// The conversions have no branch, so that a loop of them becomes vector instructions. None has a
// subnormal float as a step, so they are exact even where the processor flushes those.

TINYTENSOR_CONVERSION std::int32_t bits_of_float(float value) {
  return __builtin_bit_cast(std::int32_t, value);
}

TINYTENSOR_CONVERSION float float_of_bits(std::int32_t bits) {
  return __builtin_bit_cast(float, bits);
}

TINYTENSOR_CONVERSION std::int32_t select_bits(bool condition, std::int32_t yes, std::int32_t no) {
  return no ^ ((yes ^ no) & -static_cast<std::int32_t>(condition));
}

template <int Digits>
struct Float16Format;

/// A float's upper half.
template <>
struct Float16Format<8> {
  static constexpr int max_exponent = 128;

  TINYTENSOR_CONVERSION static float widen(std::int32_t bits) { return float_of_bits(bits << 16); }

  TINYTENSOR_CONVERSION static std::int32_t round(float value) {
    const std::int32_t bits = bits_of_float(value);
    const std::int32_t size = bits & 0x7fffffff;
    const std::int32_t number = select_bits(size > 0x7f800000, 0x7fc00000, size);
    // A tie carries into the upper half only if that is odd.
    return ((bits >> 16) & 0x8000) | (number + 0x7fff + ((number >> 16) & 1)) >> 16;
  }
};

/// IEEE 754's binary16.
template <>
struct Float16Format<11> {
  static constexpr int max_exponent = 16;
  /// How much larger a float's exponent field is, for the same number.
  static constexpr std::int32_t bias = (127 - 15) << 23;

  TINYTENSOR_CONVERSION static float widen(std::int32_t bits) {
    const std::int32_t size = bits & 0x7fff;
    const std::int32_t subnormal = bits_of_float(static_cast<float>(size) * 0x1p-24F);
    const std::int32_t normal = (size << 13) + select_bits(size >= 0x7c00, 2 * bias, bias);
    return float_of_bits((bits & 0x8000) << 16 | select_bits(size < 0x400, subnormal, normal));
  }

  TINYTENSOR_CONVERSION static std::int32_t round(float value) {
    constexpr std::int32_t smallest_normal = bias + (1 << 23);
    constexpr std::int32_t too_large = bias + (31 << 23);
    const std::int32_t bits = bits_of_float(value);
    const std::int32_t size = bits & 0x7fffffff;
    const std::int32_t capped = select_bits(size < too_large, size, too_large);
    // Floats just above 0.5 lie as far apart as subnormal halves, so this addition rounds to one.
    const std::int32_t subnormal = bits_of_float(float_of_bits(capped) + 0.5F) - 0x3f000000;
    const std::int32_t normal = (capped - bias + 0xfff + ((capped >> 13) & 1)) >> 13;
    const std::int32_t number = select_bits(size < smallest_normal, subnormal, normal);
    return ((bits >> 16) & 0x8000) | select_bits(size > 0x7f800000, 0x7e00, number);
  }
};

}  // namespace detail

/// A 16-bit floating-point number with so many binary digits. It converts to float and from it, so
/// `a * b` is a float.
template <int Digits>
class Float16 {
  using Format = detail::Float16Format<Digits>;

 public:
  /// Uninitialised, as a float is.
  Float16() = default;
  /// Rounds to the nearest value, and a tie to the even one. As in PyTorch, a double or an integer
  /// is first rounded to float.
  TINYTENSOR_CONVERSION Float16(float value)
      : bits(static_cast<std::uint16_t>(Format::round(value))) {}
  /// Exact.
  TINYTENSOR_CONVERSION operator float() const { return Format::widen(bits); }

  /// The number that has these bits.
  TINYTENSOR_CONVERSION static Float16 from_bits(std::uint16_t pattern) {
    Float16 number{};
    number.bits = pattern;
    return number;
  }

  /// Adds in float, and rounds.
  TINYTENSOR_CONVERSION Float16& operator+=(float other) { return *this = *this + other; }
  /// Subtracts in float, and rounds.
  TINYTENSOR_CONVERSION Float16& operator-=(float other) { return *this = *this - other; }
  /// Multiplies in float, and rounds.
  TINYTENSOR_CONVERSION Float16& operator*=(float other) { return *this = *this * other; }
  /// Divides in float, and rounds.
  TINYTENSOR_CONVERSION Float16& operator/=(float other) { return *this = *this / other; }

  /// The sign, the exponent and the fraction.
  std::uint16_t bits;
};

/// PyTorch's bfloat16: the range of float, with 8 binary digits.
using bfloat16 = Float16<8>;  // NOLINT(readability-identifier-naming)
/// PyTorch's float16: 11 binary digits, and nothing above 65504.
using half = Float16<11>;  // NOLINT(readability-identifier-naming)

/// `bfloat16` or `half`.
template <class T>
concept NarrowFloat = std::same_as<T, bfloat16> || std::same_as<T, half>;

}  // namespace tinytensor

#undef TINYTENSOR_CONVERSION

// NOLINTBEGIN(readability-identifier-naming): the standard's names
/// What is not given here is as for float.
template <int Digits>
struct std::numeric_limits<tinytensor::Float16<Digits>> : std::numeric_limits<float> {
 private:
  using T = tinytensor::Float16<Digits>;
  using Format = tinytensor::detail::Float16Format<Digits>;
  static constexpr int fraction = Digits - 1;
  static constexpr int one = (Format::max_exponent - 1) << fraction;
  static constexpr int infinite = (2 * Format::max_exponent - 1) << fraction;

 public:
  static constexpr bool is_iec559 = false;
  static constexpr int digits = Digits;
  static constexpr int digits10 = fraction * 301 / 1000;
  static constexpr int max_digits10 = 2 + digits * 301 / 1000;
  static constexpr int max_exponent = Format::max_exponent;
  static constexpr int min_exponent = 3 - max_exponent;
  static constexpr int max_exponent10 = max_exponent * 301 / 1000;
  static constexpr int min_exponent10 = (min_exponent - 1) * 301 / 1000;

  static constexpr T min() noexcept { return T::from_bits(1 << fraction); }
  static constexpr T max() noexcept { return T::from_bits(infinite - 1); }
  static constexpr T lowest() noexcept { return T::from_bits(0x8000 | (infinite - 1)); }
  static constexpr T epsilon() noexcept { return T::from_bits(one - (fraction << fraction)); }
  static constexpr T round_error() noexcept { return T::from_bits(one - (1 << fraction)); }
  static constexpr T infinity() noexcept { return T::from_bits(infinite); }
  static constexpr T quiet_NaN() noexcept { return T::from_bits(infinite | 1 << (fraction - 1)); }
  static constexpr T signaling_NaN() noexcept { return T::from_bits(infinite | 1); }
  static constexpr T denorm_min() noexcept { return T::from_bits(1); }
};
// NOLINTEND(readability-identifier-naming)
