// The element-wise kernels.
#pragma once

#include <array>
#include <cstddef>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail::kernel {

/// An input of `Map`. Bools are read as 0 and 1.
struct MapInput {
  const void* data;
  Shape strides;
  bool is_bool;
};

/// What a `Map` reads and writes, whatever its function. The output is dense.
struct MapData {
  Shape shape;
  void* out;
  Shape out_strides;
  bool out_is_bool;
  const MapInput* inputs;
  std::size_t input_count;
};

inline constexpr std::size_t max_map_inputs = 4;

/// `out = function(inputs...)`, computed in `T`.
template <class T, class Function, std::size_t Inputs>
struct Map {
  static_assert(Inputs <= max_map_inputs);
  Function function;
  MapData data;
};

/// Converts dense elements. Floats out of an integer's range, and NaN, become its lowest value.
/// int64 wraps around into a narrower integer.
template <class To, class From>
struct Cast {
  To* out;
  const From* in;
  Index count;
};

}  // namespace tinytensor::detail::kernel
