// PyTorch's second names for ops, and the calls that mean another op.
#pragma once

#include <initializer_list>
#include <vector>

#include "tinytensor/ops/join.hpp"
#include "tinytensor/ops/nonzero.hpp"
#include "tinytensor/ops/promotion.hpp"

namespace tinytensor {

// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define TINYTENSOR_ALIAS(alias, name)  \
  template <class A, class B>          \
  requires Operand<A> || Operand<B>    \
  auto alias(const A& a, const B& b) -> decltype(name(a, b)) { return name(a, b); }

#define TINYTENSOR_ALIAS_OF_CAT(alias)                                                         \
  template <Operand X>                                                                         \
  X alias(const std::vector<X>& tensors, Integer dim = 0) { return cat(tensors, dim); }        \
  template <Operand X>                                                                         \
  X alias(std::initializer_list<X> tensors, Integer dim = 0) { return cat(tensors, dim); }     \
  template <Floating T = float>                                                                \
  Variable<T> alias(const Variables<T>& tensors, Integer dim = 0) { return cat(tensors.items, dim); }
// NOLINTEND(bugprone-macro-parentheses)

/// The long names of comparisons and arithmetic.
TINYTENSOR_ALIAS(greater, gt)
TINYTENSOR_ALIAS(greater_equal, ge)
TINYTENSOR_ALIAS(less, lt)
TINYTENSOR_ALIAS(less_equal, le)
TINYTENSOR_ALIAS(not_equal, ne)
TINYTENSOR_ALIAS(multiply, mul)
TINYTENSOR_ALIAS(divide, div)
TINYTENSOR_ALIAS(subtract, sub)

/// `cat`, for tensors of one element type.
TINYTENSOR_ALIAS_OF_CAT(concat)
TINYTENSOR_ALIAS_OF_CAT(concatenate)
// clang-format on

#undef TINYTENSOR_ALIAS_OF_CAT
#undef TINYTENSOR_ALIAS

/// `maximum(a, b)`.
template <Operand A, Operand B>
requires NumericOperand<A> || NumericOperand<B>
auto max(const A& a, const B& b) { return maximum(a, b); }

/// `minimum(a, b)`.
template <Operand A, Operand B>
requires NumericOperand<A> || NumericOperand<B>
auto min(const A& a, const B& b) { return minimum(a, b); }

/// `nonzero(input)`.
template <Operand X>
auto argwhere(const X& input) {
  return nonzero(input);
}

}  // namespace tinytensor
