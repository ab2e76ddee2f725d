// Comparisons, which give bool, and the logic that combines them.
#pragma once

#include "tinytensor/formulas/compare.hpp"
#include "tinytensor/ops/elementwise.hpp"
#include "tinytensor/ops/operands.hpp"

namespace tinytensor {

/// Defines a comparison's function and its operator. Either side may be a number.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TINYTENSOR_COMPARISON(Formula, name, symbol)                                  \
  template <class A, class B>                                                         \
  requires Combinable<A, B>                                                           \
  auto name(const A& a, const B& b) { return detail::binary<detail::Formula>(a, b); } \
  template <class A, class B>                                                         \
  requires Combinable<A, B>                                                           \
  auto operator symbol(const A& a, const B& b) { return name(a, b); }
// NOLINTEND(bugprone-macro-parentheses)

/// Element-wise comparisons, as functions and as operators. They give bools.
TINYTENSOR_COMPARISON(Equal, eq, ==)
TINYTENSOR_COMPARISON(NotEqual, ne, !=)
TINYTENSOR_COMPARISON(Less, lt, <)
TINYTENSOR_COMPARISON(LessEqual, le, <=)
TINYTENSOR_COMPARISON(Greater, gt, >)
TINYTENSOR_COMPARISON(GreaterEqual, ge, >=)

#undef TINYTENSOR_COMPARISON

/// Where both masks hold, with broadcasting. Also `a & b`.
template <OperandOf<bool> A, OperandOf<bool> B>
auto logical_and(const A& a, const B& b) {
  return detail::binary<detail::LogicalAnd>(a, b);
}

/// Where either mask holds. Also `a | b`.
template <OperandOf<bool> A, OperandOf<bool> B>
auto logical_or(const A& a, const B& b) {
  return detail::binary<detail::LogicalOr>(a, b);
}

/// Where the mask does not hold. Also `~mask`.
template <OperandOf<bool> X>
X logical_not(const X& mask) {
  return detail::unary(detail::LogicalNot{}, mask);
}

/// `logical_and(a, b)`.
template <OperandOf<bool> A, OperandOf<bool> B>
auto operator&(const A& a, const B& b) {
  return logical_and(a, b);
}

/// `logical_or(a, b)`.
template <OperandOf<bool> A, OperandOf<bool> B>
auto operator|(const A& a, const B& b) {
  return logical_or(a, b);
}

/// `logical_not(mask)`.
template <OperandOf<bool> X>
X operator~(const X& mask) {
  return logical_not(mask);
}

}  // namespace tinytensor
