// Recurrent layers on the CPU. A step is one product, and then one pass through the gates.
//
// Sequences do not depend on each other. So if there are enough, each thread takes some through all
// their steps, and waits for nobody. Otherwise each thread takes some of the units at every step,
// always the same, so that its part of the weight stays in its cache.
#pragma once

#include <algorithm>

#include "tinytensor/backend/cpu/math.hpp"
#include "tinytensor/backend/cpu/step_product.hpp"
#include "tinytensor/backend/recurrence.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Every `stride`-th sequence from `first` on, so that packed ones are shared out evenly. Each has
/// a *slot*: its row in the team's scratch arrays.
struct Team {
  Index first;
  Index stride;

  [[nodiscard]] Index sequence(Index slot) const { return first + slot * stride; }
  /// How many of the first `count` sequences it has.
  [[nodiscard]] Index among(Index count) const { return ceil_div(count - first, stride); }
};

/// Zeroed rows. An odd number of cache lines lies between them, so they use different cache sets.
template <class T>
class ScratchRows {
 public:
  ScratchRows(Index rows, Index width)
      : stride_((ceil_div(width, line) | 1) * line), room_(rows * stride_) {
    std::fill_n(room_.data(), rows * stride_, T{0});
  }

  [[nodiscard]] T* operator[](Index row) const { return room_.data() + row * stride_; }
  [[nodiscard]] StridedRows<T> to_write() const { return {room_.data(), stride_}; }
  [[nodiscard]] StridedRows<const T> to_read() const { return {room_.data(), stride_}; }

 private:
  static constexpr Index line = 64 / sizeof(T);
  Index stride_;
  Scratch<T> room_;
};

/// One vector of units, in arrays that have `width` units for each gate.
template <class P, class T = typename P::value_type>
struct Units {
  Index first;
  Index lanes;
  Index width;
  /// How many rows further on the sequence lies that comes next.
  Index rows_ahead;

  /// Asks for these units of that sequence. Rows are too short for the processor to foresee them.
  TINYTENSOR_INLINE void fetch(const T* row, Index gates = 1) const {
    for (Index gate = 0; gate < gates && row != nullptr; ++gate) {
      prefetch(row, (rows_ahead * gates + gate) * width + first);
    }
  }

  [[nodiscard]] TINYTENSOR_INLINE P load(const T* row, Index gate = 0) const {
    return P::load(row + gate * width + first, lanes);
  }
  TINYTENSOR_INLINE void store(const P& value, T* row, Index gate = 0) const {
    value.store(row + gate * width + first, lanes);
  }
};

/// The state from which a sequence takes a step. `part` is 0 for the output and 1 for the memory.
template <class T>
const T* state_before(const RecurrentLayer<T>& layer, const T* states, Index part, Index step,
                      Index sequence) {
  const Sequences& sequences = layer.sequences;
  if (sequence >= sequences.taking(step - 1)) {
    return (part == 0 ? layer.first_hidden : layer.first_memory) + sequence * layer.width;
  }
  return states + (part * sequences.rows() + sequences.row(step - 1, sequence)) * layer.width;
}

/// One step of one sequence.
template <class T>
struct CellForward {
  Cell cell;
  const T* input;
  const T* bias;
  /// The last output times the weight, with `product_width` for each gate.
  const T* product;
  Index product_width;
  /// The last memory of an LSTM, or the last output of a GRU.
  const T* carried;
  T* hidden;
  T* memory;
  T* notes;
  /// Gets a copy of `hidden` for the next step's product.
  T* factor;

  template <class P>
  [[nodiscard]] TINYTENSOR_INLINE P recalled(const Units<P>& at, Index gate) const {
    const P sum = P::load(product + gate * product_width + at.first);
    return bias == nullptr ? sum : sum + at.load(bias, gate);
  }

  template <class P>
  [[nodiscard]] TINYTENSOR_INLINE P total(const Units<P>& at, Index gate) const {
    return at.load(input, gate) + recalled(at, gate);
  }

  template <class P>
  TINYTENSOR_INLINE void note(const Units<P>& at, const P& a, const P& b, const P& c,
                              const P& d) const {
    if (notes == nullptr) return;
    at.store(a, notes, 0);
    at.store(b, notes, 1);
    at.store(c, notes, 2);
    at.store(d, notes, 3);
  }

  template <class P>
  [[nodiscard]] TINYTENSOR_INLINE P output(const Units<P>& at) const {
    if (cell == Cell::relu) return maximum(total(at, 0), P(0));
    if (cell == Cell::tanh) return tanh(total(at, 0));
    const P first = sigmoid(total(at, 0));
    const P keep = sigmoid(total(at, 1));
    if (cell == Cell::gru) {
      const P unreset = recalled(at, 2);
      const P candidate = tanh(at.load(input, 2) + first * unreset);
      note(at, first, keep, candidate, unreset);
      return candidate + keep * (at.load(carried) - candidate);
    }
    const P candidate = tanh(total(at, 2));
    const P show = sigmoid(total(at, 3));
    const P remembered = keep * at.load(carried) + first * candidate;
    note(at, first, keep, candidate, show);
    at.store(remembered, memory);
    return show * tanh(remembered);
  }

  template <class P>
  TINYTENSOR_INLINE void fetch(const Units<P>& at) const {
    at.fetch(input, gates_of(cell));
    at.fetch(notes, notes_of(cell));
    at.fetch(carried);
    at.fetch(hidden);
    at.fetch(memory);
  }

  template <class P>
  TINYTENSOR_INLINE void run(const Units<P>& at) const {
    const P value = output(at);
    at.store(value, hidden);
    at.store(value, factor);
  }
};

/// The gradient of one step of one sequence.
template <class T>
struct CellBackward {
  Cell cell;
  const T* notes;
  /// The step's own memory in an LSTM, and otherwise its output.
  const T* state;
  /// As in `CellForward`.
  const T* carried;
  const T* last_hidden;
  const T* hidden_grad;
  const T* memory_grad;
  /// What the next step gives the output through its product.
  const T* through_product;
  /// What the next step gives to its `carried`. This step replaces it.
  T* carried_grad;
  T* input_grad;
  T* product_grad;
  T* multiplied;
  /// Gets a copy of `product_grad` for the product of the step before.
  T* factor;

  template <class P>
  TINYTENSOR_INLINE void give(const Units<P>& at, Index gate, const P& to_input,
                              const P& to_product) const {
    at.store(to_input, input_grad, gate);
    at.store(to_product, factor, gate);
    if (product_grad != nullptr) at.store(to_product, product_grad, gate);
  }

  template <class P>
  TINYTENSOR_INLINE void give(const Units<P>& at, Index gate, const P& to_both) const {
    give(at, gate, to_both, to_both);
  }

  template <class P>
  TINYTENSOR_INLINE void fetch(const Units<P>& at) const {
    at.fetch(notes, notes_of(cell));
    at.fetch(state);
    at.fetch(carried);
    at.fetch(last_hidden);
    at.fetch(hidden_grad);
    at.fetch(memory_grad);
    at.fetch(input_grad, gates_of(cell));
    at.fetch(product_grad, gates_of(cell));
    at.fetch(multiplied);
  }

  template <class P>
  TINYTENSOR_INLINE void run(const Units<P>& at) const {
    if (multiplied != nullptr) at.store(at.load(last_hidden), multiplied);
    const P grad = at.load(hidden_grad) + at.load(through_product);
    if (cell == Cell::lstm) return lstm(at, grad);
    if (cell == Cell::gru) return gru(at, grad + at.load(carried_grad));
    const P output = at.load(state);
    give(at, 0, cell == Cell::relu ? where(output <= 0, 0, grad) : grad * (1 - output * output));
  }

  template <class P>
  TINYTENSOR_INLINE void lstm(const Units<P>& at, const P& grad) const {
    const P admit = at.load(notes, 0);
    const P keep = at.load(notes, 1);
    const P candidate = at.load(notes, 2);
    const P show = at.load(notes, 3);
    const P before = at.load(carried);
    const P shown = tanh(at.load(state));
    const P inner =
        grad * show * (1 - shown * shown) + (at.load(memory_grad) + at.load(carried_grad));
    give(at, 0, inner * candidate * (1 - admit) * admit);
    give(at, 1, inner * before * (1 - keep) * keep);
    give(at, 2, inner * admit * (1 - candidate * candidate));
    give(at, 3, grad * shown * (1 - show) * show);
    at.store(inner * keep, carried_grad);
  }

  template <class P>
  TINYTENSOR_INLINE void gru(const Units<P>& at, const P& grad) const {
    const P reset = at.load(notes, 0);
    const P keep = at.load(notes, 1);
    const P candidate = at.load(notes, 2);
    const P kept = grad * keep;
    const P inner = (grad - kept) * (1 - candidate * candidate);
    give(at, 0, inner * at.load(notes, 3) * (1 - reset) * reset);
    give(at, 1, grad * (at.load(carried) - candidate) * (1 - keep) * keep);
    give(at, 2, inner, inner * reset);
    at.store(kept, carried_grad);
  }
};

/// Runs a `CellForward` or a `CellBackward` on the units from `left` to `right`.
template <class T, class Step>
void run_cell(const Step& step, Index left, Index right, Index width, Index rows_ahead) {
  vectorized<T>([=]<class P>() TINYTENSOR_INLINE_LAMBDA {
    for (Index unit = left; unit < right; unit += P::width) {
      const Units<P> at{unit, right - unit, width, rows_ahead};
      if (unit * sizeof(T) % 64 == 0) step.fetch(at);
      step.run(at);
    }
  });
}

/// Calls `body(team)` for each of as many teams as pay.
template <class T, class Body>
void for_each_team(const Sequences& sequences, const StepProduct<T>& product, const Body& body) {
  // With fewer, a thread would wait for the weight to arrive from the shared cache.
  constexpr Index fewest_in_team = 3;
  const Index step_cost = product.panels() * product.cost_of_panel(sequences.batch);
  const Index by_units = std::min(parts_for(step_cost), product.panels());
  const Index by_sequences =
      std::min(parts_for(step_cost * sequences.length), sequences.batch / fewest_in_team);
  const Index teams = by_sequences >= by_units ? by_sequences : 1;
  for_each_part(teams, [&](Index first) { body(Team{first, teams}); });
}

template <class T>
void run_forward(const Recurrence<T>& job, const StepProduct<T>& product, const Team& team) {
  const RecurrentLayer<T>& layer = job.layer;
  const Sequences& sequences = layer.sequences;
  const Index width = layer.width;
  const Index gates = gates_of(layer.cell);
  const Index memory_part = layer.cell == Cell::lstm ? 1 : 0;
  const Index slots = team.among(sequences.batch);
  const ScratchRows<T> products(slots, gates * product.padded_width());
  // Steps take turns, since one thread writes its outputs while another still reads the last ones.
  const ScratchRows<T> factors[] = {{slots, width}, {slots, width}};
  for (Index slot = 0; slot < slots; ++slot) {
    const T* const first = layer.first_hidden + team.sequence(slot) * width;
    for (const ScratchRows<T>& each : factors) std::copy_n(first, width, each[slot]);
  }
  for (Index step = 0; step < sequences.length; ++step) {
    const Index taking = team.among(sequences.taking(step));
    parallel_for(product.panels(), product.cost_of_panel(taking), [&](Index begin, Index end) {
      product.multiply(step, products.to_write(), factors[step % 2].to_read(), taking, begin, end);
      for (Index slot = 0; slot < taking; ++slot) {
        const Index sequence = team.sequence(slot);
        const Index at = sequences.row(step, sequence) * width;
        const CellForward<T> cell{
            .cell = layer.cell,
            .input = job.inputs + at * gates,
            .bias = job.bias,
            .product = products[slot],
            .product_width = product.padded_width(),
            .carried = state_before<T>(layer, job.states, memory_part, step, sequence),
            .hidden = job.states + at,
            .memory = job.states + memory_part * sequences.rows() * width + at,
            .notes = job.notes == nullptr ? nullptr : job.notes + at * notes_of(layer.cell),
            .factor = factors[1 - step % 2][slot]};
        run_cell<T>(cell, product.first_column(begin), product.first_column(end), width,
                    team.stride * sequences.batch_stride);
      }
    });
  }
}

template <class T>
void run_backward(const RecurrenceGradient<T>& job, const StepProduct<T>& product,
                  const Team& team) {
  const RecurrentLayer<T>& layer = job.layer;
  const Sequences& sequences = layer.sequences;
  const Index width = layer.width;
  const Index gates = gates_of(layer.cell);
  const Index memory_part = layer.cell == Cell::lstm ? 1 : 0;
  const Index memories = memory_part * sequences.rows() * width;
  const Index slots = team.among(sequences.batch);
  const ScratchRows<T> products(slots, product.padded_width());
  const ScratchRows<T> carried(slots, width);
  const ScratchRows<T> factors[] = {{slots, gates * width}, {slots, gates * width}};
  // Each round begins with the product of the step after it, so step -1 has only that.
  const Index lowest = job.first_hidden_grad == nullptr ? 0 : -1;
  for (Index step = sequences.length - 1; step >= lowest; --step) {
    const Index taking = team.among(sequences.taking(step));
    const Index later = team.among(sequences.taking(step + 1));
    parallel_for(product.panels(), product.cost_of_panel(later), [&](Index begin, Index end) {
      product.multiply(step, products.to_write(), factors[(step + 1) % 2].to_read(), later, begin,
                       end);
      for (Index slot = 0; slot < taking; ++slot) {
        const Index sequence = team.sequence(slot);
        const Index at = sequences.row(step, sequence) * width;
        const CellBackward<T> cell{
            .cell = layer.cell,
            .notes = job.notes + at * notes_of(layer.cell),
            .state = job.states + memories + at,
            .carried = state_before(layer, job.states, memory_part, step, sequence),
            .last_hidden = state_before(layer, job.states, 0, step, sequence),
            .hidden_grad = job.states_grad + at,
            .memory_grad = job.states_grad + memories + at,
            .through_product = products[slot],
            .carried_grad = carried[slot],
            .input_grad = job.inputs_grad + at * gates,
            .product_grad = job.products_grad == nullptr ? nullptr : job.products_grad + at * gates,
            .multiplied = job.multiplied == nullptr ? nullptr : job.multiplied + at,
            .factor = factors[step % 2][slot]};
        run_cell<T>(cell, product.first_column(begin), product.first_column(end), width,
                    team.stride * sequences.batch_stride);
      }
    });
  }
  for (Index slot = 0; slot < slots; ++slot) {
    const Index at = team.sequence(slot) * width;
    for (Index unit = 0; unit < width && job.first_hidden_grad != nullptr; ++unit) {
      const T direct = layer.cell == Cell::gru ? carried[slot][unit] : 0;
      job.first_hidden_grad[at + unit] = products[slot][unit] + direct;
    }
    if (job.first_memory_grad != nullptr) {
      std::copy_n(carried[slot], width, job.first_memory_grad + at);
    }
  }
}

template <class T>
void run(const Recurrence<T>& job) {
  const auto& [cell, sequences, width, weight, hidden, memory] = job.layer;
  const StepProduct<T> product({weight, gates_of(cell), width, width, 1, width}, sequences.batch,
                               sequences.length);
  for_each_team(sequences, product, [&](const Team& team) { run_forward(job, product, team); });
}

template <class T>
void run(const RecurrenceGradient<T>& job) {
  const auto& [cell, sequences, width, weight, hidden, memory] = job.layer;
  const StepProduct<T> product({weight, 1, gates_of(cell) * width, width, width, 1},
                               sequences.batch, sequences.length);
  for_each_team(sequences, product, [&](const Team& team) { run_backward(job, product, team); });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
