// Defines what indexing.hpp declares.
#pragma once

#include <string_view>

#include "tinytensor/ops/support/indexing.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE kernel::IndexWalk index_walk(std::string_view op, const RawTensor& values,
                                               const RawTensor& index, const RawTensor& table,
                                               int dim) {
  check(index.shape.rank() == table.shape.rank(), op, ": index ", index.shape,
        " must have as many dimensions as input ", table.shape);
  for (int d = 0; d < index.shape.rank(); ++d) {
    check(d == dim || index.shape[d] <= table.shape[d], op, ": index ", index.shape,
          " is larger than input ", table.shape, " in dimension ", d);
  }
  return {op,
          {index.shape, {values.strides, index.strides, replaced(table.strides, dim, 0)}},
          index.numel(),
          static_cast<const Index*>(index.data()),
          dim,
          table.shape[dim],
          table.strides[dim]};
}

}  // namespace tinytensor::detail
