// The 8-bit floating-point types of files. No Tensor holds them, but bfloat16 has all their values.
#pragma once

#include <cstdint>

#include "tinytensor/core/float16.hpp"

namespace tinytensor::detail {

/// PyTorch's names, without "float8_".
enum class Float8Format : std::uint8_t { e4m3fn, e5m2, e4m3fnuz, e5m2fnuz, e8m0fnu };

/// The bits of the bfloat16 that equals this byte's number.
constexpr int float8_as_bfloat16(Float8Format format, int byte) {
  using F = Float8Format;
  constexpr int not_a_number = 0x7fc0;
  // This one is a float's exponent field alone, but 0 stands for 2^-127.
  if (format == F::e8m0fnu) return byte == 255 ? not_a_number : byte == 0 ? 0x40 : byte << 7;
  // These have NaN in place of -0, and a bias that is one larger.
  const bool one_zero = format == F::e4m3fnuz || format == F::e5m2fnuz;
  const int sign = (byte & 0x80) << 8;
  const int size = byte & 0x7f;
  if (format == F::e5m2 && size >= 0x7c) return size == 0x7c ? sign | 0x7f80 : not_a_number;
  if (one_zero ? byte == 0x80 : size == 0x7f) return not_a_number;
  if (size == 0) return sign;
  const int fraction = format == F::e4m3fn || format == F::e4m3fnuz ? 3 : 2;
  int bias = (1 << (6 - fraction)) - (one_zero ? 0 : 1);
  int bits = size << (7 - fraction);
  // A subnormal number is doubled until it is a normal one.
  for (; bits < 0x80; bits *= 2) ++bias;
  return sign | (bits + ((127 - bias) << 7));
}

template <Float8Format Format>
struct Float8 {
  explicit operator bfloat16() const {
    return bfloat16::from_bits(static_cast<std::uint16_t>(float8_as_bfloat16(Format, byte)));
  }

  std::uint8_t byte;
};

}  // namespace tinytensor::detail
