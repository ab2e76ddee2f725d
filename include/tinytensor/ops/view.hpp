// Ops that show the same elements under another shape.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "tinytensor/ops/map.hpp"

namespace tinytensor {
namespace detail {

/// A view if the strides allow one, and otherwise a copy. The element counts are equal.
template <class T>
TINYTENSOR_NOINLINE Tensor<T> reshaped(const Tensor<T>& x, const Shape& shape) {
  if (const auto strides = reshaped_strides(raw(x).shape, raw(x).strides, shape)) {
    return view(x, shape, *strides);
  }
  return view(row_major(x), shape, row_major_strides(shape));
}

/// `order` is a permutation of the dimensions, none negative.
template <class T>
TINYTENSOR_NOINLINE Tensor<T> permuted(const Tensor<T>& x, const Shape& order) {
  Shape shape;
  Shape strides;
  for (const Index d : order) {
    shape.push_back(raw(x).shape[d]);
    strides.push_back(raw(x).strides[d]);
  }
  return view(x, shape, strides);
}

inline Shape inverse_permutation(const Shape& order) {
  Shape inverse = order;
  for (int d = 0; d < order.rank(); ++d) inverse[order[d]] = d;
  return inverse;
}

/// One bit for each dimension in `dims`, which must be distinct.
TINYTENSOR_NOINLINE inline unsigned dimension_bits(std::string_view op, const Shape& dims,
                                                   const Shape& shape) {
  unsigned bits = 0;
  for (const Index dim : dims) {
    const unsigned bit = 1U << static_cast<unsigned>(wrap_dim(op, dim, shape));
    check((bits & bit) == 0, op, ": dimension ", dim, " appears twice in ", dims);
    bits |= bit;
  }
  return bits;
}

constexpr bool has_bit(unsigned bits, Index dim) {
  return ((bits >> static_cast<unsigned>(dim)) & 1U) != 0;
}

/// A list of dimensions as PyTorch takes it: a lone one needs no brackets.
inline std::string dims_literal(const Shape& dims) {
  return dims.rank() == 1 ? text(dims[0]) : text(dims);
}

/// The rule of every op that keeps the elements in their order.
struct ReshapesBack {
  template <class T>
  static void backward(Backward<T>& op) {
    op.give(0, reshape(op.grad, op.shape(0)));
  }
};

struct Reshape : ReshapesBack {
  static constexpr OpType type = OpType::reshape;
  Shape wanted;

  [[nodiscard]] std::string torch() const { return text("{0}.reshape(", wanted, ')'); }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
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
    check(shape.numel() == x.numel(), "reshape: the ", x.numel(), " elements of shape ",
          raw(x).shape, " do not fit shape ", wanted);
    return reshaped(x, shape);
  }
};

struct Flatten : ReshapesBack {
  static constexpr OpType type = OpType::flatten;
  Index start_dim;
  Index end_dim;

  [[nodiscard]] std::string torch() const {
    return text("torch.flatten({0}, ", start_dim, keyword("end_dim", end_dim, -1), ')');
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    const Shape shape = x.dim() == 0 ? Shape{1} : x.shape();
    const int first = wrap_dim("flatten", start_dim, shape);
    const int last = wrap_dim("flatten", end_dim, shape);
    check(first <= last, "flatten: start_dim ", start_dim, " comes after end_dim ", end_dim,
          " in shape ", shape);
    const Shape others = joined(part(shape, 0, first), part(shape, last + 1, shape.rank()));
    return reshaped(x, inserted(others, first, part(shape, first, last + 1).numel()));
  }
};

struct Squeeze : ReshapesBack {
  static constexpr OpType type = OpType::squeeze;
  bool everywhere;
  Shape dims;

  [[nodiscard]] std::string torch() const {
    return text("{0}.squeeze(", everywhere ? "" : dims_literal(dims), ')');
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    const unsigned chosen = everywhere ? ~0U : dimension_bits("squeeze", dims, x.shape());
    Shape shape;
    for (int d = 0; d < x.dim(); ++d) {
      if (x.size(d) != 1 || !has_bit(chosen, d)) shape.push_back(x.size(d));
    }
    return reshaped(x, shape);
  }
};

struct Unsqueeze : ReshapesBack {
  static constexpr OpType type = OpType::unsqueeze;
  Index dim;

  [[nodiscard]] std::string torch() const { return text("{0}.unsqueeze(", dim, ')'); }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    check(dim >= -x.dim() - 1 && dim <= x.dim(), "unsqueeze: dimension ", dim,
          " is out of range for shape ", raw(x).shape);
    return reshaped(x, inserted(x.shape(), static_cast<int>(dim < 0 ? dim + x.dim() + 1 : dim), 1));
  }
};

struct Transpose {
  static constexpr OpType type = OpType::transpose;
  Index dim0;
  Index dim1;

  [[nodiscard]] std::string torch() const { return text("{0}.transpose(", dim0, ", ", dim1, ')'); }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    Shape shape = x.shape();
    Shape strides = x.strides();
    const int a = wrap_dim("transpose", dim0, shape);
    const int b = wrap_dim("transpose", dim1, shape);
    if (a == b) return x;
    std::swap(shape[a], shape[b]);
    std::swap(strides[a], strides[b]);
    return view(x, shape, strides);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    op.give(0, transpose(op.grad, dim0, dim1));
  }
};

struct Permute {
  static constexpr OpType type = OpType::permute;
  Shape dims;

  [[nodiscard]] std::string torch() const { return text("{0}.permute(", dims, ')'); }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    check(dims.rank() == x.dim(), "permute: ", dims, " must list each dimension of shape ",
          raw(x).shape, " once");
    dimension_bits("permute", dims, x.shape());
    return permuted(x, dims);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    op.give(0, permute(op.grad, inverse_permutation(dims)));
  }
};

/// Sums a gradient over the dimensions along which `shape` was broadcast.
template <class T>
TINYTENSOR_NOINLINE Variable<T> sum_to(const Variable<T>& gradient, const Shape& shape) {
  const Shape full = gradient.shape();
  if (full == shape) return gradient;
  const int extra = full.rank() - shape.rank();
  Dims dims;
  for (int d = 0; d < full.rank(); ++d) {
    if (full[d] != (d < extra ? 1 : shape[d - extra])) dims.push_back(d);
  }
  const Variable<T> total = dims.empty() ? gradient : sum(gradient, dims);
  if (grad_mode()) return reshape(total, shape);
  return reshaped(total.value(), shape);
}

struct Expand {
  static constexpr OpType type = OpType::expand;
  Shape wanted;

  [[nodiscard]] std::string torch() const { return text("{0}.expand(", wanted, ')'); }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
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

  template <class T>
  static void backward(Backward<T>& op) {
    op.give(0, sum_to(op.grad, op.shape(0)));
  }
};

struct Repeat {
  static constexpr OpType type = OpType::repeat;
  Shape counts;

  [[nodiscard]] std::string torch() const { return text("{0}.repeat(", counts, ')'); }

  // One dimension at a time, seen as [before, count, rest], so that the rank never doubles.
  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    check(counts.rank() >= x.dim(), "repeat: ", counts, " has fewer dimensions than ",
          raw(x).shape);
    check_shape("repeat", counts);
    Shape shape = padded(x.shape());
    Tensor<T> out = reshaped(x, shape);
    for (int d = shape.rank() - 1; d >= 0; --d) {
      if (counts[d] == 1) continue;
      const Shape three = split(shape, d, counts[d]);
      out = row_major(Expand{three}.forward(reshaped(out, replaced(three, 1, 1))));
      shape[d] *= counts[d];
    }
    out = reshaped(out, shape);
    return raw(out).storage == raw(x).storage ? out.clone() : out;
  }

  template <class T>
  void backward(Backward<T>& op) const {
    const Shape source = padded(op.shape(0));
    Shape shape = op.grad.shape();
    Variable<T> gradient = op.grad;
    for (int d = 0; d < shape.rank(); ++d) {
      if (counts[d] == 1) continue;
      shape[d] = source[d];
      gradient = sum(reshape(gradient, split(shape, d, counts[d])), 1);
    }
    op.give(0, reshape(gradient, op.shape(0)));
  }

  [[nodiscard]] Shape padded(const Shape& shape) const {
    return joined(filled(counts.rank() - shape.rank(), 1), shape);
  }

  static Shape split(const Shape& shape, int dim, Index count) {
    return {part(shape, 0, dim).numel(), count, part(shape, dim, shape.rank()).numel()};
  }
};

}  // namespace detail

/// The same elements in row-major order under `shape`, of which one size may be -1.
template <Operand X>
X reshape(const X& input, const Shape& shape) {
  return detail::apply(detail::Reshape{{}, shape}, input);
}

/// Merges dimensions `start_dim` to `end_dim` into one.
template <Operand X>
X flatten(const X& input, Integer start_dim = 0, Integer end_dim = -1) {
  return detail::apply(detail::Flatten{{}, start_dim, end_dim}, input);
}

/// Drops every dimension of size 1.
template <Operand X>
X squeeze(const X& input) {
  return detail::apply(detail::Squeeze{{}, true, {}}, input);
}

/// Drops those of `dims` that have size 1.
template <Operand X>
X squeeze(const X& input, const Dims& dims) {
  return detail::apply(detail::Squeeze{{}, false, dims}, input);
}

/// This could mean every dimension or none. For every one, write `squeeze(input)`.
void squeeze(const Operand auto& input, detail::EmptyBraces dims) = delete;

/// Inserts a dimension of size 1.
template <Operand X>
X unsqueeze(const X& input, Integer dim) {
  return detail::apply(detail::Unsqueeze{{}, dim}, input);
}

/// A view with two dimensions swapped.
template <Operand X>
X transpose(const X& input, Integer dim0, Integer dim1) {
  return detail::apply(detail::Transpose{dim0, dim1}, input);
}

/// A view whose dimension `i` is the input's `dims[i]`.
template <Operand X>
X permute(const X& input, const Shape& dims) {
  return detail::apply(detail::Permute{dims}, input);
}

/// A broadcast view; a size of -1 keeps the input's.
template <Operand X>
X expand(const X& input, const Shape& shape) {
  return detail::apply(detail::Expand{shape}, input);
}

/// A copy tiled `counts[i]` times along dimension `i`.
template <Operand X>
X repeat(const X& input, const Shape& counts) {
  return detail::apply(detail::Repeat{counts}, input);
}

}  // namespace tinytensor
