// The sort of scan.cu, for other kernels.
#pragma once

#include "gpu.hpp"

namespace tinytensor::detail::gpu {

/// For each dense line of `count` keys, writes their positions in rising order of the keys. Equal
/// keys keep their order.
void sort_positions(Gpu& gpu, Index lines, Index count, const Index* keys, Index* positions);

}  // namespace tinytensor::detail::gpu
