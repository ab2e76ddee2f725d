// Recurrent layers: LSTM, GRU and RNN.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/nn/module.hpp"
#include "tinytensor/nn/packed_sequence.hpp"

namespace tinytensor::nn {

/// The options of `LSTM` and `GRU`.
struct RecurrentOptions {
  /// How many layers are stacked, each reading the outputs of the one before.
  std::int64_t num_layers = 1;
  /// Whether the projections of the input and of the state have biases.
  bool bias = true;
  /// Puts the batch before the length in the input and the output, but not in the state.
  bool batch_first = false;
  /// Applied between the layers.
  double dropout = 0;
  /// Each layer also runs from the end with weights of its own, which doubles its output features.
  bool bidirectional = false;
};

/// The options of `RNN`. All but `nonlinearity` are those of `RecurrentOptions`.
struct RNNOptions {
  /// How many layers are stacked.
  std::int64_t num_layers = 1;
  /// "tanh" or "relu".
  std::string nonlinearity = "tanh";
  /// Whether the projections have biases.
  bool bias = true;
  /// Puts the batch before the length in the input and the output.
  bool batch_first = false;
  /// Applied between the layers.
  double dropout = 0;
  /// Each layer also runs from the end.
  bool bidirectional = false;
};

/// What the recurrent layers have in common: the layers, the directions and their parameters.
template <Floating T>
class RNNBase : public Module<T> {
 public:
  /// There is no move, so a layer that is moved from stays whole.
  RNNBase(const RNNBase&) = default;
  /// Shares the other's parameters.
  RNNBase& operator=(const RNNBase&) = default;
  ~RNNBase() override = default;

 protected:
  /// A cell's state: its output, and then its memory if it has one.
  using CellState = std::array<Variable<T>, 2>;

  /// What tells one kind of recurrent layer from another.
  struct Cell {
    /// The class's name, for errors, as a literal.
    std::string_view name;
    /// How many blocks of `hidden_size` rows each weight has.
    std::int64_t gates;
    /// How many parts of a `CellState` it uses.
    std::size_t parts;
    /// Gives the next state from the projections of the input and of the last output.
    CellState (*next)(const Variable<T>& input, const Variable<T>& hidden, const CellState& state);
    /// The kernel that does the same for all steps at once, as a literal: "lstm", "gru", "tanh" or
    /// "relu". It is empty if there is none.
    std::string_view kernel{};
  };

  /// Registers the parameters under PyTorch's names.
  RNNBase(const Cell& cell, std::int64_t input_size, std::int64_t hidden_size,
          const RecurrentOptions& options);

  /// The last layer's outputs, and every layer's final state. Undefined parts of `start` are zero.
  [[nodiscard]] std::pair<Variable<T>, CellState> run(Variable<T> x, CellState start) const;
  /// The same for packed sequences. Each one's final state is that after its own last step.
  [[nodiscard]] std::pair<utils::rnn::PackedSequence<T>, CellState> run(
      utils::rnn::PackedSequence<T> x, CellState start) const;

 private:
  struct Weights;
  struct AllWeights;

  [[nodiscard]] std::int64_t directions() const { return options_.bidirectional ? 2 : 1; }

  /// Where the steps of an input lie.
  struct Steps {
    /// Their dimension.
    int dim = 0;
    /// For packed sequences, how many rows each step has. Otherwise empty.
    std::vector<std::int64_t> batch_sizes{};
  };

  /// Checks `start` for a batch of that shape, and makes its undefined parts zero.
  void complete(CellState& start, const Shape& batch, const Variable<T>& x) const;

  /// Runs all the layers, and moves `state` from the start to the end.
  [[nodiscard]] Variable<T> run_layers(Variable<T> x, const Steps& layout, CellState& state) const;

  /// Runs one direction of one layer through all the steps.
  [[nodiscard]] Variable<T> scan(std::int64_t which, const Variable<T>& x, const Steps& layout,
                                 CellState& state) const;

  Cell cell_;
  std::int64_t input_size_;
  std::int64_t hidden_size_;
  RecurrentOptions options_;
  detail::Shared<AllWeights> weights_;
};

/// Long short-term memory over [length, batch, features], [batch, length, features] with
/// `batch_first`, or [length, features].
template <Floating T = float>
class LSTM : public RNNBase<T> {
 public:
  /// Each is [layers * directions, batch, hidden_size].
  struct State {
    /// `h` is the hidden state, and `c` the cell's memory.
    Variable<T> h, c;
  };
  /// What a call returns.
  struct Result {
    /// Shaped as the input, with `directions * hidden_size` features.
    Variable<T> output;
    /// Pass it to the next call to go on with the sequence.
    State state;
  };
  /// What a call on packed sequences returns.
  struct PackedResult {
    /// Packed as the input is.
    utils::rnn::PackedSequence<T> output;
    /// That after each sequence's own last step.
    State state;
  };

  /// The parameters have PyTorch's names and gate order, and start uniform within
  /// `1 / sqrt(hidden_size)`.
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {});

  /// The last layer's output at every step, and the final state. The first state is zero unless
  /// given.
  Result operator()(const Variable<T>& x, const State& state = {}) const;
  /// The same for sequences of different lengths.
  PackedResult operator()(const utils::rnn::PackedSequence<T>& x, const State& state = {}) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Gated recurrent units, over the same shapes as LSTM.
template <Floating T = float>
class GRU : public RNNBase<T> {
 public:
  /// What a call returns.
  struct Result {
    /// Shaped as the input, with `directions * hidden_size` features.
    Variable<T> output;
    /// [layers * directions, batch, hidden_size].
    Variable<T> state;
  };
  /// What a call on packed sequences returns.
  struct PackedResult {
    /// Packed as the input is.
    utils::rnn::PackedSequence<T> output;
    /// That after each sequence's own last step.
    Variable<T> state;
  };

  /// The parameters have PyTorch's names and gate order, and start uniform within
  /// `1 / sqrt(hidden_size)`.
  GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {});

  /// The last layer's output at every step, and the final state. The first state is zero unless
  /// given.
  Result operator()(const Variable<T>& x, const Variable<T>& state = {}) const;
  /// The same for sequences of different lengths.
  PackedResult operator()(const utils::rnn::PackedSequence<T>& x,
                          const Variable<T>& state = {}) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Elman's recurrent network, over the same shapes as LSTM. Each step is the nonlinearity of the
/// projections of the input and of the last output.
template <Floating T = float>
class RNN : public RNNBase<T> {
 public:
  /// What a call returns: an `output` and a `state`, shaped as those of `GRU`.
  using Result = typename GRU<T>::Result;
  /// The same for packed sequences.
  using PackedResult = typename GRU<T>::PackedResult;

  /// The parameters have PyTorch's names, and start uniform within `1 / sqrt(hidden_size)`.
  RNN(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options = {});

  /// The last layer's output at every step, and the final state. The first state is zero unless
  /// given.
  Result operator()(const Variable<T>& x, const Variable<T>& state = {}) const;
  /// The same for sequences of different lengths.
  PackedResult operator()(const utils::rnn::PackedSequence<T>& x,
                          const Variable<T>& state = {}) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

}  // namespace tinytensor::nn

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/recurrent.ipp"
#endif
