// What the ops that read and add at given positions share.
#pragma once

#include <cstddef>
#include <cstdint>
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

template <class Bits>
void gather_bits(const RawTensor& out, const RawTensor& table, const kernel::IndexWalk& walk) {
  launch(table.device(), kernel::Gather<Bits>{walk, static_cast<Bits*>(out.mutable_data()),
                                              static_cast<const Bits*>(table.data())});
}

/// Goes by the size that the elements have at run time, so a narrow table need not be widened.
template <class T>
void gather_into(const Tensor<T>& out, const Tensor<T>& table, const kernel::IndexWalk& walk) {
  const std::size_t bytes = size_of(raw(table).dtype);
  if (bytes == 1) return gather_bits<std::uint8_t>(raw(out), raw(table), walk);
  if (bytes == 2) return gather_bits<std::uint16_t>(raw(out), raw(table), walk);
  if (bytes == 4) return gather_bits<std::uint32_t>(raw(out), raw(table), walk);
  gather_bits<std::uint64_t>(raw(out), raw(table), walk);
}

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
  Tensor<T> out = empty_as(x, shape, strides_in_order(shape, order));
  const Tensor<Index> index = along(positions, dim, shape);
  gather_into(out, x, index_walk(op, raw(out), raw(index), raw(x), dim));
  return out;
}

/// The gradient of `take_slices`, for an input with `size` slices.
template <class T>
Variable<T> add_slices(const Variable<T>& grad, int dim, const Tensor<Index>& positions,
                       Index size) {
  Tensor<T> table = zeros<T>(replaced(grad.shape(), dim, size), grad.device());
  const Tensor<Index> index = along(positions, dim, grad.shape());
  if (grad_mode()) return scatter_add(table, dim, index, grad);
  // The op would first copy the table, which for an embedding is most of the work.
  const Tensor<T> slices = grad.value();
  if (slices.numel() == 0) return table;
  const auto walk = index_walk("scatter_add", raw(slices), raw(index), raw(table), dim);
  launch(table.device(), kernel::ScatterAdd<T>{walk, slices.data(), table.mutable_data()});
  return table;
}

}  // namespace tinytensor::detail

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/support/indexing.ipp"
#endif
