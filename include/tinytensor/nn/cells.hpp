// Single steps of the recurrent layers: RNNCell, LSTMCell and GRUCell.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/nn/module.hpp"

namespace tinytensor::nn {

/// The options of `LSTMCell` and `GRUCell`.
struct CellOptions {
  /// Whether the projections of the input and of the state have biases.
  bool bias = true;
};

/// The options of `RNNCell`.
struct RNNCellOptions {
  /// Whether the projections of the input and of the state have biases.
  bool bias = true;
  /// "tanh" or "relu".
  std::string nonlinearity = "tanh";
};

/// What the cells have in common. The parameters have PyTorch's gate order, and start uniform
/// within `1 / sqrt(hidden_size)`.
template <Floating T>
class RNNCellBase : public Module<T> {
 public:
  /// The projections of the input and of the state. The biases are undefined if the cell has none.
  Variable<T> weight_ih, weight_hh, bias_ih, bias_hh;

 protected:
  /// The output, and then the memory if the cell has one.
  using CellState = std::array<Variable<T>, 2>;
  /// Gives the next state from the projections of the input and of the last output.
  using Next = CellState (*)(const Variable<T>& input, const Variable<T>& hidden,
                             const CellState& state);

  /// `name` is the class's, as a literal. Each weight has `gates` blocks of `hidden_size` rows.
  RNNCellBase(std::string_view name, std::int64_t gates, Next next, std::int64_t input_size,
              std::int64_t hidden_size, bool bias);

  /// The next state. Those of the first `parts` of `state` that are undefined are zero.
  [[nodiscard]] CellState advance(const Variable<T>& x, CellState state, std::size_t parts) const;

 private:
  std::string_view name_;
  Next next_;
};

/// One step of `RNN`, on [batch, features] or [features].
template <Floating T = float>
class RNNCell : public RNNCellBase<T> {
 public:
  /// The state has `hidden_size` features.
  RNNCell(std::int64_t input_size, std::int64_t hidden_size, const RNNCellOptions& options = {});
  /// The next state. The last one is zero unless given.
  Variable<T> operator()(const Variable<T>& x, const Variable<T>& state = {}) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// One step of `GRU`, on [batch, features] or [features].
template <Floating T = float>
class GRUCell : public RNNCellBase<T> {
 public:
  /// The state has `hidden_size` features.
  GRUCell(std::int64_t input_size, std::int64_t hidden_size, CellOptions options = {});
  /// The next state. The last one is zero unless given.
  Variable<T> operator()(const Variable<T>& x, const Variable<T>& state = {}) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// One step of `LSTM`, on [batch, features] or [features].
template <Floating T = float>
class LSTMCell : public RNNCellBase<T> {
 public:
  /// Each is [batch, hidden_size] or [hidden_size].
  struct State {
    /// `h` is the hidden state, and `c` the cell's memory.
    Variable<T> h, c;
  };

  /// Both parts of the state have `hidden_size` features.
  LSTMCell(std::int64_t input_size, std::int64_t hidden_size, CellOptions options = {});
  /// The next state. The last one is zero unless given.
  State operator()(const Variable<T>& x, const State& state = {}) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

}  // namespace tinytensor::nn

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/cells.ipp"
#endif
