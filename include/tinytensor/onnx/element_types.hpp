// ONNX's element types, by their numbers.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/core/shape.hpp"
#include "tinytensor/io/stored_types.hpp"

namespace tinytensor::detail::onnx {

struct ElementType {
  std::string_view name;
  /// Its name among the `stored_types`; empty if it is not supported.
  std::string_view stored{};
};

inline constexpr std::array<ElementType, 25> element_types{{{"undefined"},
                                                            {"float", "F32"},
                                                            {"uint8", "U8"},
                                                            {"int8", "I8"},
                                                            {"uint16", "U16"},
                                                            {"int16", "I16"},
                                                            {"int32", "I32"},
                                                            {"int64", "I64"},
                                                            {"string"},
                                                            {"bool", "BOOL"},
                                                            {"float16", "F16"},
                                                            {"double", "F64"},
                                                            {"uint32", "U32"},
                                                            {"uint64"},
                                                            {"complex64"},
                                                            {"complex128"},
                                                            {"bfloat16", "BF16"},
                                                            {"float8e4m3fn", "F8_E4M3"},
                                                            {"float8e4m3fnuz", "F8_E4M3FNUZ"},
                                                            {"float8e5m2", "F8_E5M2"},
                                                            {"float8e5m2fnuz", "F8_E5M2FNUZ"},
                                                            {"uint4"},
                                                            {"int4"},
                                                            {"float4e2m1"},
                                                            {"float8e8m0", "F8_E8M0"}}};

inline constexpr Index float_type = 1;
inline constexpr Index uint8_type = 2;
inline constexpr Index int8_type = 3;
inline constexpr Index int32_type = 6;
inline constexpr Index int64_type = 7;
inline constexpr Index bool_type = 9;
inline constexpr Index double_type = 11;

inline ElementType element_type(Index number) {
  const auto position = static_cast<std::size_t>(number);
  return position < element_types.size() ? element_types[position] : ElementType{};
}

inline std::string type_name(Index number) {
  const std::string_view name = element_type(number).name;
  return name.empty() ? text("number ", number) : std::string(name);
}

inline bool is_float8(Index number) { return element_type(number).stored.starts_with("F8"); }

/// How operators hold the type. Null if no input or result can have it: 8-bit floats are only read.
inline const StoredType* stored_type(Index number) {
  return is_float8(number) ? nullptr : find_stored_type(element_type(number).stored);
}

/// How a weight of the type is read, which is unwidened if possible. Null if it is not supported.
inline const StoredType* weight_type(Index number) {
  return find_unwidened_type(element_type(number).stored);
}

/// The narrow element type that stands for the type, or else `wide`, in which it is computed.
inline DType narrow_type_or(Index number, DType wide) {
  const StoredType* const type = weight_type(number);
  if (type == nullptr || !is_narrow(type->read_as)) return wide;
  return info_of(type->read_as).kind == info_of(wide).kind ? type->read_as : wide;
}

}  // namespace tinytensor::detail::onnx
