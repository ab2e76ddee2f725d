// Defines what view.hpp declares.
#pragma once

#include <algorithm>
#include <string>
#include <utility>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/support/broadcast.hpp"
#include "tinytensor/ops/support/dimensions.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor::detail {

template <Floating T>
void ReshapesBack::backward(Backward<T>& op) {
  op.give(0, reshape(op.grad, op.shape(0)));
}

TINYTENSOR_DEFINE_COLD std::string Reshape::torch() const {
  return text("{0}.reshape(", wanted, ')');
}

template <Element T>
Tensor<T> Reshape::forward(const Tensor<T>& x) const {
  Shape shape = wanted;
  Index* const free = std::find(shape.begin(), shape.end(), -1);
  if (free != shape.end()) *free = 1;
  check(std::all_of(shape.begin(), shape.end(), [](Index size) { return size >= 0; }),
        "reshape: in ", wanted, " only one size may be negative, and it must be -1");
  check_shape("reshape", shape);
  if (free != shape.end()) {
    check(shape.numel() > 0, "reshape: the -1 in ", wanted, " could be any size");
    *free = x.numel() / shape.numel();
  }
  check(shape.numel() == x.numel(), "reshape: the ", x.numel(), " elements of shape ", raw(x).shape,
        " do not fit shape ", wanted);
  return typed<T>(as_view_of(raw(x), raw(reshaped(x, shape))));
}

TINYTENSOR_DEFINE_COLD std::string Flatten::torch() const {
  return text("torch.flatten({0}, ", start_dim, keyword("end_dim", end_dim, -1), ')');
}

template <Element T>
Tensor<T> Flatten::forward(const Tensor<T>& x) const {
  const Shape shape = x.dim() == 0 ? Shape{1} : x.shape();
  const int first = wrap_dim("flatten", start_dim, shape);
  const int last = wrap_dim("flatten", end_dim, shape);
  check(first <= last, "flatten: start_dim ", start_dim, " comes after end_dim ", end_dim,
        " in shape ", shape);
  const Shape others = joined(part(shape, 0, first), part(shape, last + 1, shape.rank()));
  const Shape merged = inserted(others, first, part(shape, first, last + 1).numel());
  return typed<T>(as_view_of(raw(x), raw(reshaped(x, merged))));
}

TINYTENSOR_DEFINE_COLD std::string Squeeze::torch() const {
  return text("{0}.squeeze(", everywhere ? "" : dims_literal(dims), ')');
}

template <Element T>
Tensor<T> Squeeze::forward(const Tensor<T>& x) const {
  const unsigned chosen = everywhere ? ~0U : dimension_bits("squeeze", dims, x.shape());
  Shape shape;
  for (int d = 0; d < x.dim(); ++d) {
    if (x.size(d) != 1 || !has_bit(chosen, d)) shape.push_back(x.size(d));
  }
  return reshaped(x, shape);
}

TINYTENSOR_DEFINE_COLD std::string Unsqueeze::torch() const {
  return text("{0}.unsqueeze(", dim, ')');
}

template <Element T>
Tensor<T> Unsqueeze::forward(const Tensor<T>& x) const {
  check(dim >= -x.dim() - 1 && dim <= x.dim(), "unsqueeze: dimension ", dim,
        " is out of range for shape ", raw(x).shape);
  return reshaped(x, inserted(x.shape(), static_cast<int>(dim < 0 ? dim + x.dim() + 1 : dim), 1));
}

TINYTENSOR_DEFINE_COLD std::string Transpose::torch() const {
  return text("{0}.transpose(", dim0, ", ", dim1, ')');
}

template <Element T>
Tensor<T> Transpose::forward(const Tensor<T>& x) const {
  Shape shape = x.shape();
  Shape strides = x.strides();
  const int a = wrap_dim("transpose", dim0, shape);
  const int b = wrap_dim("transpose", dim1, shape);
  if (a == b) return x;
  std::swap(shape[a], shape[b]);
  std::swap(strides[a], strides[b]);
  return view(x, shape, strides);
}

template <Floating T>
void Transpose::backward(Backward<T>& op) const {
  op.give(0, transpose(op.grad, dim0, dim1));
}

TINYTENSOR_DEFINE_COLD std::string Permute::torch() const {
  return text("{0}.permute(", dims, ')');
}

template <Element T>
Tensor<T> Permute::forward(const Tensor<T>& x) const {
  check(dims.rank() == x.dim(), "permute: ", dims, " must list each dimension of shape ",
        raw(x).shape, " once");
  dimension_bits("permute", dims, x.shape());
  return permuted(x, dims);
}

template <Floating T>
void Permute::backward(Backward<T>& op) const {
  op.give(0, permute(op.grad, inverse_permutation(dims)));
}

TINYTENSOR_DEFINE_COLD std::string Expand::torch() const {
  return text("{0}.expand(", wanted, ')');
}

template <Element T>
Tensor<T> Expand::forward(const Tensor<T>& x) const {
  const Shape& from = raw(x).shape;
  Shape shape = wanted;
  check(shape.rank() >= from.rank(), "expand: ", wanted, " has fewer dimensions than ", from);
  for (int d = -1; d >= -from.rank(); --d) {
    if (shape[d] == -1) shape[d] = from[d];
    check(shape[d] == from[d] || from[d] == 1, "expand: shape ", from, " cannot become ", wanted,
          ": only sizes of 1 can grow");
  }
  check_shape("expand", shape);
  return view(x, shape, broadcast_strides(from, raw(x).strides, shape));
}

template <Floating T>
void Expand::backward(Backward<T>& op) {
  give_summed(op, 0, op.grad);
}

/// `shape` as [before `dim`, `count`, from `dim` on].
TINYTENSOR_DEFINE Shape in_three(const Shape& shape, int dim, Index count) {
  return {part(shape, 0, dim).numel(), count, part(shape, dim, shape.rank()).numel()};
}

TINYTENSOR_DEFINE_COLD std::string Repeat::torch() const {
  return text("{0}.repeat(", counts, ')');
}

// One dimension at a time, seen as [before, count, rest], so that the rank never doubles.
template <Element T>
Tensor<T> Repeat::forward(const Tensor<T>& x) const {
  check(counts.rank() >= x.dim(), "repeat: ", counts, " has fewer dimensions than ", raw(x).shape);
  check_shape("repeat", counts);
  Shape shape = padded(x.shape());
  Tensor<T> out = reshaped(x, shape);
  for (int d = shape.rank() - 1; d >= 0; --d) {
    if (counts[d] == 1) continue;
    const Shape three = in_three(shape, d, counts[d]);
    out = row_major(Expand{three}.forward(reshaped(out, replaced(three, 1, 1))));
    shape[d] *= counts[d];
  }
  out = reshaped(out, shape);
  return raw(out).storage == raw(x).storage ? out.clone() : out;
}

template <Floating T>
void Repeat::backward(Backward<T>& op) const {
  const Shape source = padded(op.shape(0));
  Shape shape = op.grad.shape();
  Variable<T> gradient = op.grad;
  for (int d = 0; d < shape.rank(); ++d) {
    if (counts[d] == 1) continue;
    shape[d] = source[d];
    gradient = sum(reshape(gradient, in_three(shape, d, counts[d])), 1);
  }
  op.give(0, reshape(gradient, op.shape(0)));
}

TINYTENSOR_DEFINE Shape Repeat::padded(const Shape& shape) const {
  return joined(filled(counts.rank() - shape.rank(), 1), shape);
}

TINYTENSOR_COMPILE_OP(Reshape);
TINYTENSOR_COMPILE_OP(Flatten);
TINYTENSOR_COMPILE_OP(Squeeze);
TINYTENSOR_COMPILE_OP(Unsqueeze);
TINYTENSOR_COMPILE_OP(Transpose);
TINYTENSOR_COMPILE_OP(Permute);
TINYTENSOR_COMPILE_OP(Expand);
TINYTENSOR_COMPILE_OP(Repeat);

}  // namespace tinytensor::detail
