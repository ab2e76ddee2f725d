// Defines what device.hpp declares.
#pragma once

#include <ostream>

#include "tinytensor/core/device.hpp"

namespace tinytensor {

TINYTENSOR_DEFINE_COLD std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : detail::text("cuda:", device.index());
}

TINYTENSOR_DEFINE_COLD std::ostream& operator<<(std::ostream& out, Device device) {
  return out << to_string(device);
}

TINYTENSOR_DEFINE const detail::DeviceTable& detail::table_for(Device device) {
  check(cuda_table != nullptr, "cannot use ", device,
        ": no CUDA back end is linked; link tinytensor::cuda");
  return *cuda_table;
}

}  // namespace tinytensor
