// Ops that depend on the order along a dimension: flip, cumsum, cumprod and topk.
#pragma once

#include <cstdint>
#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/gather.hpp"
#include "tinytensor/ops/values_and_indices.hpp"

namespace tinytensor {
namespace detail {

struct Flip {
  static constexpr OpType type = OpType::flip;
  static constexpr OpTraits traits{.moves_data = true};
  Shape dims;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

struct Cumsum {
  static constexpr OpType type = OpType::cumsum;
  Index dim;

  [[nodiscard]] std::string torch() const;
  template <Numeric T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& /*op*/) {}
  template <Floating T>
  void backward(Backward<T>& op) const;
};

struct Cumprod {
  static constexpr OpType type = OpType::cumprod;
  Index dim;

  [[nodiscard]] std::string torch() const;
  template <Numeric T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
  template <class T>
  void give_with_ops(Backward<T>& op) const;
};

/// The indices of `topk`.
struct TopIndices {
  static constexpr OpType type = OpType::topk;
  Index count;
  Index dim;
  bool largest;

  [[nodiscard]] std::string torch() const;
  template <Numeric T>
  Tensor<Index> forward(const Tensor<T>& x) const;
};

}  // namespace detail

/// A copy with the order reversed along `dims`.
template <Operand X>
X flip(const X& input, const Dims& dims) {
  return detail::apply(detail::Flip{dims}, input);
}

/// The running sum along `dim`. Bools are counted, as int64.
template <Operand X>
auto cumsum(const X& input, Integer dim) {
  return detail::apply(detail::Cumsum{dim}, detail::as_summed(input));
}

/// The running product along `dim`. Integers wrap around.
template <NumericOperand X>
auto cumprod(const X& input, Integer dim) {
  return detail::apply(detail::Cumprod{dim}, detail::as_summed(input));
}

/// The `k` largest or smallest elements along `dim`, best first, and their positions. NaN is the
/// largest, and ties go to the first. They are sorted even where PyTorch's last argument allows
/// any order.
template <NumericOperand X>
ValuesAndIndices<X> topk(const X& input, Integer k, Integer dim = -1, Flag largest = true,
                         Flag /*sorted*/ = true) {
  const auto indices = detail::apply(detail::TopIndices{k, dim, largest}, input);
  return {gather(input, dim, indices), indices};
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/order.ipp"
#endif
