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

}  // namespace tinytensor::detail
