// The largest and smallest elements, and where they are.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>

#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {

/// What `max`, `min` and `topk` return along a dimension.
template <Operand X>
struct ValuesAndIndices {
  /// The chosen elements. Their gradient goes to the positions that they came from.
  X values;
  /// The position of each along the dimension, in the shape of `values`.
  std::conditional_t<detail::IsTensor<X>, Tensor<std::int64_t>, Variable<std::int64_t>> indices;
};

namespace detail {

template <class Order>
constexpr OpType by_order(OpType largest, OpType smallest) {
  return std::same_as<Order, kernel::Largest> ? largest : smallest;
}

inline void check_not_empty(std::string_view op, const Reduction& over, const Shape& shape) {
  check(over.count(op, shape) > 0, op, ": shape ", shape, " has no element to choose");
}

/// `amax` and `amin`, and `max` and `min` of a whole tensor. Ties share the gradient equally.
template <class Order>
struct Extreme {
  OpType type;
  Reduction over;

  [[nodiscard]] std::string torch() const { return over.spell(to_string(type)); }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    check_not_empty(to_string(type), over, x.shape());
    return over.run<Order>(to_string(type), x);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    const Tensor<T> x = op.input(0).value();
    const Tensor<T> best = over.kept(op.output().value(), x.shape());
    const Variable<T> grad = over.kept(op.grad, x.shape());
    if (type == OpType::amax || type == OpType::amin) {
      const Tensor<T> ties = cast<T>(x == best);
      return op.give(0, grad / sum(ties, over.dims, true) * ties);
    }
    // Over a whole tensor, PyTorch counts the NaNs as ties.
    const Tensor<bool> tied = where(ne(x, x), true, x == best);
    op.give(0, where(tied, grad / sum(cast<T>(tied)), 0));
  }
};

/// `argmax` and `argmin`. With no dimension, the position is in the flattened tensor.
template <class Order>
struct BestIndex {
  static constexpr OpType type = by_order<Order>(OpType::argmax, OpType::argmin);
  std::optional<Index> dim;
  bool keepdim;

  [[nodiscard]] std::string torch() const {
    return text("torch.", to_string(type), "({0}", dim ? text(", dim=", *dim) : "",
                keyword("keepdim", keepdim, false), ')');
  }

  template <class T>
  Tensor<Index> forward(const Tensor<T>& x) const {
    constexpr std::string_view name = to_string(type);
    const Shape shape = x.shape();
    const Reduction over{dim ? Shape{*dim} : Shape{}, keepdim};
    check_not_empty(name, over, shape);
    const auto extent = dim ? kernel::Extent::around(shape, wrap_dim(name, *dim, shape))
                            : kernel::Extent{1, x.numel(), 1};
    Tensor<Index> out = empty<Index>(over.result_shape(name, shape, keepdim), x.device());
    launch(x.device(), kernel::FindBest<T, Order>{out.mutable_data(), row_major(x).data(), extent});
    return out;
  }
};

/// The values of `max` and `min` along a dimension. The first of a tie takes the whole gradient.
template <class Order>
struct BestAlong {
  static constexpr OpType type = by_order<Order>(OpType::max, OpType::min);
  Index dim;
  bool keepdim;

  [[nodiscard]] Reduction over() const { return {{dim}, keepdim}; }
  [[nodiscard]] std::string torch() const { return over().spell(to_string(type)) + ".values"; }

  template <class T>
  Tensor<T> forward(const Tensor<T>& x) const {
    return Extreme<Order>{type, over()}.forward(x);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    const Tensor<T> x = op.input(0).value();
    const Tensor<Index> winners = BestIndex<Order>{dim, true}.forward(x);
    op.give(0, scatter_add(zeros_like(x), dim, winners, over().kept(op.grad, x.shape())));
  }
};

template <class Order, class X>
ValuesAndIndices<X> best_along(const X& x, Index dim, bool keepdim) {
  return {detail::apply(BestAlong<Order>{dim, keepdim}, x),
          detail::apply(BestIndex<Order>{dim, keepdim}, x)};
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
