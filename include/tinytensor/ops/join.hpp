// Joining tensors along a dimension, and splitting them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/autograd/variable_list.hpp"
#include "tinytensor/ops/slice.hpp"

namespace tinytensor {
namespace detail {

inline std::string spell_join(OpType type, std::size_t count, Index dim) {
  std::string list;
  for (std::size_t i = 0; i < count; ++i) list += (i > 0 ? ", " : "") + placeholder(i);
  return text("torch.", to_string(type), "([", list, "], dim=", dim, ')');
}

struct Cat {
  static constexpr OpType type = OpType::cat;
  Index dim;
  std::size_t count;

  [[nodiscard]] std::string torch() const { return spell_join(type, count, dim); }

  /// As in PyTorch, a tensor of shape [0] joins any other.
  static bool skipped(const Shape& shape) { return shape == Shape{0}; }

  /// The result keeps the memory order of the first tensor.
  template <class T>
  Tensor<T> forward(const std::vector<Tensor<T>>& tensors) const {
    check(!tensors.empty(), "cat: there are no tensors to join");
    const auto first = std::find_if(tensors.begin(), tensors.end(),
                                    [](const Tensor<T>& x) { return !skipped(x.shape()); });
    if (first == tensors.end()) return tensors[0].clone();
    const Shape& model = raw(*first).shape;
    check(!model.empty(), "cat: tensors with no dimensions cannot be joined; use stack");
    const int d = wrap_dim("cat", dim, model);
    Shape shape = replaced(model, d, 0);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const Shape& other = raw(tensors[i]).shape;
      if (skipped(other)) continue;
      check(other.rank() == model.rank() && erased(other, d) == erased(model, d), "cat: tensor ", i,
            " has shape ", other, ", which differs from ", model, " outside dimension ", dim);
      shape[d] += other[d];
      check_shape("cat", shape);
    }
    const Shape strides = strides_in_order(shape, stride_order(model, first->strides()));
    Tensor<T> out = empty_strided<T>(shape, strides, first->device());
    Index at = 0;
    for (const Tensor<T>& x : tensors) {
      if (skipped(x.shape())) continue;
      copy_into(view(out, x.shape(), strides, at * strides[d]), x);
      at += x.size(d);
    }
    return out;
  }

  template <class T>
  void backward(Backward<T>& op) const {
    Index at = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const Shape& shape = op.shape(i);
      const Index length = skipped(shape) ? 0 : shape[dim];
      if (op.needs(i)) {
        op.give(i, skipped(shape) ? Variable<T>(zeros<T>(shape, op.device(i)))
                                  : narrow(op.grad, dim, at, length));
      }
      at += length;
    }
  }
};

struct Stack {
  static constexpr OpType type = OpType::stack;
  Index dim;
  std::size_t count;

  [[nodiscard]] std::string torch() const { return spell_join(type, count, dim); }

  template <class T>
  Tensor<T> forward(const std::vector<Tensor<T>>& tensors) const {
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

  template <class T>
  void backward(Backward<T>& op) const {
    for (std::size_t i = 0; i < count; ++i) {
      if (op.needs(i)) op.give(i, select(op.grad, dim, static_cast<Index>(i)));
    }
  }
};

template <Operand X>
Index size_to_split(std::string_view op, const X& x, Index dim) {
  check(x.defined(), op, ": input 0 is undefined");
  check(x.dim() > 0, op, ": the tensor has no dimensions");
  return x.size(wrap_dim(op, dim, x.shape()));
}

}  // namespace detail

/// Joins tensors along a dimension that they have. A braced list may mix Tensors and Variables.
template <Operand X>
X cat(const std::vector<X>& tensors, Integer dim = 0) {
  return detail::apply_to_list(detail::Cat{dim, tensors.size()}, tensors);
}

/// The same, for a list in braces.
template <Operand X>
X cat(std::initializer_list<X> tensors, Integer dim = 0) {
  return cat(std::vector<X>(tensors), dim);
}

/// The same, for a list that mixes Tensors and Variables.
template <Floating T = float>
Variable<T> cat(const detail::Variables<T>& tensors, Integer dim = 0) {
  return cat(tensors.items, dim);
}

/// Joins tensors of one shape along a new dimension.
template <Operand X>
X stack(const std::vector<X>& tensors, Integer dim = 0) {
  return detail::apply_to_list(detail::Stack{dim, tensors.size()}, tensors);
}

/// The same, for a list in braces.
template <Operand X>
X stack(std::initializer_list<X> tensors, Integer dim = 0) {
  return stack(std::vector<X>(tensors), dim);
}

/// The same, for a list that mixes Tensors and Variables.
template <Floating T = float>
Variable<T> stack(const detail::Variables<T>& tensors, Integer dim = 0) {
  return stack(tensors.items, dim);
}

/// Views of consecutive parts along `dim`, whose `sizes` add up to the whole.
template <Operand X>
std::vector<X> split(const X& input, const std::vector<std::int64_t>& sizes, Integer dim = 0) {
  const std::int64_t whole = detail::size_to_split("split", input, dim);
  std::vector<X> parts;
  parts.reserve(sizes.size());
  std::int64_t at = 0;
  for (const std::int64_t size : sizes) {
    detail::check(size >= 0 && size <= whole - at, "split: a part of size ", size, " from ", at,
                  " does not fit dimension ", dim, " of shape ", input.shape());
    parts.push_back(narrow(input, dim, at, size));
    at += size;
  }
  detail::check(at == whole, "split: the sizes add up to ", at, ", but dimension ", dim,
                " of shape ", input.shape(), " has ", whole);
  return parts;
}

// Without this, a list of one size would be taken for a plain size.
template <Operand X>
std::vector<X> split(const X& input, std::initializer_list<std::int64_t> sizes, Integer dim = 0) {
  return split(input, std::vector<std::int64_t>(sizes), dim);
}

/// Views of parts of `size` along `dim`; the last may be smaller.
template <Operand X>
std::vector<X> split(const X& input, Integer size, Integer dim = 0) {
  const std::int64_t whole = detail::size_to_split("split", input, dim);
  detail::check(size > 0 || (size == 0 && whole == 0), "split: size ", size, " must be positive");
  if (whole == 0) return {input};
  std::vector<std::int64_t> sizes(static_cast<std::size_t>(whole / size), size);
  if (whole % size > 0) sizes.push_back(whole % size);
  return split(input, sizes, dim);
}

/// Views of at most `chunks` parts of one size along `dim`; the last may be smaller.
template <Operand X>
std::vector<X> chunk(const X& input, Integer chunks, Integer dim = 0) {
  const std::int64_t whole = detail::size_to_split("chunk", input, dim);
  detail::check(chunks > 0, "chunk: the number of chunks, ", chunks, ", must be positive");
  if (whole == 0) return std::vector<X>(static_cast<std::size_t>(chunks), input);
  return split(input, (whole - 1) / chunks + 1, dim);
}

}  // namespace tinytensor
