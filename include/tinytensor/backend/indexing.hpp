// The kernels that read or add at positions given by an index tensor.
#pragma once

#include <string_view>

#include "tinytensor/core/layout.hpp"

namespace tinytensor::detail::kernel {

/// Pairs each element of `values` with one of a table, whose position along one dimension is the
/// matching element of `index`. An index out of range is an error that names `op`.
struct IndexWalk {
  std::string_view op;
  /// Over the values, the index and the table; the table's indexed dimension has stride 0 here.
  StridedLoop<3> loop;
  Index count;
  const Index* index;
  int dim;
  Index dim_size;
  Index dim_stride;
};

template <class T>
struct Gather {
  IndexWalk walk;
  T* values;
  const T* table;
};

template <class T>
struct ScatterAdd {
  IndexWalk walk;
  const T* values;
  T* table;
};

}  // namespace tinytensor::detail::kernel
