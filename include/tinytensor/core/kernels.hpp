// The former names of the kernels in backend/copy.hpp.
#pragma once

#include "tinytensor/backend/cpu/strided_copy.hpp"
#include "tinytensor/backend/launch.hpp"

namespace tinytensor::detail {

struct RawTensor;

using kernel::Fill;

struct Copy : kernel::Copy {
  static Copy between(const RawTensor& target, const RawTensor& source);
  void copy_part() const { detail::copy_part(*this); }
};

inline void launch(Device device, const Copy& copy) { launch<kernel::Copy>(device, copy); }

}  // namespace tinytensor::detail
