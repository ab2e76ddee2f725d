// A parameter type for functions that take several Variables.
#pragma once

#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

#include "tinytensor/autograd/variable.hpp"

namespace tinytensor {

/// One Variable, a vector of them, or a braced list, in which Tensors may stand too.
template <Element T = float>
struct VariableList {
  /// An empty list.
  VariableList() = default;
  /// A list of one.
  VariableList(const Variable<T>& one) : items{one} {}
  /// From `{a, b}`.
  VariableList(std::initializer_list<Variable<T>> several) : items(several) {}
  /// From a vector.
  VariableList(std::vector<Variable<T>> several) : items(std::move(several)) {}

  /// In the order given.
  std::vector<Variable<T>> items;
};

/// A `VariableList` parameter from which `T` is not deduced, since a braced list could not give it.
template <class T>
using Variables = std::type_identity_t<VariableList<T>>;

}  // namespace tinytensor
