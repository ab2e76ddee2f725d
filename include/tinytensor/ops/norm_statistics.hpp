// What a normalising op keeps from its forward kernel for its backward one.
#pragma once

#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor::detail {

/// The input is seen as a matrix. There is a mean and a scale for each row, or for each column.
struct NormStatistics {
  Index rows = 0;
  Index columns = 0;
  RawTensor mean{};
  /// One over the deviation.
  RawTensor scale{};
};

}  // namespace tinytensor::detail
