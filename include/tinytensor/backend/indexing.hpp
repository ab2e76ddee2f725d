// The kernels that read or write at positions given by an index tensor.
#pragma once

#include <string_view>

#include "tinytensor/backend/reduce.hpp"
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

// Two more ways to combine, beside those of reduce.hpp.
struct Times {
  template <class T>
  static constexpr T identity = 1;
  TINYTENSOR_INLINE auto operator()(const auto& a, const auto& b) const { return a * b; }
};

struct Latest {
  TINYTENSOR_INLINE auto operator()(const auto& /*a*/, const auto& b) const { return b; }
};

/// Combines each value into its entry of the table. Values that meet at one entry come in their
/// order along the indexed dimension.
template <class T, class Combine>
struct Scatter {
  IndexWalk walk;
  const T* values;
  T* table;
};

template <class T>
using ScatterAdd = Scatter<T, Plus>;

}  // namespace tinytensor::detail::kernel
