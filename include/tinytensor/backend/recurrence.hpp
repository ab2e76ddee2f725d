// The kernels that run a recurrent cell through all the steps of a batch of sequences.
#pragma once

#include <cstdint>

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail::kernel {

/// The last two are those of a plain RNN.
enum class Cell : std::uint8_t { lstm, gru, tanh, relu };

constexpr Index gates_of(Cell cell) { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }

/// How many numbers a unit notes at each step for the gradient. An LSTM notes its gates, and a GRU
/// its gates and then what its reset gate multiplied.
constexpr Index notes_of(Cell cell) { return gates_of(cell) > 1 ? 4 : 0; }

/// Which row of an array belongs to which step of which sequence.
struct Sequences {
  Index length;
  Index batch;
  /// In rows. Packed sequences ignore the first.
  Index time_stride;
  Index batch_stride;
  /// For packed sequences, each time's first row, and then the number of rows. Otherwise null.
  const Index* starts;
  bool reverse;

  [[nodiscard]] Index time_of(Index step) const { return reverse ? length - 1 - step : step; }
  [[nodiscard]] Index rows() const { return starts == nullptr ? length * batch : starts[length]; }

  /// How many sequences take a step. They are the first ones.
  [[nodiscard]] Index taking(Index step) const {
    if (step < 0 || step >= length) return 0;
    return starts == nullptr ? batch : starts[time_of(step) + 1] - starts[time_of(step)];
  }

  [[nodiscard]] Index row(Index step, Index sequence) const {
    const Index time = time_of(step);
    return (starts == nullptr ? time * time_stride : starts[time]) + sequence * batch_stride;
  }
};

/// What both passes read. Here and below, all arrays are dense.
template <class T>
struct RecurrentLayer {
  Cell cell;
  Sequences sequences;
  Index width;
  /// [gates, width, width], with the gates in PyTorch's order.
  const T* weight;
  /// The first state, as [batch, width]. Only an LSTM has the second.
  const T* first_hidden;
  const T* first_memory;
};

template <class T>
struct Recurrence {
  RecurrentLayer<T> layer;
  /// The projections of the inputs, as [rows, gates, width].
  const T* inputs;
  /// Null, or [gates, width].
  const T* bias;
  /// The outputs as [rows, width], and after them an LSTM's memories.
  T* states;
  /// Null, or [rows, notes, width].
  T* notes;
};

template <class T>
struct RecurrenceGradient {
  RecurrentLayer<T> layer;
  const T* states;
  const T* notes;
  const T* states_grad;
  T* inputs_grad;
  /// The gradient of each step's product with the weight. Unless the cell is a GRU, that equals
  /// `inputs_grad`, and this is null.
  T* products_grad;
  /// Null, or gets what the weight multiplied at each step, as [rows, width].
  T* multiplied;
  /// Each may be null.
  T* first_hidden_grad;
  T* first_memory_grad;
};

}  // namespace tinytensor::detail::kernel
