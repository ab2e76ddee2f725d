// What the ops that read and add at given positions share.
#pragma once

#include <string_view>

#include "tinytensor/autograd/variable.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

template <class T>
Tensor<T> at_least_1d(const Tensor<T>& x) {
  return x.dim() == 0 ? view(x, {1}, {1}) : x;
}

/// `values` covers the shape of `index`, which has the table's rank. None has rank 0.
kernel::IndexWalk index_walk(std::string_view op, const RawTensor& values, const RawTensor& index,
                             const RawTensor& table, int dim);

/// A list of positions along `dim`, repeated along the other dimensions of `shape`.
template <class Indices>
Indices along(const Indices& positions, int dim, const Shape& shape) {
  return expand(reshape(positions, replaced(filled(shape.rank(), 1), dim, shape[dim])), shape);
}

/// The slices of `x` at `positions` along `dim`, in the memory order of `x`.
template <class T>
Tensor<T> take_slices(std::string_view op, const Tensor<T>& x, int dim,
                      const Tensor<Index>& positions, bool keep_order = false) {
  const Shape shape = replaced(x.shape(), dim, positions.numel());
  check_shape(op, shape);
  const Shape order = stride_order(x.shape(), keep_order ? x.strides() : filled(x.dim(), 0));
  Tensor<T> out = empty_strided<T>(shape, strides_in_order(shape, order), x.device());
  const Tensor<Index> index = along(positions, dim, shape);
  launch(x.device(), kernel::Gather<T>{index_walk(op, raw(out), raw(index), raw(x), dim),
                                       out.mutable_data(), x.data()});
  return out;
}

/// The gradient of `take_slices`, for an input with `size` slices.
template <class T>
Variable<T> add_slices(const Variable<T>& grad, int dim, const Tensor<Index>& positions,
                       Index size) {
  return scatter_add(zeros<T>(replaced(grad.shape(), dim, size), grad.device()), dim,
                     along(positions, dim, grad.shape()), grad);
}

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/support/indexing.ipp"
#endif
