// gradcheck(): compares a function's backward pass with finite differences, with no need of Python.
#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "tinytensor/autograd/grad.hpp"

namespace tinytensor {

/// The options of `gradcheck`.
struct GradcheckOptions {
  /// The step of the central differences.
  double eps = 1e-6;
  /// The error that any derivative may have.
  double atol = 1e-5;
  /// The error allowed on top of `atol`, as a share of the central difference.
  double rtol = 1e-3;
  /// If false, a mismatch returns false instead.
  bool raise_exception = true;
};

namespace detail {

/// Calls a function that takes the vector, or else its elements one by one.
template <class T, class Function, std::size_t... I>
Variable<T> call_with(const Function& function, const std::vector<Variable<T>>& inputs,
                      std::index_sequence<I...> /*taken*/ = {}) {
  constexpr std::size_t most = 8;
  if constexpr (std::invocable<const Function&, const std::vector<Variable<T>>&>) {
    return function(inputs);
  } else {
    if constexpr (requires { function(inputs[I]...); }) {
      if (inputs.size() == sizeof...(I)) return function(inputs[I]...);
    }
    if constexpr (sizeof...(I) < most) {
      return call_with(function, inputs, std::make_index_sequence<sizeof...(I) + 1>{});
    } else {
      fail("gradcheck: the function cannot be called with ", inputs.size(), " inputs");
    }
  }
}

inline Shape position_of(std::size_t flat, const Shape& shape) {
  Shape position = shape;
  auto rest = static_cast<Index>(flat);
  for (int d = shape.rank() - 1; d >= 0; rest /= shape[d--]) position[d] = rest % shape[d];
  return position;
}

/// The backward pass's Jacobian for one input: a row for each element of the output.
template <class T>
std::vector<std::vector<T>> jacobian(const Variable<T>& output, const Variable<T>& input) {
  std::vector<std::vector<T>> rows;
  std::vector<T> seed(static_cast<std::size_t>(output.numel()));
  for (T& element : seed) {
    element = 1;
    const Variable<T> unit = Tensor<T>(output.shape(), seed).to(output.device());
    const Variable<T> row = output.requires_grad()
                                ? gradients_of<T>(output, input, {unit, false, true})[0]
                                : Variable<T>();
    rows.push_back(row.defined() ? row.to_vector()
                                 : std::vector<T>(static_cast<std::size_t>(input.numel())));
    element = 0;
  }
  return rows;
}

/// Describes the first derivative for input `which` that is wrong, or returns nothing.
template <class T, class Function>
std::string first_mismatch(const Function& function, std::vector<Variable<T>> inputs,
                           std::size_t which, const GradcheckOptions& options) {
  const Variable<T> input = inputs[which];
  const Variable<T> output = call_with(function, inputs);
  const std::vector<std::vector<T>> computed = jacobian(output, input);
  const auto output_at = [&](std::size_t element, T step) {
    std::vector<T> values = input.to_vector();
    values[element] += step;
    inputs[which] = Variable<T>(Tensor<T>(input.shape(), values).to(input.device()), true);
    const Variable<T> moved = call_with(function, inputs);
    check(moved.shape() == output.shape(), "gradcheck: the output's shape depends on the values");
    return moved.to_vector();
  };
  for (std::size_t column = 0; column < static_cast<std::size_t>(input.numel()); ++column) {
    const std::vector<T> above = output_at(column, options.eps);
    const std::vector<T> below = output_at(column, -options.eps);
    for (std::size_t row = 0; row < computed.size(); ++row) {
      const T measured = (above[row] - below[row]) / (2 * options.eps);
      const T error = std::abs(computed[row][column] - measured);
      if (std::isfinite(error) && error <= options.atol + options.rtol * std::abs(measured))
        continue;
      return text("gradcheck: the derivative of output element ", position_of(row, output.shape()),
                  " for element ", position_of(column, input.shape()), " of input ", which, " is ",
                  computed[row][column], " by backward, but ", measured, " by finite differences");
    }
  }
  return {};
}

}  // namespace detail

/// Checks every derivative of `function` for each of `inputs` that requires a gradient. It takes
/// them one by one or as a vector, and returns a Variable; let it capture labels and masks. It runs
/// twice for each input element, so keep the inputs small. They and their `grad()` do not change.
template <std::same_as<double> T = double, class Function>
bool gradcheck(const Function& function, const Variables<T>& inputs,
               const GradcheckOptions& options = {}) {
  detail::check(options.eps > 0, "gradcheck: eps ", options.eps, " must be positive");
  const detail::GradModeGuard mode(true);
  // Fresh leaves keep an input that is listed twice, or computed from another, independent.
  std::vector<Variable<T>> leaves;
  bool any = false;
  for (const Variable<T>& input : inputs.items) {
    leaves.push_back(input.defined() ? Variable<T>(input.value(), input.requires_grad()) : input);
    any = any || (input.defined() && input.requires_grad());
  }
  detail::check(any, "gradcheck: no input requires a gradient, so there is nothing to check");
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (!leaves[i].defined() || !leaves[i].requires_grad()) continue;
    const std::string mismatch = detail::first_mismatch(function, leaves, i, options);
    if (mismatch.empty()) continue;
    detail::check(!options.raise_exception, mismatch);
    return false;
  }
  return true;
}

}  // namespace tinytensor
