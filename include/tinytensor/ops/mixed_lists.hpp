// `cat` and `stack` of a braced list whose items differ in type.
#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "tinytensor/core/refusal.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/join.hpp"

namespace tinytensor {
namespace detail {

/// Whether `X` has the highest element type among `Items`, and is a Variable if any of them is.
template <class X, class... Items>
concept CommonTo = ((OperandLike<Items, X> || WidensTo<Items, ElementOf<X>>)&&...) &&
                   (OperandLike<Items, X> || ...) && IsVariable<X> == (IsVariable<Items> || ...);

/// Lists of one type, and those of floats alone, are for the overloads of join.hpp.
template <class X, class... Items>
concept NeedsNoCast = (std::same_as<Items, X> && ...) || (OperandOf<Items, float> && ...);

struct FloatWithDouble {
  template <class... Items>
  requires((OperandOf<Items, float> || ...) && (OperandOf<Items, double> || ...))
      FloatWithDouble(const Items&... /*given*/) {}
};

}  // namespace detail

/// Whether a list of `Items` is mixed, and `X` is what all of them become.
template <class X, class... Items>
concept MixOf = detail::CommonTo<X, Items...> && !detail::NeedsNoCast<X, Items...>;

/// A braced list whose items differ in type.
template <class X>
struct MixedList {
  /// Casts each item.
  template <class... Items>
  requires MixOf<X, Items...> MixedList(const Items&... given)
      : items{X(cast<ElementOf<X>>(given))...} {}

  /// In the order given.
  std::vector<X> items;
};

// Braces cannot tell a function their types, so each possible result has an overload.
// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define TINYTENSOR_JOIN_AS(name, Result)                                                      \
  template <std::same_as<Result> X = Result>                                                  \
  X name(const std::type_identity_t<MixedList<X>>& tensors, Integer dim = 0) {                \
    return name(tensors.items, dim);                                                          \
  }

#define TINYTENSOR_JOIN_MIXED(name)                                                           \
  TINYTENSOR_JOIN_AS(name, Tensor<float>)                                                     \
  TINYTENSOR_JOIN_AS(name, Tensor<double>)                                                    \
  TINYTENSOR_JOIN_AS(name, Tensor<std::int64_t>)                                              \
  TINYTENSOR_JOIN_AS(name, Variable<float>)                                                   \
  TINYTENSOR_JOIN_AS(name, Variable<double>)                                                  \
  TINYTENSOR_JOIN_AS(name, Variable<std::int64_t>)                                            \
  TINYTENSOR_JOIN_AS(name, Variable<bool>)                                                    \
  TINYTENSOR_REFUSE((), "float and double do not mix: write cast<float>(x) or cast<double>(x)", \
                    void name(const detail::FloatWithDouble&, Integer = 0));
// NOLINTEND(bugprone-macro-parentheses)

/// Bool and integer items take the highest element type in the list, as in PyTorch.
TINYTENSOR_JOIN_MIXED(cat)
TINYTENSOR_JOIN_MIXED(stack)
// clang-format on

#undef TINYTENSOR_JOIN_MIXED
#undef TINYTENSOR_JOIN_AS

}  // namespace tinytensor
