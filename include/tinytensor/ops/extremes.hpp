// The largest and smallest elements, and where they are.
#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <string_view>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/backend/reduce.hpp"
#include "tinytensor/ops/reduction.hpp"
#include "tinytensor/ops/values_and_indices.hpp"

namespace tinytensor {

namespace detail {

template <class Order>
constexpr OpType by_order(OpType largest, OpType smallest) {
  return std::same_as<Order, kernel::Largest> ? largest : smallest;
}

void check_not_empty(std::string_view op, const Reduction& over, const AnyOperand& x);

/// `amax` and `amin`, and `max` and `min` of a whole tensor. Ties share the gradient equally.
template <class Order>
struct Extreme {
  OpType type;
  Reduction over;

  [[nodiscard]] std::string torch() const;
  template <Numeric T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

/// `argmax` and `argmin`. With no dimension, the position is in the flattened tensor.
template <class Order>
struct BestIndex {
  static constexpr OpType type = by_order<Order>(OpType::argmax, OpType::argmin);
  std::optional<Index> dim;
  bool keepdim;

  [[nodiscard]] std::string torch() const;
  template <Numeric T>
  Tensor<Index> forward(const Tensor<T>& x) const;
};

/// The values of `max` and `min` along a dimension. The first of a tie takes the whole gradient.
template <class Order>
struct BestAlong {
  static constexpr OpType type = by_order<Order>(OpType::max, OpType::min);
  Index dim;
  bool keepdim;
  /// Where the values are, if the caller has found that already. `forward` takes it, so that a
  /// replay on another input searches anew.
  RawTensor found{};
  RawTensor winners{};

  [[nodiscard]] Reduction over() const { return {{dim}, keepdim}; }
  [[nodiscard]] std::string torch() const;
  template <Numeric T>
  Tensor<T> forward(const Tensor<T>& x);
  void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

template <class Order, class X>
ValuesAndIndices<X> best_along(const X& x, Index dim, bool keepdim) {
  BestAlong<Order> op{dim, keepdim};
  check_not_empty(to_string(op.type), op.over(), x);
  const auto indices = detail::apply(BestIndex<Order>{dim, keepdim}, x);
  op.found = raw(value_of(indices));
  return {detail::apply(op, x), indices};
}

}  // namespace detail

/// The largest element. Ties share the gradient equally.
template <NumericOperand X>
X max(const X& input) {
  return detail::apply(detail::Extreme<detail::kernel::Largest>{OpType::max, {}}, input);
}

/// The smallest element. Ties share the gradient equally.
template <NumericOperand X>
X min(const X& input) {
  return detail::apply(detail::Extreme<detail::kernel::Smallest>{OpType::min, {}}, input);
}

/// The largest elements along `dim`, and their positions. Ties go to the first.
template <NumericOperand X>
ValuesAndIndices<X> max(const X& input, Integer dim, Flag keepdim = false) {
  return detail::best_along<detail::kernel::Largest>(input, dim, keepdim);
}

/// The smallest elements along `dim`, and their positions. Ties go to the first.
template <NumericOperand X>
ValuesAndIndices<X> min(const X& input, Integer dim, Flag keepdim = false) {
  return detail::best_along<detail::kernel::Smallest>(input, dim, keepdim);
}

/// This would reduce dimension 0. Use `clamp` or `relu` for a bound.
void max(const Operand auto& input, std::floating_point auto bound) = delete;
/// This would reduce dimension 0. Use `clamp` for a bound.
void min(const Operand auto& input, std::floating_point auto bound) = delete;

/// The largest elements over `dims`, or over everything. Ties share the gradient equally.
template <NumericOperand X>
X amax(const X& input, const Dims& dims = {}, Flag keepdim = false) {
  return detail::apply(detail::Extreme<detail::kernel::Largest>{OpType::amax, {dims, keepdim}},
                       input);
}

/// The smallest elements over `dims`, or over everything. Ties share the gradient equally.
template <NumericOperand X>
X amin(const X& input, const Dims& dims = {}, Flag keepdim = false) {
  return detail::apply(detail::Extreme<detail::kernel::Smallest>{OpType::amin, {dims, keepdim}},
                       input);
}

/// The position of the first largest element along `dim`, or in the flattened tensor.
template <NumericOperand X>
auto argmax(const X& input, std::optional<Integer> dim = {}, Flag keepdim = false) {
  return detail::apply(detail::BestIndex<detail::kernel::Largest>{dim, keepdim}, input);
}

/// The position of the first smallest element along `dim`, or in the flattened tensor.
template <NumericOperand X>
auto argmin(const X& input, std::optional<Integer> dim = {}, Flag keepdim = false) {
  return detail::apply(detail::BestIndex<detail::kernel::Smallest>{dim, keepdim}, input);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/extremes.ipp"
#endif
