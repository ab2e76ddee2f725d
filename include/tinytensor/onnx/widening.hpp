// Widens what a model holds or is given in a narrow type. Operators see only the wide types.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstring>

#include "tinytensor/autograd/narrow.hpp"
#include "tinytensor/onnx/call.hpp"

namespace tinytensor::detail::onnx {

/// A narrow value as `T` or int64; any other as it is. The gradient passes through.
template <class T>
AnyVariable widen(const AnyVariable& value) {
  if (!value.defined() || !is_narrow(dtype_in(value))) return value;
  auto wide = Access::wrap<AnyVariable>(change_width(node_of(value), widened(dtype_in(value))));
  if constexpr (!std::same_as<T, float>) {
    if (wide.holds<float>()) return cast<T>(wide.as<float>());
  }
  return wide;
}

/// Widens a weight for good, as training needs.
template <class T>
void widen_weight(Node& leaf) {
  if (!is_narrow(leaf.value.dtype)) return;
  const RawTensor wide = change_width(leaf.value, widened(leaf.value.dtype));
  leaf.value = is_floating(wide.dtype) ? detail::converted(wide, dtype_of<T>) : wide;
}

/// `index_select` on a table of any type, with no gradient. The positions must be in range.
inline RawTensor selected(const RawTensor& table, int dim, const Integers& positions) {
  const Shape& in = table.shape;
  const Shape shape = replaced(in, dim, static_cast<Index>(positions.size()));
  RawTensor out = RawTensor::allocate(table.dtype, shape, Device::cpu());
  if (shape.numel() == 0) return out;
  const RawTensor dense = on_host(table);
  const Index bytes = part(in, dim + 1, in.rank()).numel() * static_cast<Index>(size_of(out.dtype));
  const auto* from = static_cast<const char*>(dense.data());
  auto* to = static_cast<char*>(out.mutable_data());
  for (Index left = part(in, 0, dim).numel(); left > 0; --left, from += in[dim] * bytes) {
    for (const Index position : positions) {
      std::memcpy(to, from + position * bytes, static_cast<std::size_t>(bytes));
      to += bytes;
    }
  }
  return out;
}

}  // namespace tinytensor::detail::onnx
