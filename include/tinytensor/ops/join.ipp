// Defines what join.hpp declares.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/join.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE_COLD std::string spell_join(OpType type, std::size_t count, Index dim) {
  std::string list;
  for (std::size_t i = 0; i < count; ++i) list += (i > 0 ? ", " : "") + placeholder(i);
  return text("torch.", to_string(type), "([", list, "], dim=", dim, ')');
}

/// As in PyTorch, a tensor of shape [0] joins any other.
inline bool joins_any(const Shape& shape) { return shape == Shape{0}; }

TINYTENSOR_DEFINE_COLD std::string Cat::torch() const { return spell_join(type, count, dim); }

template <Element T>
Tensor<T> Cat::forward(const std::vector<Tensor<T>>& tensors) const {
  check(!tensors.empty(), "cat: there are no tensors to join");
  const auto first = std::find_if(tensors.begin(), tensors.end(),
                                  [](const Tensor<T>& x) { return !joins_any(x.shape()); });
  if (first == tensors.end()) return tensors[0].clone();
  const Shape& model = raw(*first).shape;
  check(!model.empty(), "cat: tensors with no dimensions cannot be joined; use stack");
  const int d = wrap_dim("cat", dim, model);
  Shape shape = replaced(model, d, 0);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Shape& other = raw(tensors[i]).shape;
    if (joins_any(other)) continue;
    check(other.rank() == model.rank() && erased(other, d) == erased(model, d), "cat: tensor ", i,
          " has shape ", other, ", which differs from ", model, " outside dimension ", dim);
    shape[d] += other[d];
    check_shape("cat", shape);
  }
  const Shape strides = strides_in_order(shape, stride_order(model, first->strides()));
  Tensor<T> out = empty_as(*first, shape, strides);
  Index at = 0;
  for (const Tensor<T>& x : tensors) {
    if (joins_any(x.shape())) continue;
    copy_into(view(out, x.shape(), strides, at * strides[d]), x);
    at += x.size(d);
  }
  return out;
}

template <Floating T>
void Cat::backward(Backward<T>& op) const {
  Index at = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Shape& shape = op.shape(i);
    const Index length = joins_any(shape) ? 0 : shape[dim];
    if (op.needs(i)) {
      op.give(i, joins_any(shape) ? Variable<T>(zeros<T>(shape, op.device(i)))
                                  : narrow(op.grad, dim, at, length));
    }
    at += length;
  }
}

TINYTENSOR_DEFINE_COLD std::string Stack::torch() const { return spell_join(type, count, dim); }

template <Element T>
Tensor<T> Stack::forward(const std::vector<Tensor<T>>& tensors) const {
  check(!tensors.empty(), "stack: there are no tensors to join");
  const Shape& shape = raw(tensors[0]).shape;
  check(dim >= -shape.rank() - 1 && dim <= shape.rank(), "stack: dimension ", dim,
        " is out of range for tensors of shape ", shape);
  std::vector<Tensor<T>> slices;
  slices.reserve(count);
  for (const Tensor<T>& x : tensors) {
    check(x.shape() == shape, "stack: tensor ", slices.size(), " has shape ", raw(x).shape,
          ", but the first has ", shape);
    slices.push_back(unsqueeze(x, dim));
  }
  return Cat{dim, count}.forward(slices);
}

template <Floating T>
void Stack::backward(Backward<T>& op) const {
  for (std::size_t i = 0; i < count; ++i) {
    if (op.needs(i)) op.give(i, select(op.grad, dim, static_cast<Index>(i)));
  }
}

TINYTENSOR_DEFINE Index size_to_split(std::string_view op, const AnyOperand& x, Index dim) {
  check(x.defined(), op, ": input 0 is undefined");
  check(!x.shape().empty(), op, ": the tensor has no dimensions");
  return x.shape()[wrap_dim(op, dim, x.shape())];
}

TINYTENSOR_DEFINE void check_split(const AnyOperand& x, const std::vector<Index>& sizes,
                                   Index dim) {
  const Index whole = size_to_split("split", x, dim);
  Index at = 0;
  for (const Index size : sizes) {
    check(size >= 0 && size <= whole - at, "split: a part of size ", size, " from ", at,
          " does not fit dimension ", dim, " of shape ", x.shape());
    at += size;
  }
  check(at == whole, "split: the sizes add up to ", at, ", but dimension ", dim, " of shape ",
        x.shape(), " has ", whole);
}

TINYTENSOR_COMPILE_OP(Cat);
TINYTENSOR_COMPILE_OP(Stack);

}  // namespace tinytensor::detail
