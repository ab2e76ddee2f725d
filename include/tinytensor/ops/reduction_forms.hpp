// Further reductions: counts, products, those that skip NaN, and those with two results.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/copy.hpp"
#include "tinytensor/ops/extremes.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/order.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/statistics.hpp"
#include "tinytensor/ops/support/dimensions.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {

/// What `aminmax` returns.
template <Operand X>
struct MinAndMax {
  /// The result of `amin`.
  X min;
  /// The result of `amax`.
  X max;
};

namespace detail {

struct Nansum {
  static constexpr OpType type = OpType::nansum;
  static constexpr OpTraits traits{.sums = Sums::always};
  Reduction over;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

}  // namespace detail

/// How many elements are not zero, over `dims` or over everything.
template <Operand X>
auto count_nonzero(const X& input, const Dims& dims = {}) {
  return sum(cast<bool>(input), dims);
}

/// Whether any element is not zero, over `dims` or over everything.
template <Operand X>
auto any(const X& input, const Dims& dims = {}, Flag keepdim = false) {
  return gt(sum(cast<bool>(input), dims, keepdim), 0);
}

/// Whether no element is zero, over `dims` or over everything.
template <Operand X>
auto all(const X& input, const Dims& dims = {}, Flag keepdim = false) {
  return eq(sum(logical_not(cast<bool>(input)), dims, keepdim), 0);
}

/// The product along `dim`. Bools count as int64, and integers wrap around.
template <Operand X>
auto prod(const X& input, Integer dim, Flag keepdim = false) {
  TINYTENSOR_AS_ONE_OP(prod, input, dim, keepdim);
  if constexpr (!FloatingOperand<X> && !OperandOf<X, std::int64_t>) {
    return prod(cast<std::int64_t>(input), dim, keepdim);
  } else {
    if (detail::length_along("prod", input.shape(), dim) == 0) return sum(input, dim, keepdim) + 1;
    X running = cumprod(input, dim);
    if (input.dim() == 0) return running;
    // The copy lets the other running products be freed.
    return clone(keepdim ? narrow(running, dim, -1, 1) : select(running, dim, -1));
  }
}

/// The product of all the elements.
template <Operand X>
auto prod(const X& input) {
  TINYTENSOR_AS_ONE_OP(prod, input);
  return prod(flatten(input), 0);
}

/// `sum`, with each NaN taken for zero.
template <Operand X>
auto nansum(const X& input, const Dims& dims = {}, Flag keepdim = false) {
  if constexpr (FloatingOperand<X>) {
    return detail::apply(detail::Nansum{{dims, keepdim}}, input);
  } else {
    return sum(input, dims, keepdim);
  }
}

/// The mean of the elements that are not NaN.
template <FloatingOperand X>
X nanmean(const X& input, const Dims& dims = {}, Flag keepdim = false) {
  TINYTENSOR_AS_ONE_OP(nanmean, input, dims, keepdim);
  return nansum(input, dims, keepdim) / cast<ElementOf<X>>(sum(eq(input, input), dims, keepdim));
}

/// `amin` and `amax`, along `dim` or over everything.
template <NumericOperand X>
MinAndMax<X> aminmax(const X& input, std::optional<Integer> dim = {}, Flag keepdim = false) {
  const Dims dims = dim ? Dims{*dim} : Dims{};
  return {amin(input, dims, keepdim), amax(input, dims, keepdim)};
}

/// `var`, and then `mean`.
template <FloatingOperand X>
std::pair<X, X> var_mean(const X& input, const Dims& dims = {}, const VarOptions& options = {}) {
  return {var(input, dims, options), mean(input, dims, options.keepdim)};
}

/// `std`, and then `mean`.
template <FloatingOperand X>
std::pair<X, X> std_mean(const X& input, const Dims& dims = {}, const VarOptions& options = {}) {
  return {tinytensor::std(input, dims, options), mean(input, dims, options.keepdim)};
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/reduction_forms.ipp"
#endif
