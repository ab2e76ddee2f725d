// Gives a value that is held in a wide type only what its narrow type in the file can hold.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/onnx/call.hpp"
#include "tinytensor/onnx/element_types.hpp"

namespace tinytensor::detail::onnx {

/// The least and the greatest number of an integer type.
struct IntegerRange {
  Index lowest;
  Index highest;

  explicit IntegerRange(const StoredType& type) {
    const bool is_signed = type.name[0] == 'I';
    const auto unused_bits = static_cast<unsigned>(64 - 8 * type.bytes + (is_signed ? 1 : 0));
    highest = static_cast<Index>(~std::uint64_t{0} >> unused_bits);
    lowest = is_signed ? -highest - 1 : 0;
  }

  /// The closest one in the range, ties to even. NaN gives the lowest.
  [[nodiscard]] Index nearest(double x) const {
    if (x >= static_cast<double>(highest)) return highest;
    return x > static_cast<double>(lowest) ? static_cast<Index>(std::nearbyint(x)) : lowest;
  }
};

/// A narrow integer is held in 64 bits, but loses the same high bits. Other values stay.
inline AnyVariable wrapped(const AnyVariable& value, Index type_number) {
  const StoredType* const type = stored_type(type_number);
  if (!value.holds<Index>() || type == nullptr || type->bytes == sizeof(Index)) return value;
  const IntegerRange range(*type);
  const auto lowest = static_cast<std::uint64_t>(range.lowest);
  const auto mask = static_cast<std::uint64_t>(range.highest - range.lowest);
  return each(value.as<Index>().value(), [&](Index one) {
    return static_cast<Index>((static_cast<std::uint64_t>(one) - lowest) & mask) + range.lowest;
  });
}

/// Rounds to a narrower floating-point type, ties to even. The gradient passes unrounded, since
/// half precision would turn a small one into zero.
struct RoundTo {
  static constexpr OpType type = OpType::cast;
  static constexpr bool header_only = true;
  std::string_view torch_type;
  /// Significant bits, and the exponent of the largest numbers.
  int digits;
  int top;

  [[nodiscard]] std::string torch() const {
    return text("{0}.detach().to(torch.", torch_type,
                ").to({0}.dtype) + ({0} - {0}.detach()).nan_to_num()");
  }

  [[nodiscard]] double nearest(double x) const {
    if (x == 0 || !std::isfinite(x)) return x;
    const int step = std::max(std::ilogb(x), 1 - top) - digits + 1;
    const double rounded = std::ldexp(std::nearbyint(std::ldexp(x, -step)), step);
    const bool fits = std::abs(rounded) < std::ldexp(1.0, top + 1);
    return fits ? rounded : std::copysign(std::numeric_limits<double>::infinity(), x);
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return each(x, [this](T one) { return static_cast<T>(nearest(one)); });
  }

  static void reads(Reads& /*op*/) {}

  template <class T>
  static void backward(Backward<T>& op) {
    op.give(0, op.grad);
  }
};

/// `x` as the floating-point type `type` would hold it.
template <class T>
Variable<T> rounded_to(const Variable<T>& x, const StoredType& type) {
  if (type.name == "F16") return detail::apply(RoundTo{"float16", 11, 15}, x);
  if (type.name == "BF16") return detail::apply(RoundTo{"bfloat16", 8, 127}, x);
  if (type.bytes < static_cast<Index>(sizeof(T)))
    return detail::apply(RoundTo{"float32", 24, 127}, x);
  return x;
}

}  // namespace tinytensor::detail::onnx
