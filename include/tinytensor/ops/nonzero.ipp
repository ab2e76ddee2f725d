// Defines what nonzero.hpp declares.
#pragma once

#include <algorithm>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/ops/nonzero.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

template <std::same_as<bool> T>
Tensor<Index> Nonzero::forward(const Tensor<T>& mask) {
  note_read(raw(mask));  // it decides the size
  const Tensor<T> host = typed<T>(on_host(raw(mask)));
  const T* const first = host.data();
  const T* const last = first + host.numel();
  const Shape shape = host.shape();
  const int rank = shape.rank();
  const Index* const sizes = shape.begin();
  const Tensor<Index> found = empty<Index>({std::count(first, last, true), rank});
  Index* row = found.mutable_data();
  for (const T* at = first; at != last; ++at) {
    if (!*at || rank == 0) continue;
    Index rest = at - first;
    for (int d = rank - 1; d > 0; rest /= sizes[d--]) row[d] = rest % sizes[d];
    row[0] = rest;
    row += rank;
  }
  return found.to(mask.device());
}

TINYTENSOR_COMPILE_OP(Nonzero);

}  // namespace tinytensor::detail
