// The hash behind a record's id, and the checksum of a leaf.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "tinytensor/core/random_stream.hpp"
#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor::detail::record {

/// A hash of some bytes that goes on from `hash`.
inline std::uint64_t hash_bytes(std::uint64_t hash, const void* data, std::size_t count) {
  const auto* bytes = static_cast<const unsigned char*>(data);
  const auto absorb = [&](std::size_t at, std::size_t length) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes + at, length);
    hash = (std::rotl(hash, 29) ^ word) * 0x9e3779b97f4a7c15U;
  };
  for (std::size_t at = 0; at + 8 <= count; at += 8) absorb(at, 8);
  if (count % 8 != 0) absorb(count - count % 8, count % 8);
  return RandomStream::mix(hash + count);
}

/// The sum of the elements' bits, modulo 2^64.
inline std::uint64_t checksum(const RawTensor& tensor) {
  const RawTensor host = on_host(tensor);
  const auto sum_of = [&](auto bits) {
    std::uint64_t sum = 0;
    const auto* bytes = static_cast<const unsigned char*>(host.data());
    for (std::size_t at = 0, end = host.byte_count(); at < end; at += sizeof bits) {
      std::memcpy(&bits, bytes + at, sizeof bits);
      sum += bits;
    }
    return sum;
  };
  switch (size_of(host.dtype)) {
    case 1:
      return sum_of(std::uint8_t{});
    case 2:
      return sum_of(std::uint16_t{});
    case 4:
      return sum_of(std::uint32_t{});
    default:
      return sum_of(std::uint64_t{});
  }
}

TINYTENSOR_COLD inline std::string hexadecimal(std::uint64_t number) {
  std::string digits(16, '0');
  for (std::size_t i = digits.size(); i-- > 0; number /= 16) {
    digits[i] = "0123456789abcdef"[number % 16];
  }
  return digits;
}

}  // namespace tinytensor::detail::record
