// The recurrent operators: LSTM, GRU and RNN.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/onnx/call.hpp"

namespace tinytensor::detail::onnx {

/// The hidden state, and for an LSTM the cell's.
template <class T>
using CellState = std::array<Variable<T>, 2>;

/// What one direction's step needs besides its input and state.
template <class T>
struct Direction {
  const Call<T>& call;
  Index width;
  /// The weight and bias of the hidden state. The bias and the peepholes may be undefined.
  Variable<T> weight, bias, peepholes;
  std::span<const std::string> activations;

  /// `count` gates from gate `first` on, of all those that lie along `dim`.
  [[nodiscard]] Variable<T> gates(const Variable<T>& all, Index first, Index count = 1,
                                  int dim = -1) const {
    return all.defined() ? narrow(all, dim, first * width, count * width) : all;
  }

  [[nodiscard]] Variable<T> activate(std::size_t which, const Variable<T>& x) const {
    const std::string& name = activations[which];
    if (name == "Sigmoid") return sigmoid(x);
    if (name == "Tanh") return tanh(x);
    check(name == "Relu", "the activation ", json_string(name), " is not supported");
    return relu(x);
  }

  [[nodiscard]] Variable<T> clipped(const Variable<T>& x) const {
    if (!call.given("clip")) return x;
    const auto bound = static_cast<T>(call.number("clip", 0));
    return clamp(x, std::optional<T>(-bound), std::optional<T>(bound));
  }
};

template <class T>
CellState<T> plain_step(const Direction<T>& d, const Variable<T>& x, const CellState<T>& state) {
  return {d.activate(0, d.clipped(x + linear(state[0], d.weight, d.bias))), {}};
}

/// The gates are in the order input, output, forget, cell.
template <class T>
CellState<T> lstm_step(const Direction<T>& d, const Variable<T>& x, const CellState<T>& state) {
  const Variable<T> all = x + linear(state[0], d.weight, d.bias);
  const auto gate = [&](Index i, const Variable<T>& memory) {
    const Variable<T> own = d.gates(all, i);
    return d.activate(
        0, d.clipped(d.peepholes.defined() ? own + d.gates(d.peepholes, i) * memory : own));
  };
  const Variable<T> admit = gate(0, state[1]);
  const Variable<T> keep = d.call.flag("input_forget") ? 1 - admit : gate(2, state[1]);
  const Variable<T> memory = keep * state[1] + admit * d.activate(1, d.clipped(d.gates(all, 3)));
  return {gate(1, memory) * d.activate(2, memory), memory};
}

/// The gates are in the order update, reset, hidden.
template <class T>
CellState<T> gru_step(const Direction<T>& d, const Variable<T>& x, const CellState<T>& state) {
  const auto product = [&](const Variable<T>& hidden, Index first, Index count) {
    return linear(hidden, d.gates(d.weight, first, count, 0), d.gates(d.bias, first, count));
  };
  const Variable<T> both = d.activate(0, d.clipped(d.gates(x, 0, 2) + product(state[0], 0, 2)));
  const Variable<T> reset = d.gates(both, 1);
  const Variable<T> recalled = d.call.flag("linear_before_reset") ? reset * product(state[0], 2, 1)
                                                                  : product(reset * state[0], 2, 1);
  const Variable<T> candidate = d.activate(1, d.clipped(d.gates(x, 2) + recalled));
  return {candidate + d.gates(both, 0) * (state[0] - candidate), {}};
}

template <class T>
struct Cell {
  CellState<T> (*step)(const Direction<T>&, const Variable<T>&, const CellState<T>&);
  Index gates;
  /// How many tensors its state has.
  std::size_t parts;
  /// The default activations.
  std::vector<std::string> activations;
};

/// Runs a cell along the sequences. Inside, time comes before the batch whatever the layout.
template <class T>
class Recurrence {
 public:
  Recurrence(Call<T>& call, const Cell<T>& cell)
      : call_(call),
        cell_(cell),
        direction_(call.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1) {
    check(call.shape(0).rank() == 3 && call.shape(2).rank() == 3, "input ", call.shape(0),
          " and weight ", call.shape(2), " must have 3 dimensions");
    x_ = in_layout(call.real(0));
    width_ = call.shape(2)[2];
    check(x_.size(0) > 0, "input ", call.shape(0), " has no steps");
    check(call.integer("hidden_size", width_) == width_,
          "the attribute hidden_size does not match weight ", call.shape(2));
    const Index rows = cell.gates * width_;
    const Index batch = x_.size(1);
    call.require_shape(1, {directions_, rows, x_.size(2)});
    call.require_shape(2, {directions_, rows, width_});
    call.require_shape(biases, {directions_, 2 * rows});
    call.require_shape(lengths, {batch});
    for (std::size_t i = 0; i < cell.parts; ++i) {
      call.require_shape(first_state + i, call.flag("layout") ? Shape{batch, directions_, width_}
                                                              : Shape{directions_, batch, width_});
    }
    call.require_shape(peepholes, {directions_, 3 * width_});
    for (const Index length : call.list("", lengths)) {
      check(length >= 0 && length <= x_.size(0), "a sequence of length ", length,
            " does not fit input ", call.shape(0));
    }
  }

  AnyVariable run() {
    std::vector<Variable<T>> outputs;
    std::array<std::vector<Variable<T>>, 2> ends;
    for (Index side = 0; side < directions_; ++side) {
      CellState<T> state;
      for (std::size_t i = 0; i < cell_.parts; ++i) {
        state[i] = call_.has(first_state + i)
                       ? select(in_layout(call_.real(first_state + i)), 0, side)
                       : Variable<T>(zeros<T>({x_.size(1), width_}));
      }
      outputs.push_back(scan(side, state));
      for (std::size_t i = 0; i < cell_.parts; ++i) ends[i].push_back(state[i]);
    }
    for (std::size_t i = 0; i < cell_.parts; ++i) call_.give(1 + i, in_layout(stack(ends[i], 0)));
    const Variable<T> all = stack(outputs, 1);
    return call_.flag("layout") ? permute(all, {2, 0, 1, 3}) : all;
  }

 private:
  // The places of the optional inputs.
  static constexpr std::size_t biases = 3, lengths = 4, first_state = 5, peepholes = 7;

  [[nodiscard]] Variable<T> in_layout(const Variable<T>& x) const {
    return call_.flag("layout") ? transpose(x, 0, 1) : x;
  }

  [[nodiscard]] std::span<const std::string> activations(Index side) const {
    if (!call_.given("activations")) return cell_.activations;
    const auto& names = call_.template attribute<std::vector<std::string>>("activations");
    const std::size_t count = cell_.activations.size();
    check(names.size() >= count * directions_, "it needs ", count,
          " activations for each direction");
    return {names.data() + count * side, count};
  }

  /// The outputs of one direction, as [steps, batch, width]. It leaves the last state in `state`.
  Variable<T> scan(Index side, CellState<T>& state) const {
    const auto own = [&](std::size_t input) {
      return call_.has(input) ? select(call_.real(input), 0, side) : Variable<T>();
    };
    Direction<T> d{call_, width_, own(2), {}, own(peepholes), activations(side)};
    d.bias = d.gates(own(biases), cell_.gates, cell_.gates);
    const Variable<T> projected = linear(x_, own(1), d.gates(own(biases), 0, cell_.gates));
    const Index count = x_.size(0);
    std::vector<Variable<T>> outputs(count);
    for (Index i = 0; i < count; ++i) {
      const Index time = side == 1 || direction_ == "reverse" ? count - 1 - i : i;
      CellState<T> next = cell_.step(d, select(projected, 0, time), state);
      outputs[time] = next[0];
      if (call_.has(lengths)) {
        // Past its end, a sequence gives zeros and keeps its state.
        const Tensor<bool> alive = unsqueeze(call_.whole(lengths), 1) > time;
        outputs[time] = where(alive, next[0], 0);
        for (std::size_t k = 0; k < cell_.parts; ++k) next[k] = where(alive, next[k], state[k]);
      }
      state = next;
    }
    return stack(outputs, 0);
  }

  Call<T>& call_;
  const Cell<T>& cell_;
  std::string_view direction_;
  Index directions_;
  Index width_ = 0;
  Variable<T> x_;
};

template <class T>
Operators<T> recurrent() {
  using C = Call<T>&;
  return {
      {"LSTM", 3, 8, "activations clip direction hidden_size layout input_forget",
       [](C c) {
         return Recurrence<T>(c, {lstm_step<T>, 4, 2, {"Sigmoid", "Tanh", "Tanh"}}).run();
       },
       3},
      {"GRU", 3, 6, "activations clip direction hidden_size layout linear_before_reset",
       [](C c) {
         return Recurrence<T>(c, {gru_step<T>, 3, 1, {"Sigmoid", "Tanh"}}).run();
       },
       2},
      {"RNN", 3, 6, "activations clip direction hidden_size layout",
       [](C c) {
         return Recurrence<T>(c, {plain_step<T>, 1, 1, {"Tanh"}}).run();
       },
       2},
  };
}

}  // namespace tinytensor::detail::onnx
