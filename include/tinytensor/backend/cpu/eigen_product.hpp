// Eigen's matrix product, for processors that our own tiles do not cover.
#pragma once

#include "tinytensor/backend/cpu/eigen.hpp"
#include "tinytensor/backend/cpu/scratch.hpp"
#include "tinytensor/backend/cpu/target.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

// Eigen's routines are templates over these views. Since the views are our own types, the routines
// get names that say which flags built them, and the linker never swaps one for a version with
// another vector width, be it from another file of ours or from the user's own use of Eigen.

template <class T>
struct EigenInput : Eigen::internal::const_blas_data_mapper<T, Eigen::Index, Eigen::ColMajor> {
  using Eigen::internal::const_blas_data_mapper<T, Eigen::Index,
                                                Eigen::ColMajor>::const_blas_data_mapper;
};

template <class T>
struct EigenOutput : Eigen::internal::blas_data_mapper<T, Eigen::Index, Eigen::ColMajor> {
  using Eigen::internal::blas_data_mapper<T, Eigen::Index, Eigen::ColMajor>::blas_data_mapper;
};

/// `c += a b`, for dense row-major matrices that fit the cache. These are the three steps behind
/// Eigen's `*`, which would also compile its own blocking and special cases that never arise here.
template <class T>
void add_eigen_product(T* c, const T* a, const T* b, Index rows, Index columns, Index depth) {
  namespace internal = Eigen::internal;
  using Traits = internal::gebp_traits<T, T>;
  internal::gemm_pack_lhs<T, Eigen::Index, EigenInput<T>, Traits::mr, Traits::LhsProgress,
                          typename Traits::LhsPacket4Packing, Eigen::ColMajor>
      pack_left;
  internal::gemm_pack_rhs<T, Eigen::Index, EigenInput<T>, Traits::nr, Eigen::ColMajor> pack_right;
  internal::gebp_kernel<T, T, Eigen::Index, EigenOutput<T>, Traits::mr, Traits::nr> multiply;

  // Eigen is column-major, so it sees each matrix transposed, and `b` is its left one.
  const Scratch<T> left(columns * depth);
  const Scratch<T> right(rows * depth);
  pack_left(left.data(), EigenInput<T>(b, columns), depth, columns);
  pack_right(right.data(), EigenInput<T>(a, depth), depth, rows);
  multiply(EigenOutput<T>(c, columns), left.data(), right.data(), columns, depth, rows, T{1});
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
