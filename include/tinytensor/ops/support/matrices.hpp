// What the forward functions and backward rules of linear algebra share.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/backend/launch.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor::detail {

/// The dimensions before the last two.
template <Operand X>
Shape batch_of(const X& a) {
  return part(a.shape(), 0, a.dim() - 2);
}

/// A row-major copy in double, for a kernel to work in.
template <class T>
auto working_copy(const Tensor<T>& a) {
  const auto wide = cast<double>(a);
  auto copy = empty<ElementOf<decltype(wide)>>(a.shape());
  copy_into(copy, wide);
  return copy;
}

template <class T>
kernel::Matrices<T> matrices_of(const Tensor<T>& dense) {
  return {dense.mutable_data(), batch_of(dense).numel(), dense.size(-2), dense.size(-1)};
}

/// How an error names one of the matrices.
template <class T>
std::string matrix_label(const Tensor<T>& a, Index number) {
  return a.dim() == 2 ? "the matrix" : text("matrix ", number, " of the batch");
}

}  // namespace tinytensor::detail
