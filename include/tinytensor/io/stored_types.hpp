// The element types of safetensors files, and how each widens to a type that a Tensor holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "tinytensor/core/dtype.hpp"
#include "tinytensor/io/float8.hpp"

namespace tinytensor::detail {

/// Widens `count` elements that were read into the front of their own tensor's memory.
template <class Stored, class Wide>
void widen_in_place(void* data, std::size_t count) {
  auto* bytes = static_cast<unsigned char*>(data);
  while (count-- > 0) {
    Stored stored{};
    std::memcpy(&stored, bytes + count * sizeof(Stored), sizeof(Stored));
    const auto wide = static_cast<Wide>(stored);
    std::memcpy(bytes + count * sizeof(Wide), &wide, sizeof(Wide));
  }
}

struct StoredType {
  std::string_view name;
  std::int64_t bytes;
  DType read_as;
  /// Null if the bytes need no change.
  void (*widen)(void* data, std::size_t count);
};

/// Each type, and the type that it widens to: a computed one, but bfloat16 for 8-bit floats.
inline constexpr StoredType stored_types[] = {
    // Any byte but 0 becomes true: a bool that is neither 0 nor 1 would be undefined behaviour.
    {"BOOL", 1, DType::boolean, &widen_in_place<std::uint8_t, bool>},
// clang-format off
#define TINYTENSOR_ROW(T, tag, ...) \
    {info_of(DType::tag).safetensors_name, sizeof(T), DType::tag, nullptr},
    TINYTENSOR_NUMERIC_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW
    {"F16", 2, DType::float32, &widen_in_place<half, float>},
    // clang-format on
    {"BF16", 2, DType::float32, &widen_in_place<bfloat16, float>},
    {"I32", 4, DType::int64, &widen_in_place<std::int32_t, std::int64_t>},
    {"I16", 2, DType::int64, &widen_in_place<std::int16_t, std::int64_t>},
    {"I8", 1, DType::int64, &widen_in_place<std::int8_t, std::int64_t>},
    {"U32", 4, DType::int64, &widen_in_place<std::uint32_t, std::int64_t>},
    {"U16", 2, DType::int64, &widen_in_place<std::uint16_t, std::int64_t>},
    {"U8", 1, DType::int64, &widen_in_place<std::uint8_t, std::int64_t>},
    {"F8_E4M3", 1, DType::bfloat16, &widen_in_place<Float8<Float8Format::e4m3fn>, bfloat16>},
    {"F8_E5M2", 1, DType::bfloat16, &widen_in_place<Float8<Float8Format::e5m2>, bfloat16>},
    {"F8_E4M3FNUZ", 1, DType::bfloat16, &widen_in_place<Float8<Float8Format::e4m3fnuz>, bfloat16>},
    {"F8_E5M2FNUZ", 1, DType::bfloat16, &widen_in_place<Float8<Float8Format::e5m2fnuz>, bfloat16>},
    {"F8_E8M0", 1, DType::bfloat16, &widen_in_place<Float8<Float8Format::e8m0fnu>, bfloat16>},
};

/// The types that a Tensor can also hold as they are.
inline constexpr StoredType narrow_stored_types[] = {
#define TINYTENSOR_ROW(T, tag, ...) \
  {info_of(DType::tag).safetensors_name, sizeof(T), DType::tag, nullptr},
    TINYTENSOR_NARROW_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW
};

/// Null if the type is not supported.
inline const StoredType* find_stored_type(std::string_view name) {
  for (const StoredType& type : stored_types) {
    if (type.name == name) return &type;
  }
  return nullptr;
}

/// As `find_stored_type`, but it widens only what no Tensor can hold.
inline const StoredType* find_unwidened_type(std::string_view name) {
  for (const StoredType& type : narrow_stored_types) {
    if (type.name == name) return &type;
  }
  return find_stored_type(name);
}

}  // namespace tinytensor::detail
