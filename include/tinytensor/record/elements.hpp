// Reads and writes single elements of any type, as doubles.
#pragma once

#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor::detail::record {

inline double read_element(DType dtype, const void* data, Index i) {
  double value = 0;
  read_numbers(dtype, data, i, 1, &value);
  return value;
}

inline void write_element(DType dtype, void* data, Index i, double value) {
  write_numbers(dtype, data, i, 1, &value);
}

}  // namespace tinytensor::detail::record
