// Recurrent layers: LSTM and GRU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/nn/init.hpp"
#include "tinytensor/nn/module.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor {
namespace nn {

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

}  // namespace nn

namespace detail {

/// Layers and directions of a cell whose state is `Parts` tensors, the first being its output.
template <Floating T, std::size_t Parts>
class Recurrent : public nn::Module<T> {
 public:
  /// There is no move, so a layer that is moved from stays whole.
  Recurrent(const Recurrent&) = default;
  /// Shares the other's parameters.
  Recurrent& operator=(const Recurrent&) = default;
  ~Recurrent() override = default;

 protected:
  using State = std::array<Variable<T>, Parts>;
  /// Gives the next state from the projections of the input and of the last output.
  using Cell = State (*)(const Variable<T>& input, const Variable<T>& hidden, const State& state);

  Recurrent(std::string_view name, Index gates, Index input_size, Index hidden_size,
            const nn::RecurrentOptions& options)
      : name_(name), input_size_(input_size), hidden_size_(hidden_size), options_(options) {
    check(input_size > 0 && hidden_size > 0 && options.num_layers > 0, name,
          ": input_size, hidden_size and num_layers must be positive");
    check_drop_rate(name, options.dropout);
    const Index rows = gates * hidden_size;
    for (Index i = 0; i < options.num_layers * directions(); ++i) {
      const Index layer = i / directions();
      const auto parameter = [&](const char* stem, const Shape& shape) {
        Variable<T> leaf(default_weights<T>(shape, hidden_size), true);
        ModuleAccess::add_leaf(*this, text(stem, layer, i % directions() == 1 ? "_reverse" : ""),
                               Access::inside(leaf), true, weights_->seats);
        return leaf;
      };
      Weights& weights = weights_->all.emplace_back();
      weights.input =
          parameter("weight_ih_l", {rows, layer == 0 ? input_size : directions() * hidden_size});
      weights.hidden = parameter("weight_hh_l", {rows, hidden_size});
      if (!options.bias) continue;
      weights.input_bias = parameter("bias_ih_l", {rows});
      weights.hidden_bias = parameter("bias_hh_l", {rows});
    }
    this->set_description(text(input_size, ", ", hidden_size, ", num_layers=", options.num_layers,
                               options.bidirectional ? ", bidirectional=true" : ""));
  }

  /// Undefined parts of `start` are zero.
  [[nodiscard]] std::pair<Variable<T>, State> run(Cell cell, Variable<T> x, State start) const {
    const int time = x.dim() == 3 && options_.batch_first ? 1 : 0;
    check((x.dim() == 2 || x.dim() == 3) && x.size(-1) == input_size_ && x.size(time) > 0, name_,
          ": input ", x.shape(), " needs 2 or 3 dimensions, ", input_size_,
          " features and at least one step");
    const Shape state_shape = joined({options_.num_layers * directions()},
                                     replaced(erased(x.shape(), time), -1, hidden_size_));
    for (Variable<T>& part : start) {
      if (!part.defined()) part = zeros<T>(state_shape, x.device());
      check(part.shape() == state_shape, name_, ": the state is ", part.shape(), ", but input ",
            x.shape(), " needs ", state_shape);
    }
    std::array<std::vector<Variable<T>>, Parts> ends;
    for (Index layer = 0; layer < options_.num_layers; ++layer) {
      if (layer > 0 && this->is_training()) x = dropout(x, options_.dropout);
      std::vector<Variable<T>> outputs;
      for (Index i = layer * directions(); i < (layer + 1) * directions(); ++i) {
        State state;
        for (std::size_t part = 0; part < Parts; ++part) state[part] = select(start[part], 0, i);
        outputs.push_back(scan(cell, i, x, time, state));
        for (std::size_t part = 0; part < Parts; ++part) ends[part].push_back(state[part]);
      }
      x = outputs.size() == 1 ? outputs[0] : cat(outputs, -1);
    }
    State end;
    for (std::size_t part = 0; part < Parts; ++part) end[part] = stack(ends[part], 0);
    return {x, end};
  }

  /// Block `i` of `count` along the last dimension.
  static Variable<T> gate(const Variable<T>& all, Index i, Index count) {
    const Index width = all.size(-1) / count;
    return narrow(all, -1, i * width, width);
  }

 private:
  struct Weights {
    Variable<T> input, hidden, input_bias, hidden_bias;
  };

  [[nodiscard]] Index directions() const { return options_.bidirectional ? 2 : 1; }

  /// Runs one direction of one layer through all the steps.
  [[nodiscard]] Variable<T> scan(Cell cell, Index which, const Variable<T>& x, int time,
                                 State& state) const {
    const Weights& weights = weights_->all[static_cast<std::size_t>(which)];
    std::vector<Variable<T>> steps;
    unbind(linear(x, weights.input, weights.input_bias), time, steps);
    for (std::size_t i = 0; i < steps.size(); ++i) {
      Variable<T>& step = steps[which % directions() == 1 ? steps.size() - 1 - i : i];
      state = cell(step, linear(state[0], weights.hidden, weights.hidden_bias), state);
      step = state[0];
    }
    return stack(steps, time);
  }

  // A slice's gradient is as large as what it was cut from. Halving makes their total grow as
  // n log n in the number of steps, where selecting each from the whole would make it n^2.
  static void unbind(const Variable<T>& x, int dim, std::vector<Variable<T>>& out) {
    const Index count = x.size(dim);
    if (count > 4) {
      unbind(narrow(x, dim, 0, count / 2), dim, out);
      return unbind(narrow(x, dim, count / 2, count - count / 2), dim, out);
    }
    for (Index i = 0; i < count; ++i) out.push_back(select(x, dim, i));
  }

  std::string_view name_;
  Index input_size_;
  Index hidden_size_;
  nn::RecurrentOptions options_;
  // All copies of the layer have the same list, so its seats are kept here.
  struct AllWeights final : Counted {
    std::vector<Weights> all;
    Seats seats;
  };
  Shared<AllWeights> weights_{new AllWeights};
};

}  // namespace detail

namespace nn {

/// Long short-term memory over [length, batch, features], [batch, length, features] with
/// `batch_first`, or [length, features].
template <Floating T = float>
class LSTM : public detail::Recurrent<T, 2> {
  using Base = detail::Recurrent<T, 2>;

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

  /// The parameters have PyTorch's names and gate order, and start uniform within `1 /
  /// sqrt(hidden_size)`.
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {})
      : Base("LSTM", 4, input_size, hidden_size, options) {}

  /// The last layer's output at every step, and the final state. The first state is zero unless
  /// given.
  Result operator()(const Variable<T>& x, const State& state = {}) const {
    const auto [output, end] = this->run(cell, x, {state.h, state.c});
    return {output, {end[0], end[1]}};
  }

 private:
  static typename Base::State cell(const Variable<T>& input, const Variable<T>& hidden,
                                   const typename Base::State& state) {
    const Variable<T> gates = input + hidden;
    const Variable<T> admit = sigmoid(Base::gate(gates, 0, 4));
    const Variable<T> keep = sigmoid(Base::gate(gates, 1, 4));
    const Variable<T> candidate = tanh(Base::gate(gates, 2, 4));
    const Variable<T> show = sigmoid(Base::gate(gates, 3, 4));
    const Variable<T> memory = keep * state[1] + admit * candidate;
    return {show * tanh(memory), memory};
  }
};

/// Gated recurrent units, over the same shapes as LSTM.
template <Floating T = float>
class GRU : public detail::Recurrent<T, 1> {
  using Base = detail::Recurrent<T, 1>;

 public:
  /// What a call returns.
  struct Result {
    /// Shaped as the input, with `directions * hidden_size` features.
    Variable<T> output;
    /// [layers * directions, batch, hidden_size].
    Variable<T> state;
  };

  /// The parameters have PyTorch's names and gate order, and start uniform within `1 /
  /// sqrt(hidden_size)`.
  GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {})
      : Base("GRU", 3, input_size, hidden_size, options) {}

  /// The last layer's output at every step, and the final state. The first state is zero unless
  /// given.
  Result operator()(const Variable<T>& x, const Variable<T>& state = {}) const {
    const auto [output, end] = this->run(cell, x, {state});
    return {output, end[0]};
  }

 private:
  static typename Base::State cell(const Variable<T>& input, const Variable<T>& hidden,
                                   const typename Base::State& state) {
    const Variable<T> reset = sigmoid(Base::gate(input, 0, 3) + Base::gate(hidden, 0, 3));
    const Variable<T> keep = sigmoid(Base::gate(input, 1, 3) + Base::gate(hidden, 1, 3));
    const Variable<T> candidate = tanh(Base::gate(input, 2, 3) + reset * Base::gate(hidden, 2, 3));
    return {candidate + keep * (state[0] - candidate)};
  }
};

}  // namespace nn
}  // namespace tinytensor
