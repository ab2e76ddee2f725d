// Defines what factories.hpp declares.
#pragma once

#include <cmath>

#include "tinytensor/backend/launch.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

template <class T>
Tensor<T> fill(Tensor<T> dense, std::type_identity_t<T> value) {
  launch(dense.device(), kernel::Fill<T>{dense.mutable_data(), dense.numel(), value});
  return dense;
}

TINYTENSOR_DEFINE Index range_length(double distance, double step) {
  const double count = std::ceil(distance / step);
  return count >= 0 && count < 0x1p60 ? static_cast<Index>(count) : -1;
}

TINYTENSOR_DEFINE double evenly_between(double start, double end, Index i, Index steps) {
  if (steps == 1) return start;
  const double step = (end - start) / static_cast<double>(steps - 1);
  // Each half is measured from its own end, so that both ends are exact.
  return i < steps / 2 ? start + step * static_cast<double>(i)
                       : end - step * static_cast<double>(steps - 1 - i);
}

}  // namespace tinytensor::detail
