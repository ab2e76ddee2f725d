// One step of each recurrent layer, from the projections of the input and of the last output. A
// state is that output, and then the memory if there is one. Only .ipp files include this.
#pragma once

#include <array>
#include <string_view>

#include "tinytensor/ops/activation.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/slice.hpp"

namespace tinytensor::detail {

template <class T>
using CellState = std::array<Variable<T>, 2>;

template <class T>
using CellStep = CellState<T> (*)(const Variable<T>& input, const Variable<T>& hidden,
                                  const CellState<T>& state);

/// Block `i` of `count` along the last dimension.
template <class T>
Variable<T> gate(const Variable<T>& all, Index i, Index count) {
  const Index width = all.size(-1) / count;
  return narrow(all, -1, i * width, width);
}

template <class T>
CellState<T> lstm_cell(const Variable<T>& input, const Variable<T>& hidden,
                       const CellState<T>& state) {
  const Variable<T> gates = input + hidden;
  const Variable<T> admit = sigmoid(gate(gates, 0, 4));
  const Variable<T> keep = sigmoid(gate(gates, 1, 4));
  const Variable<T> candidate = tanh(gate(gates, 2, 4));
  const Variable<T> show = sigmoid(gate(gates, 3, 4));
  const Variable<T> memory = keep * state[1] + admit * candidate;
  return {show * tanh(memory), memory};
}

template <class T>
CellState<T> gru_cell(const Variable<T>& input, const Variable<T>& hidden,
                      const CellState<T>& state) {
  const Variable<T> reset = sigmoid(gate(input, 0, 3) + gate(hidden, 0, 3));
  const Variable<T> keep = sigmoid(gate(input, 1, 3) + gate(hidden, 1, 3));
  const Variable<T> candidate = tanh(gate(input, 2, 3) + reset * gate(hidden, 2, 3));
  return {candidate + keep * (state[0] - candidate), {}};
}

template <class T, bool Rectified>
CellState<T> plain_cell(const Variable<T>& input, const Variable<T>& hidden,
                        const CellState<T>& /*state*/) {
  return {Rectified ? relu(input + hidden) : tanh(input + hidden), {}};
}

/// The `plain_cell` for a `nonlinearity`. `name` is the layer's, for the error.
template <class T>
auto plain_cell_for(std::string_view name, std::string_view nonlinearity) {
  check(nonlinearity == "tanh" || nonlinearity == "relu", name, ": nonlinearity is \"",
        nonlinearity, R"(", not "tanh" or "relu")");
  return nonlinearity == "relu" ? &plain_cell<T, true> : &plain_cell<T, false>;
}

/// For "lstm", "gru", "tanh" or "relu".
template <class T>
CellStep<T> step_of(std::string_view cell) {
  if (cell == "lstm") return lstm_cell<T>;
  return cell == "gru" ? gru_cell<T> : plain_cell_for<T>("recurrence", cell);
}

}  // namespace tinytensor::detail
