// The operators of quantised models. They see narrow integers as int64, like all operators.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "tinytensor/onnx/call.hpp"
#include "tinytensor/onnx/narrowing.hpp"

namespace tinytensor::detail::onnx {

/// A scale or zero point, shaped to broadcast against the first input. It has one number for the
/// whole tensor, for each position along the axis, or for each block along it.
template <class T, class X>
X per_element(const Call<T>& call, const X& numbers) {
  if (numbers.numel() == 1) return shaped(numbers, {});
  const Shape shape = call.shape(0);
  const int d = call.axis(1);
  const Index block = call.integer("block_size", 0);
  const Shape needed = block > 0 ? replaced(shape, d, (shape[d] - 1) / block + 1) : Shape{shape[d]};
  check(numbers.shape() == needed, "its scale or zero point is ", numbers.shape(), ", where ",
        needed, " is needed");
  if (block <= 0) return reshape(numbers, replaced(filled(shape.rank(), 1), d, shape[d]));
  return index_select(numbers, d,
                      each(arange<Index>(0, shape[d]), [&](Index i) { return i / block; }));
}

/// `x / scale`, rounded with ties to even, plus `zero`, and held within the integer type.
template <class T>
Tensor<Index> quantised(const Tensor<T>& x, const Tensor<T>& scale, const Tensor<T>& zero,
                        Index type_number) {
  const StoredType* const type = stored_type(type_number);
  check(type != nullptr && type->read_as == DType::int64 && type->bytes <= 2,
        "it cannot quantise to type ", type_name(type_number));
  const IntegerRange range(*type);
  const Tensor<T> steps = each(x / scale, [](T one) { return std::nearbyint(one); }) + zero;
  return cast<Index>(each(steps, [&](T one) { return static_cast<T>(range.nearest(one)); }));
}

template <class T>
AnyVariable quantise(Call<T>& call) {
  const Index stated = call.integer("output_dtype", 0);
  call.output_types[0] = call.has(2) ? call.type(2) : stated != 0 ? stated : uint8_type;
  check(!is_float8(call.output_types[0]), "it cannot quantise to type ",
        type_name(call.output_types[0]));
  const Tensor<T> zero = call.has(2) ? cast<T>(per_element(call, call.whole(2))) : zeros<T>({});
  return quantised(call.real(0).value(), per_element(call, call.real(1).value()), zero,
                   call.output_types[0]);
}

template <class T>
AnyVariable dequantise(Call<T>& call) {
  const Index stated = call.integer("output_dtype", 0);
  call.output_types[0] = stated != 0 ? stated : is_float8(call.type(1)) ? float_type : call.type(1);
  if (is_float8(call.type(0))) {
    const Variable<T> x = call.real(0);
    return (call.has(2) ? x - per_element(call, call.real(2)) : x) *
           per_element(call, call.real(1));
  }
  const Tensor<Index> steps =
      call.has(2) ? call.whole(0) - per_element(call, call.whole(2)) : call.whole(0);
  return cast<T>(steps) * per_element(call, call.real(1));
}

/// Spreads the input's range, widened to include 0, over the 256 values of a byte.
template <class T>
AnyVariable quantise_by_range(Call<T>& call) {
  const Tensor<T> x = call.real(0).value();
  const T low = x.numel() == 0 ? 0 : std::min<T>(min(x).item(), 0);
  const T high = x.numel() == 0 ? 0 : std::max<T>(max(x).item(), 0);
  const Tensor<T> scale = full<T>({}, high == low ? 1 : (high - low) / 255);
  const Tensor<Index> zero = quantised(full<T>({}, -low), scale, zeros<T>({}), uint8_type);
  call.give(1, scale);
  call.give(2, zero, uint8_type);
  call.output_types[0] = uint8_type;
  return quantised(x, scale, cast<T>(zero), uint8_type);
}

template <class T>
AnyVariable integer_product(Call<T>& call) {
  const auto centred = [&](std::size_t input) {
    check(call.type(input) == uint8_type || call.type(input) == int8_type,
          "it multiplies bytes, not ", type_name(call.type(input)));
    Tensor<T> x = cast<T>(call.whole(input));
    if (!call.has(input + 2)) return x;
    // A vector has a zero point for each row of the left matrix, or each column of the right one.
    const Tensor<T> zero = cast<T>(call.whole(input + 2));
    const bool by_rows = input == 0 && zero.dim() == 1 && x.dim() > 1;
    return x - expand(by_rows ? unsqueeze(zero, 1) : zero, x.shape());
  };
  const Tensor<T> a = centred(0);
  const Tensor<T> b = centred(1);
  const int inner = b.dim() > 1 ? -2 : -1;
  check(a.dim() > 0 && b.dim() > 0 && a.size(-1) == b.size(inner), "inputs ", a.shape(), " and ",
        b.shape(), " cannot be multiplied");
  // So many products of two bytes add up to less than 2^24, which a float holds exactly.
  constexpr Index block = 256;
  const auto share = [&](Index first) {
    return cast<Index>(
        matmul(slice(a, -1, first, first + block), slice(b, inner, first, first + block)));
  };
  Tensor<Index> total = share(0);
  for (Index first = block; first < a.size(-1); first += block) total = total + share(first);
  call.output_types[0] = int32_type;
  return total;
}

template <class T>
Operators<T> quantisation() {
  return {
      {"QuantizeLinear", 2, 3, "axis block_size output_dtype saturate", quantise<T>, 1, 1},
      {"DequantizeLinear", 2, 3, "axis block_size output_dtype", dequantise<T>, 1, 1},
      {"DynamicQuantizeLinear", 1, 1, "", quantise_by_range<T>, 3},
      {"MatMulInteger", 2, 4, "", integer_product<T>},
  };
}

}  // namespace tinytensor::detail::onnx
