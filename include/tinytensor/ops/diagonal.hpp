// Reading and writing the diagonals of matrices.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/copy.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {
namespace detail {

struct Diagonal {
  static constexpr OpType type = OpType::diagonal;
  static constexpr OpTraits traits{.moves_data = true};
  Index offset;
  Index dim1;
  Index dim2;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;

  /// The view of `x`. Errors name `op`.
  [[nodiscard]] RawTensor of(std::string_view op, const RawTensor& x) const;
  /// The shape of the smallest square matrices whose diagonal has shape `diagonal`.
  [[nodiscard]] Shape embedded(const Shape& diagonal) const;
};

struct DiagonalScatter {
  static constexpr OpType type = OpType::diagonal_scatter;
  Diagonal place;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& source) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

}  // namespace detail

/// A view without `dim1` and `dim2`, whose last dimension is their diagonal: the main one, or the
/// one `offset` places above it.
template <Operand X>
X diagonal(const X& input, Integer offset = 0, Integer dim1 = 0, Integer dim2 = 1) {
  return detail::apply(detail::Diagonal{offset, dim1, dim2}, input);
}

/// A copy of `input` with `source` in place of a diagonal.
template <Operand X, OperandLike<X> Source>
auto diagonal_scatter(const X& input, const Source& source, Integer offset = 0, Integer dim1 = 0,
                      Integer dim2 = 1) {
  return detail::apply(detail::DiagonalScatter{{offset, dim1, dim2}}, input, source);
}

/// Square matrices over `dim1` and `dim2`, with the last dimension of `input` on a diagonal and
/// zeros elsewhere.
template <Operand X>
X diag_embed(const X& input, Integer offset = 0, Integer dim1 = -2, Integer dim2 = -1) {
  const Shape shape = detail::Diagonal{offset, dim1, dim2}.embedded(input.shape());
  const auto nothing = expand(zeros<ElementOf<X>>({}, input.device()), shape);
  return detail::stored_like(diagonal_scatter(nothing, input, offset, dim1, dim2), input);
}

/// For a vector, the matrix with it on a diagonal. For a matrix, a copy of that diagonal.
template <Operand X>
X diag(const X& input, Integer offset = 0) {
  detail::check(input.dim() == 1 || input.dim() == 2, "diag: shape ", input.shape(),
                " is neither a vector nor a matrix; use diagonal or diag_embed");
  return input.dim() == 1 ? diag_embed(input, offset) : clone(diagonal(input, offset));
}

/// The matrix with the flattened input on a diagonal.
template <Operand X>
X diagflat(const X& input, Integer offset = 0) {
  return diag_embed(flatten(input), offset);
}

/// The sum of a matrix's main diagonal.
template <Operand X>
auto trace(const X& input) {
  TINYTENSOR_AS_ONE_OP(trace, input);
  detail::check(input.dim() == 2, "trace: shape ", input.shape(), " is not a matrix");
  return sum(diagonal(input));
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/diagonal.ipp"
#endif
