// Defines what factories.hpp declares.
#pragma once

#include <cmath>

#include "tinytensor/backend/launch.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void fill_dense(const RawTensor& dense, const void* value) {
  void* const out = dense.mutable_data();
  const Index count = dense.numel();
  const Device device = dense.device();
  visit(dense.dtype, [&]<class T>() {
    launch(device, kernel::Fill<T>{static_cast<T*>(out), count, *static_cast<const T*>(value)});
  });
}

TINYTENSOR_DEFINE Index range_length(double distance, double step) {
  const double count = std::ceil(distance / step);
  return count >= 0 && count < 0x1p60 ? static_cast<Index>(count) : -1;
}

}  // namespace tinytensor::detail
