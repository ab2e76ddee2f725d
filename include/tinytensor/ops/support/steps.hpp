// Takes a recurrent cell through a sequence with ordinary ops, which run on any device and have
// derivatives of any order. Only .ipp files include this.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "tinytensor/ops/join.hpp"
#include "tinytensor/ops/matmul.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/step_order.hpp"
#include "tinytensor/ops/support/gates.hpp"

namespace tinytensor::detail {

/// Adds each step of `x` to `steps`. A slice's gradient can be as large as what it was cut from.
/// Halving makes their total grow as n log n in the number of steps, where selecting each from the
/// whole would make it n^2.
template <class T>
void split_into_steps(const Variable<T>& x, int dim, std::vector<Variable<T>>& steps) {
  const Index count = x.size(dim);
  if (count > 4) {
    split_into_steps(narrow(x, dim, 0, count / 2), dim, steps);
    return split_into_steps(narrow(x, dim, count / 2, count - count / 2), dim, steps);
  }
  for (Index i = 0; i < count; ++i) steps.push_back(select(x, dim, i));
}

/// The same for packed rows, where the `count` steps have `sizes` rows each.
template <class T>
void split_into_steps(const Variable<T>& x, const Index* sizes, std::size_t count,
                      std::vector<Variable<T>>& steps) {
  if (count == 1) return steps.push_back(x);
  const std::size_t half = count / 2;
  Index rows = 0;
  for (std::size_t i = 0; i < half; ++i) rows += sizes[i];
  split_into_steps(narrow(x, 0, 0, rows), sizes, half, steps);
  split_into_steps(narrow(x, 0, rows, x.size(0) - rows), sizes + half, count - half, steps);
}

/// Moves `state` from the start to the end, and returns each of its parts at every time. `inputs`
/// are the projections of the layer's input.
template <class T>
std::array<std::vector<Variable<T>>, 2> take_steps(CellStep<T> next, const StepOrder& order,
                                                   const Variable<T>& inputs,
                                                   const Variable<T>& weight,
                                                   const Variable<T>& bias, CellState<T>& state) {
  const std::vector<Index>& sizes = order.batch_sizes;
  std::vector<Variable<T>> steps;
  if (sizes.empty()) {
    split_into_steps(inputs, order.dim, steps);
  } else {
    split_into_steps(inputs, sizes.data(), sizes.size(), steps);
  }
  const std::size_t parts = state[1].defined() ? 2 : 1;
  std::array<std::vector<Variable<T>>, 2> states;
  for (std::size_t part = 0; part < parts; ++part) states[part].resize(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const std::size_t time = order.reverse ? steps.size() - 1 - i : i;
    // The sequences that lack this step are the last rows, and keep their state.
    const Index rows = steps[time].size(0);
    const Index idle = sizes.empty() ? 0 : sizes[0] - rows;
    CellState<T> active = state;
    for (std::size_t part = 0; part < parts && idle > 0; ++part) {
      active[part] = narrow(state[part], 0, 0, rows);
    }
    active = next(steps[time], linear(active[0], weight, bias), active);
    for (std::size_t part = 0; part < parts; ++part) {
      states[part][time] = active[part];
      state[part] =
          idle > 0 ? cat({active[part], narrow(state[part], 0, rows, idle)}) : active[part];
    }
  }
  return states;
}

/// Undoes `split_into_steps`.
template <class T>
Variable<T> joined_steps(const std::vector<Variable<T>>& steps, const StepOrder& order) {
  return order.batch_sizes.empty() ? stack(steps, order.dim) : cat(steps);
}

}  // namespace tinytensor::detail
