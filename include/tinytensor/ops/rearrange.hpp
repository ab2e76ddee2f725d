// Further ways to spell a reshape, a broadcast or a permutation. All but `ravel` give views.
#pragma once

#include "tinytensor/ops/copy.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {
namespace detail {

Shape unflattened_shape(const Shape& shape, Index dim, const Shape& sizes);

/// The permutation that `movedim` makes.
Shape order_after_move(const Shape& shape, const Shape& source, const Shape& destination);

}  // namespace detail

/// `view` in the shape of `other`.
template <Operand X, Operand Other>
X view_as(const X& input, const Other& other) {
  detail::check(other.defined(), "view_as: input 1 is undefined");
  return view(input, other.shape());
}

/// `reshape` to the shape of `other`.
template <Operand X, Operand Other>
X reshape_as(const X& input, const Other& other) {
  detail::check(other.defined(), "reshape_as: input 1 is undefined");
  return reshape(input, other.shape());
}

/// `expand` to the shape of `other`.
template <Operand X, Operand Other>
X expand_as(const X& input, const Other& other) {
  detail::check(other.defined(), "expand_as: input 1 is undefined");
  return expand(input, other.shape());
}

/// Another name for `expand`.
template <Operand X>
X broadcast_to(const X& input, const Shape& shape) {
  return expand(input, shape);
}

/// All the elements as a contiguous vector.
template <Operand X>
X ravel(const X& input) {
  return contiguous(flatten(input));
}

/// Splits dimension `dim` into several, of which one size may be -1.
template <Operand X>
X unflatten(const X& input, Integer dim, const Shape& sizes) {
  return reshape(input, detail::unflattened_shape(input.shape(), dim, sizes));
}

/// A scalar as a vector of one element; any other input as it is.
template <Operand X>
X atleast_1d(const X& input) {
  return input.dim() >= 1 ? input : unsqueeze(input, 0);
}

/// A scalar or a vector as a matrix of one row; any other input as it is.
template <Operand X>
X atleast_2d(const X& input) {
  return input.dim() >= 2 ? input : unsqueeze(atleast_1d(input), 0);
}

/// `atleast_2d`, and then a last dimension of size 1 if that gives a matrix.
template <Operand X>
X atleast_3d(const X& input) {
  return input.dim() >= 3 ? input : unsqueeze(atleast_2d(input), 2);
}

/// A view in which each dimension of `source` stands at its `destination`, and the others keep
/// their order.
template <Operand X>
X movedim(const X& input, const Dims& source, const Dims& destination) {
  return permute(input, detail::order_after_move(input.shape(), source, destination));
}

/// The transpose of a matrix. A scalar or a vector stays as it is.
template <Operand X>
X t(const X& input) {
  detail::check(input.dim() <= 2, "t: shape ", input.shape(),
                " has more than 2 dimensions; use transpose or mT");
  return transpose(input, 0, -1);
}

/// The transpose of each matrix of a batch: a view with the last two dimensions swapped.
template <Operand X>
X mT(const X& input) {
  detail::check(input.dim() >= 2, "mT: shape ", input.shape(), " has fewer than 2 dimensions");
  return transpose(input, -2, -1);
}

/// PyTorch's `x.T`, under LibTorch's name for it: a view with the dimensions in reverse order.
template <Operand X>
X numpy_T(const X& input) {
  Shape order;
  for (int d = input.dim() - 1; d >= 0; --d) order.push_back(d);
  return permute(input, order);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/rearrange.ipp"
#endif
