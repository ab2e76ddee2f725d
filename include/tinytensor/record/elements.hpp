// Reads and writes single elements of any type, as doubles.
#pragma once

#include "tinytensor/core/dtype.hpp"
#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail::record {

inline double read_element(DType dtype, const void* data, Index i) {
  return visit(dtype,
               [&]<class T>() { return static_cast<double>(static_cast<const T*>(data)[i]); });
}

inline void write_element(DType dtype, void* data, Index i, double value) {
  visit(dtype, [&]<class T>() { static_cast<T*>(data)[i] = static_cast<T>(value); });
}

}  // namespace tinytensor::detail::record
