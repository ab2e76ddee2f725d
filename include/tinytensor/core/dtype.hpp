// The table of the element types that a tensor can hold, and all that is derived from it.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>

#include "tinytensor/core/error.hpp"
#include "tinytensor/core/float16.hpp"

// A new element type is one row here. The columns are: the C++ type, its DType, its kind, the type
// that its sums are kept in, PyTorch's name for it, and its name in safetensors files.
//
// Ops and kernels are compiled for the floating, integer and boolean groups: the computed types. A
// narrow type is only stored, and is computed in the type of its sums (autograd/narrow.hpp).
//
// To do something for every type of a group, pass a macro that takes a row:
//   #define INSTANTIATE(T, ...) template class Optimizer<T>;
//   TINYTENSOR_FLOATING_TYPES(INSTANTIATE)
#define TINYTENSOR_FLOATING_TYPES(ROW)                   \
  ROW(float, float32, floating, float, "float32", "F32") \
  ROW(double, float64, floating, double, "float64", "F64")
#define TINYTENSOR_INTEGER_TYPES(ROW) \
  ROW(std::int64_t, int64, integer, std::int64_t, "int64", "I64")
#define TINYTENSOR_NUMERIC_TYPES(ROW) TINYTENSOR_FLOATING_TYPES(ROW) TINYTENSOR_INTEGER_TYPES(ROW)
#define TINYTENSOR_COMPUTED_TYPES(ROW) \
  TINYTENSOR_NUMERIC_TYPES(ROW)        \
  ROW(bool, boolean, boolean, std::int64_t, "bool", "BOOL")
#define TINYTENSOR_NARROW_FLOATING_TYPES(ROW)                                \
  ROW(::tinytensor::bfloat16, bfloat16, floating, float, "bfloat16", "BF16") \
  ROW(::tinytensor::half, float16, floating, float, "float16", "F16")
#define TINYTENSOR_NARROW_TYPES(ROW)                             \
  TINYTENSOR_NARROW_FLOATING_TYPES(ROW)                          \
  ROW(std::uint8_t, uint8, integer, std::int64_t, "uint8", "U8") \
  ROW(std::int8_t, int8, integer, std::int64_t, "int8", "I8")    \
  ROW(std::int32_t, int32, integer, std::int64_t, "int32", "I32")
#define TINYTENSOR_ALL_FLOATING_TYPES(ROW) \
  TINYTENSOR_FLOATING_TYPES(ROW) TINYTENSOR_NARROW_FLOATING_TYPES(ROW)
#define TINYTENSOR_ELEMENT_TYPES(ROW) TINYTENSOR_COMPUTED_TYPES(ROW) TINYTENSOR_NARROW_TYPES(ROW)

namespace tinytensor {
namespace detail {

enum class NumberKind : std::uint8_t { floating, integer, boolean };

/// An element type as a value, for code that learns the type only at run time.
enum class DType : std::uint8_t {
#define TINYTENSOR_ROW(T, tag, ...) tag,
  TINYTENSOR_ELEMENT_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW
};

/// A type's row, for templates. Only element types have one.
template <class T>
struct ElementTraits {};

#define TINYTENSOR_ROW(T, tag, its_kind, Sum, ...)           \
  template <>                                                \
  struct ElementTraits<T> {                                  \
    static constexpr DType dtype = DType::tag;               \
    static constexpr NumberKind kind = NumberKind::its_kind; \
    using Accumulator = Sum;                                 \
  };
TINYTENSOR_ELEMENT_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW

/// A type's row, for code that has a DType.
struct DTypeInfo {
  DType dtype;
  NumberKind kind;
  std::size_t bytes;
  /// The binary digits that it holds exactly: 24 for float.
  int digits;
  /// PyTorch's name, without "torch.".
  std::string_view name;
  std::string_view safetensors_name;
};

inline constexpr std::array dtype_table{
#define TINYTENSOR_ROW(T, tag, kind, Sum, ...) \
  DTypeInfo{DType::tag, NumberKind::kind, sizeof(T), std::numeric_limits<T>::digits, __VA_ARGS__},
    TINYTENSOR_ELEMENT_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW
};

/// Every type's size divides this. Overflow checks, the copy kernels and files rely on that.
inline constexpr std::size_t max_element_bytes = 8;

#define TINYTENSOR_ROW(T, ...) \
  static_assert(max_element_bytes % sizeof(T) == 0 && std::numeric_limits<T>::is_specialized);
TINYTENSOR_ELEMENT_TYPES(TINYTENSOR_ROW)
#undef TINYTENSOR_ROW

}  // namespace detail

/// Any element type of a Tensor: float, double, bfloat16, half, std::int64_t, std::int32_t,
/// std::int8_t, std::uint8_t or bool.
template <class T>
concept Element = requires {
  detail::ElementTraits<T>::dtype;
};

/// An element type that has arithmetic: any but bool.
template <class T>
concept Numeric = Element<T> && !std::same_as<T, bool>;

/// An element type that can have a gradient.
template <class T>
concept Floating = Numeric<T> && detail::ElementTraits<T>::kind == detail::NumberKind::floating;

/// A plain number given where an op takes a scalar.
template <class T>
concept Scalar = std::is_arithmetic_v<T> || NarrowFloat<T>;

/// The shortest digits that read back as the same float.
template <int Digits>
std::string to_string(Float16<Digits> number) {
  return detail::text(float{number});
}

namespace detail {

template <Element T>
inline constexpr DType dtype_of = ElementTraits<T>::dtype;

/// The type that a sum of many `T` is kept in.
template <Element T>
using Accumulator = typename ElementTraits<T>::Accumulator;

constexpr const DTypeInfo& info_of(DType dtype) {
  return dtype_table[static_cast<std::size_t>(dtype)];
}

constexpr std::size_t size_of(DType dtype) { return info_of(dtype).bytes; }
constexpr bool is_floating(DType dtype) { return info_of(dtype).kind == NumberKind::floating; }
/// The narrow types are the table's last rows.
constexpr bool is_narrow(DType dtype) { return dtype > DType::boolean; }
/// The type that elements are computed in: float or int64 for a narrow one, and else their own.
constexpr DType widened(DType dtype) {
  if (!is_narrow(dtype)) return dtype;
  return is_floating(dtype) ? DType::float32 : DType::int64;
}

template <class T>
concept NarrowElement = Element<T> && is_narrow(dtype_of<T>);

/// `widened`, for a C++ type.
template <Element T>
using Widened = std::conditional_t<NarrowElement<T>, Accumulator<T>, T>;

inline std::string to_string(DType dtype) { return std::string(info_of(dtype).name); }

#define TINYTENSOR_ROW(T, tag, ...) \
  if (dtype == DType::tag) return function.template operator()<T>();

/// Calls a generic lambda with the C++ type that `dtype` stands for:
/// `visit(dtype, [&]<class T>() { return double(*static_cast<const T*>(data)); })`.
template <class Function>
decltype(auto) visit(DType dtype, const Function& function) {
  TINYTENSOR_ELEMENT_TYPES(TINYTENSOR_ROW)
  fail("there is no element type number ", static_cast<int>(dtype));
}

/// As `visit`, for the types that ops are compiled for. It throws for a narrow one.
template <class Function>
decltype(auto) visit_computed(DType dtype, const Function& function) {
  TINYTENSOR_COMPUTED_TYPES(TINYTENSOR_ROW)
  fail("nothing is computed in ", dtype);
}

/// As `visit`, for a lambda that takes only floating types. It throws for any other.
template <class Function>
decltype(auto) visit_floating(DType dtype, const Function& function) {
  TINYTENSOR_ALL_FLOATING_TYPES(TINYTENSOR_ROW)
  fail("expected a floating-point tensor, but this one holds ", dtype);
}

#undef TINYTENSOR_ROW

}  // namespace detail
}  // namespace tinytensor
