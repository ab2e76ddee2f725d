// The arguments of a matrix product.
#pragma once

#include "tinytensor/backend/cpu/axis.hpp"
#include "tinytensor/backend/cpu/lookahead.hpp"
#include "tinytensor/backend/cpu/target.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// `C = A B + bias`, or `C += A B`.
template <class T>
struct Product {
  const T* a;
  Axis a_rows;
  Axis a_depth;
  const T* b;
  Axis b_depth;
  Axis b_columns;
  /// The columns of C are neighbours in memory.
  T* c;
  Axis c_rows;
  const T* bias = nullptr;
  bool accumulate = false;
  /// Whether rows of C may share elements, which needs `accumulate`.
  bool overlaps = false;
  /// Blocks of the depth are whole multiples of this, which is at most `most_depth`.
  Index depth_unit = 1;
  /// What the caller will read next.
  Lookahead upcoming{};
};

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
