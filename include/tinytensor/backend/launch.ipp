// Defines what launch.hpp declares for GPUs. The CPU's part is cpu/run.hpp.
#pragma once

#include "tinytensor/backend/launch.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void run_on_gpu(Device device, std::size_t family, std::size_t number,
                                  const void* job) {
  table_for(device);  // Throws if no back end is linked.
  cuda_launcher(device.index(), {{family, number}, job});
}

}  // namespace tinytensor::detail
