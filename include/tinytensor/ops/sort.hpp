// Sorting, and the ops that choose elements by their rank along a dimension.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/copy.hpp"
#include "tinytensor/ops/extremes.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/reduction_forms.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/support/dimensions.hpp"
#include "tinytensor/ops/values_and_indices.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {

/// The options of `sort` and `argsort`.
struct SortOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The dimension to sort along.
  std::int64_t dim = -1;
  /// Puts the largest first.
  bool descending = false;
  /// Changes nothing: equal elements always keep their order.
  bool stable = false;
};

namespace detail {

struct Argsort {
  static constexpr OpType type = OpType::argsort;
  Index dim;
  bool descending;

  [[nodiscard]] std::string torch() const;
  template <Numeric T>
  Tensor<Index> forward(const Tensor<T>& x) const;
};

/// `median` of a whole tensor. Ties share the gradient equally.
struct Median {
  static constexpr OpType type = OpType::median;

  static std::string torch();
  template <Numeric T>
  static Tensor<T> forward(const Tensor<T>& x);
  static void reads(Reads& op);
  template <Floating T>
  static void backward(Backward<T>& op);
};

/// The indices of `cummax` and `cummin`.
struct RunningBestIndices {
  OpType type;
  Index dim;

  [[nodiscard]] std::string torch() const;
  template <Numeric T>
  Tensor<Index> forward(const Tensor<T>& x) const;
};

/// Runs an op that gives positions along `op.dim`. Bools rank as 0 and 1.
template <class Op, class X>
auto positions_by(const Op& op, const X& x) {
  if constexpr (OperandOf<X, bool>) {
    return detail::apply(op, cast<Index>(x));
  } else {
    return detail::apply(op, x);
  }
}

template <class Op, class X>
ValuesAndIndices<X> elements_by(const Op& op, const X& x) {
  const auto indices = detail::positions_by(op, x);
  return {gather(x, op.dim, indices), indices};
}

/// Where the element is that `smaller` others come before. `dim` stays, with size 1.
template <class X>
auto position_of_rank(const X& x, Index dim, Index smaller) {
  const auto order = detail::apply(Argsort{dim, false}, x);
  // The copy lets the rest of the order be freed.
  return x.dim() == 0 ? order : tinytensor::clone(narrow(order, dim, smaller, 1));
}

template <class X, class Indices>
ValuesAndIndices<X> one_of_each_line(const X& x, Index dim, const Indices& position, bool keepdim) {
  const X values = gather(x, dim, position);
  if (keepdim) return {values, position};
  return {squeeze(values, dim), squeeze(position, dim)};
}

}  // namespace detail

/// The elements in order along `dim`, and the positions that they came from. NaN is the largest,
/// and equal elements keep their order.
template <Operand X>
ValuesAndIndices<X> sort(const X& input, Integer dim = -1, Flag descending = false) {
  return detail::elements_by(detail::Argsort{dim, descending}, input);
}

/// The same, with the arguments given by name.
template <Operand X>
ValuesAndIndices<X> sort(const X& input, const SortOptions& options) {
  return sort(input, options.dim, options.descending);
}

/// The indices of `sort`.
template <Operand X>
auto argsort(const X& input, Integer dim = -1, Flag descending = false) {
  return detail::positions_by(detail::Argsort{dim, descending}, input);
}

/// The same, with the arguments given by name.
template <Operand X>
auto argsort(const X& input, const SortOptions& options) {
  return argsort(input, options.dim, options.descending);
}

/// The values of `sort` along dimension 0.
template <Operand X>
X msort(const X& input) {
  return sort(input, 0).values;
}

/// The `k`th smallest elements along `dim`, counting from 1, and their positions.
template <NumericOperand X>
ValuesAndIndices<X> kthvalue(const X& input, Integer k, Integer dim = -1, Flag keepdim = false) {
  detail::check(k >= 1 && k <= detail::length_along("kthvalue", input.shape(), dim), "kthvalue: k ",
                k, " is out of range for dimension ", dim, " of shape ", input.shape());
  return detail::one_of_each_line(input, dim, detail::position_of_rank(input, dim, k - 1), keepdim);
}

/// The middle elements along `dim`, and their positions. Of two it takes the lower, and if there is
/// a NaN it takes that.
template <NumericOperand X>
ValuesAndIndices<X> median(const X& input, Integer dim, Flag keepdim = false) {
  const std::int64_t count = detail::length_along("median", input.shape(), dim);
  detail::check(count > 0, "median: shape ", input.shape(), " has no element to choose");
  auto position = detail::position_of_rank(input, dim, (count - 1) / 2);
  if constexpr (FloatingOperand<X>) {
    // `argmax` finds the first NaN.
    position = where(any(ne(input, input), dim, true), argmax(input, dim, true), position);
  }
  return detail::one_of_each_line(input, dim, position, keepdim);
}

/// The middle element of the whole tensor. Ties share the gradient equally.
template <NumericOperand X>
X median(const X& input) {
  return detail::apply(detail::Median{}, input);
}

/// The largest element so far along `dim`, and its position. Ties go to the last.
template <Operand X>
ValuesAndIndices<X> cummax(const X& input, Integer dim) {
  return detail::elements_by(detail::RunningBestIndices{OpType::cummax, dim}, input);
}

/// The smallest element so far along `dim`, and its position. Ties go to the last.
template <Operand X>
ValuesAndIndices<X> cummin(const X& input, Integer dim) {
  return detail::elements_by(detail::RunningBestIndices{OpType::cummin, dim}, input);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/sort.ipp"
#endif
