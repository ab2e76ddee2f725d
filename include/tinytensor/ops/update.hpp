// Compound assignment, and methods such as `add_`: an op's result takes the place of its input.
//
// The result is either written over the target's elements, or the target, a named Variable, is
// rebound to the result's node. Only rebinding carries a gradient.
#pragma once

#include <concepts>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/in_place.hpp"
#include "tinytensor/ops/promotion.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor {
namespace detail {

/// Throws if `target` is a leaf that needs a gradient, and gradients are being recorded. Null
/// stands for a Tensor.
void check_not_learning(std::string_view op, const Node* target);

/// Whether a write of `value` into a named Variable rebinds it. It does if either needs a gradient,
/// or if a recorded op made the target. But it never does if another Variable refers to the target,
/// or if that is a view of a value that is still there, since these would not see the change.
bool write_rebinds(std::string_view op, const NodeHandle& target, const AnyOperand& value);

/// Throws if a gradient would be lost by writing `value` over the elements of `target`.
void check_no_gradient(std::string_view op, const AnyOperand& target, const AnyOperand& value);

template <class X, class Result>
void check_result_fits(std::string_view op, const X& target, const Result& result) {
  static_assert(OperandLike<Result, X>,
                "the result has another element type than the target, as for integers and a "
                "fraction; cast the target, or give the result a name of its own");
  check(result.shape() == target.shape(), op, ": the result has shape ", result.shape(),
        ", and cannot take the place of the target, of shape ", target.shape());
}

template <class X, class Result>
X& update_in_place(std::string_view op, X& target, const Result& result) {
  check_result_fits(op, target, result);
  if constexpr (IsVariable<X>) {
    if (write_rebinds(op, Access::inside(target), result)) {
      return target = stored_like(result, target);
    }
  }
  check_no_gradient(op, target, result);
  overwrite_with(op, AnyOperand(target).value(), AnyOperand(result).value());
  return target;
}

template <class X, class Result>
Result update_temporary(std::string_view op, X& target, [[maybe_unused]] bool seen_elsewhere,
                        const Result& result) {
  if constexpr (!std::same_as<X, Result>) {
    check_result_fits(op, target, result);
    if (!seen_elsewhere) return result;
  }
  update_in_place(op, target, result);
  // A second handle would bar the next write of `f(x).relu_().mul_(2)`.
  if constexpr (IsVariable<X>) return std::move(target);
  return target;
}

/// `X` is a reference for a named target, and none for a temporary such as `x[0]` or `w.grad()`.
template <class X, class Result>
decltype(auto) assign_compound(std::string_view op, X&& target, const Result& result) {
  if constexpr (!std::is_lvalue_reference_v<X>) {
    check_result_fits(op, target, result);
    std::forward<X>(target) = result;
  } else {
    if constexpr (IsVariable<std::remove_reference_t<X>>) {
      if (grad_mode()) {
        check_result_fits(op, target, result);
        check_not_learning(op, node_of(target).get());
        return target = stored_like(result, target);
      }
    }
    return update_in_place(op, target, result);
  }
}

}  // namespace detail

// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define TINYTENSOR_COMPOUND(compound, symbol)                                                  \
  template <class Target, class Other>                                                         \
  requires Operand<std::remove_cvref_t<Target>> &&                                             \
           requires(const std::remove_cvref_t<Target>& a, const Other& b) { a symbol b; }      \
  decltype(auto) operator compound(Target&& target, const Other& other) {                      \
    const auto result = target symbol other;                                                   \
    return detail::assign_compound(#compound, std::forward<Target>(target), result);           \
  }
// NOLINTEND(bugprone-macro-parentheses)

/// On a Tensor, and under a `NoGradGuard`, these write in place. Otherwise they rebind a Variable
/// to the result, and throw if it is a leaf that needs a gradient.
TINYTENSOR_COMPOUND(+=, +)
TINYTENSOR_COMPOUND(-=, -)
TINYTENSOR_COMPOUND(*=, *)
TINYTENSOR_COMPOUND(/=, /)
TINYTENSOR_COMPOUND(%=, %)
TINYTENSOR_COMPOUND(&=, &)
TINYTENSOR_COMPOUND(|=, |)
// clang-format on

#undef TINYTENSOR_COMPOUND

/// Sets every element of `target` to zero.
template <Operand X>
void zero_(const X& target) {
  const auto& tensor = detail::outside_graph("zero_", target);
  detail::overwrite_with("zero_", tensor, detail::raw(zeros<ElementOf<X>>({}, tensor.device())));
}

/// Draws each element of `target` uniformly between `from` and `to`.
template <FloatingOperand X>
void uniform_(const X& target, double from = 0, double to = 1,
              Generator& generator = default_generator()) {
  const auto& tensor = detail::outside_graph("uniform_", target);
  detail::check(from <= to, "uniform_: from ", from, " is above to ", to);
  const auto drawn = rand<ElementOf<X>>(tensor.shape, generator);
  detail::overwrite_with("uniform_", tensor, detail::raw(drawn * (to - from) + from));
}

/// Sets each element of `target` to 1 with probability `p`, and otherwise to 0.
template <Operand X>
void bernoulli_(const X& target, double p = 0.5, Generator& generator = default_generator()) {
  const auto& tensor = detail::outside_graph("bernoulli_", target);
  detail::check(p >= 0 && p <= 1, "bernoulli_: the probability ", p, " is not from 0 to 1");
  using Real = std::conditional_t<Floating<ElementOf<X>>, ElementOf<X>, float>;
  const auto drawn = cast<ElementOf<X>>(rand<Real>(tensor.shape, generator) < p);
  detail::overwrite_with("bernoulli_", tensor, detail::raw(drawn));
}

/// Draws each element of `target` from a normal distribution.
template <FloatingOperand X>
void normal_(const X& target, double mean = 0, double deviation = 1,
             Generator& generator = default_generator()) {
  const auto& tensor = detail::outside_graph("normal_", target);
  detail::check(deviation >= 0, "normal_: the deviation ", deviation, " is negative");
  const auto drawn = randn<ElementOf<X>>(tensor.shape, generator);
  detail::overwrite_with("normal_", tensor, detail::raw(drawn * deviation + mean));
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/update.ipp"
#endif
