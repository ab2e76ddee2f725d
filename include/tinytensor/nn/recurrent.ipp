// Defines what recurrent.hpp declares.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "tinytensor/core/autocast_mode.hpp"
#include "tinytensor/nn/init.hpp"
#include "tinytensor/nn/recurrent.hpp"
#include "tinytensor/ops/ops.hpp"
#include "tinytensor/ops/recurrence.hpp"
#include "tinytensor/ops/support/steps.hpp"

namespace tinytensor {
namespace detail {

/// Whether the `Recurrence` op is to take the steps. A GPU has no kernel for it, and autocast
/// rounds each step's product. `generate_test` judges its gradient step by step from that of
/// `inputs`, and could not if only the others had one.
template <class T>
bool can_fuse(const Variable<T>& inputs, std::initializer_list<Variable<T>> others) {
  const auto learns = [](const Variable<T>& x) { return x.defined() && x.requires_grad(); };
  return inputs.device().is_cpu() && !is_stored_narrow(inputs) &&
         (learns(inputs) || !grad_mode() || std::none_of(others.begin(), others.end(), learns));
}

/// Each sequence's last row of `states`.
template <class T>
Variable<T> last_state(const Variable<T>& states, const StepOrder& order) {
  const std::vector<Index>& sizes = order.batch_sizes;
  if (sizes.empty()) return select(states, order.dim, order.reverse ? 0 : -1);
  if (order.reverse) return narrow(states, 0, 0, sizes[0]);
  std::vector<Index> rows(static_cast<std::size_t>(sizes[0]));
  Index row = 0;
  for (const Index size : sizes) {
    for (std::size_t i = 0; i < static_cast<std::size_t>(size); ++i) rows[i] = row++;
  }
  return index_select(states, 0, Tensor<Index>({sizes[0]}, rows));
}

/// As `take_steps`, in one op. It returns the outputs, joined.
template <class T>
Variable<T> take_fused_steps(std::string_view cell, const StepOrder& order,
                             const Variable<T>& inputs, const Variable<T>& weight,
                             const Variable<T>& bias, CellState<T>& state) {
  const Index width = state[0].size(-1);
  const Shape gates{inputs.size(-1) / width, width};
  const Variable<T> all =
      detail::apply(Recurrence{cell, order, inputs.requires_grad()},
                    reshape(inputs, joined(part(inputs.shape(), 0, inputs.dim() - 1), gates)),
                    reshape(weight, joined(gates, {width})), state[0], state[1],
                    bias.defined() ? reshape(bias, gates) : bias);
  Variable<T> outputs = select(all, 0, 0);
  state[0] = last_state(outputs, order);
  if (state[1].defined()) state[1] = last_state(select(all, 0, 1), order);
  return outputs;
}

}  // namespace detail

namespace nn {

/// Of one direction of one layer.
template <Floating T>
struct RNNBase<T>::Weights {
  Variable<T> input, hidden, input_bias, hidden_bias;
};

/// All copies of the layer have the same weights, so their bindings are kept here.
template <Floating T>
struct RNNBase<T>::AllWeights final : detail::Counted {
  std::vector<Weights> all;
  detail::Bindings bindings;
};

template <Floating T>
RNNBase<T>::RNNBase(const Cell& cell, std::int64_t input_size, std::int64_t hidden_size,
                    const RecurrentOptions& options)
    : cell_(cell),
      input_size_(input_size),
      hidden_size_(hidden_size),
      options_(options),
      weights_(new AllWeights) {
  detail::check(input_size > 0 && hidden_size > 0 && options.num_layers > 0, cell.name,
                ": input_size, hidden_size and num_layers must be positive");
  detail::check_drop_rate(cell.name, options.dropout);
  const std::int64_t rows = cell.gates * hidden_size;
  for (std::int64_t i = 0; i < options.num_layers * directions(); ++i) {
    const std::int64_t layer = i / directions();
    const auto parameter = [&](const char* stem, const Shape& shape) {
      Variable<T> leaf(detail::default_weights<T>(shape, hidden_size), true);
      detail::ModuleAccess::handle(*this).add_leaf(
          detail::text(stem, layer, i % directions() == 1 ? "_reverse" : ""),
          detail::Access::inside(leaf), true, weights_->bindings);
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
  this->set_description(detail::text(input_size, ", ", hidden_size,
                                     ", num_layers=", options.num_layers,
                                     options.bidirectional ? ", bidirectional=true" : ""));
}

template <Floating T>
auto RNNBase<T>::run(Variable<T> x, CellState start) const -> std::pair<Variable<T>, CellState> {
  const int time = x.dim() == 3 && options_.batch_first ? 1 : 0;
  detail::check((x.dim() == 2 || x.dim() == 3) && x.size(-1) == input_size_ && x.size(time) > 0,
                cell_.name, ": input ", x.shape(), " needs 2 or 3 dimensions, ", input_size_,
                " features and at least one step");
  complete(start, detail::erased(detail::part(x.shape(), 0, x.dim() - 1), time), x);
  x = run_layers(x, {.dim = time}, start);
  return {x, start};
}

template <Floating T>
auto RNNBase<T>::run(utils::rnn::PackedSequence<T> x, CellState start) const
    -> std::pair<utils::rnn::PackedSequence<T>, CellState> {
  const Steps layout{.batch_sizes = detail::batch_sizes_of(cell_.name, x)};
  detail::check(x.data.dim() == 2 && x.data.size(1) == input_size_, cell_.name, ": packed data ",
                x.data.shape(), " needs 2 dimensions and ", input_size_, " features");
  complete(start, {layout.batch_sizes[0]}, x.data);
  const auto reorder = [&](const Tensor<std::int64_t>& order) {
    for (std::size_t part = 0; part < cell_.parts && order.defined(); ++part) {
      start[part] = index_select(start[part], 1, order.to(x.data.device()));
    }
  };
  reorder(x.sorted_indices);
  x.data = run_layers(x.data, layout, start);
  reorder(x.unsorted_indices);
  return {x, start};
}

template <Floating T>
void RNNBase<T>::complete(CellState& start, const Shape& batch, const Variable<T>& x) const {
  Shape shape = detail::joined({options_.num_layers * directions()}, batch);
  shape.push_back(hidden_size_);
  for (std::size_t part = 0; part < cell_.parts; ++part) {
    if (!start[part].defined()) start[part] = zeros<T>(shape, x.device());
    detail::check(start[part].shape() == shape, cell_.name, ": the state is ", start[part].shape(),
                  ", but input ", x.shape(), " needs ", shape);
  }
}

template <Floating T>
Variable<T> RNNBase<T>::run_layers(Variable<T> x, const Steps& layout, CellState& state) const {
  std::array<std::vector<Variable<T>>, 2> ends;
  for (std::int64_t layer = 0; layer < options_.num_layers; ++layer) {
    if (layer > 0 && this->is_training()) x = dropout(x, options_.dropout);
    std::vector<Variable<T>> outputs;
    for (std::int64_t i = layer * directions(); i < (layer + 1) * directions(); ++i) {
      CellState own;
      for (std::size_t part = 0; part < cell_.parts; ++part) own[part] = select(state[part], 0, i);
      outputs.push_back(scan(i, x, layout, own));
      for (std::size_t part = 0; part < cell_.parts; ++part) ends[part].push_back(own[part]);
    }
    // An output may view what the backward pass reads, so the caller gets a copy to write to.
    const bool is_last = layer + 1 == options_.num_layers;
    x = outputs.size() == 1 && !is_last ? outputs[0] : cat(outputs, -1);
  }
  for (std::size_t part = 0; part < cell_.parts; ++part) state[part] = stack(ends[part], 0);
  return x;
}

template <Floating T>
Variable<T> RNNBase<T>::scan(std::int64_t which, const Variable<T>& x, const Steps& layout,
                             CellState& state) const {
  const Weights& weights = weights_->all[static_cast<std::size_t>(which)];
  const detail::StepOrder order{layout.dim, layout.batch_sizes, which % directions() == 1};
  // Where the two biases are only ever added, their gradient is summed once. Types that round
  // coarsely keep PyTorch's order of additions.
  const bool joins = options_.bias && !cell_.kernel.empty() && cell_.kernel != "gru" &&
                     !detail::NarrowElement<T> && !detail::autocast_mode();
  const Variable<T> inputs = linear(
      x, weights.input, joins ? weights.input_bias + weights.hidden_bias : weights.input_bias);
  const Variable<T>& weight = weights.hidden;
  const Variable<T> bias = joins ? Variable<T>() : weights.hidden_bias;
  if constexpr (!detail::NarrowElement<T>) {
    if (!cell_.kernel.empty() && detail::can_fuse(inputs, {weight, bias, state[0], state[1]})) {
      return detail::take_fused_steps(cell_.kernel, order, inputs, weight, bias, state);
    }
  }
  return detail::joined_steps(
      detail::take_steps<T>(cell_.next, order, inputs, weight, bias, state)[0], order);
}

template <Floating T>
LSTM<T>::LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options)
    : RNNBase<T>(
          {.name = "LSTM", .gates = 4, .parts = 2, .next = detail::lstm_cell<T>, .kernel = "lstm"},
          input_size, hidden_size, options) {}

template <Floating T>
auto LSTM<T>::operator()(const Variable<T>& x, const State& state) const -> Result {
  return this->with_hooks(x, [&](const Variable<T>& in) {
    const auto [output, end] = this->run(in, {state.h, state.c});
    return Result{output, {end[0], end[1]}};
  });
}

template <Floating T>
auto LSTM<T>::operator()(const utils::rnn::PackedSequence<T>& x, const State& state) const
    -> PackedResult {
  return this->with_hooks(x.data, [&](const Variable<T>& in) {
    const utils::rnn::PackedSequence<T> input{in, x.batch_sizes, x.sorted_indices,
                                              x.unsorted_indices};
    const auto [output, end] = this->run(input, {state.h, state.c});
    return PackedResult{output, {end[0], end[1]}};
  });
}

template <Floating T>
GRU<T>::GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options)
    : RNNBase<T>(
          {.name = "GRU", .gates = 3, .parts = 1, .next = detail::gru_cell<T>, .kernel = "gru"},
          input_size, hidden_size, options) {}

template <Floating T>
auto GRU<T>::operator()(const Variable<T>& x, const Variable<T>& state) const -> Result {
  return this->with_hooks(x, [&](const Variable<T>& in) {
    const auto [output, end] = this->run(in, {state, {}});
    return Result{output, end[0]};
  });
}

template <Floating T>
auto GRU<T>::operator()(const utils::rnn::PackedSequence<T>& x, const Variable<T>& state) const
    -> PackedResult {
  return this->with_hooks(x.data, [&](const Variable<T>& in) {
    const utils::rnn::PackedSequence<T> input{in, x.batch_sizes, x.sorted_indices,
                                              x.unsorted_indices};
    const auto [output, end] = this->run(input, {state, {}});
    return PackedResult{output, end[0]};
  });
}

template <Floating T>
RNN<T>::RNN(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options)
    : RNNBase<T>({.name = "RNN",
                  .gates = 1,
                  .parts = 1,
                  .next = detail::plain_cell_for<T>("RNN", options.nonlinearity),
                  .kernel = options.nonlinearity == "relu" ? "relu" : "tanh"},
                 input_size, hidden_size,
                 {options.num_layers, options.bias, options.batch_first, options.dropout,
                  options.bidirectional}) {}

template <Floating T>
auto RNN<T>::operator()(const Variable<T>& x, const Variable<T>& state) const -> Result {
  return this->with_hooks(x, [&](const Variable<T>& in) {
    const auto [output, end] = this->run(in, {state, {}});
    return Result{output, end[0]};
  });
}

template <Floating T>
auto RNN<T>::operator()(const utils::rnn::PackedSequence<T>& x, const Variable<T>& state) const
    -> PackedResult {
  return this->with_hooks(x.data, [&](const Variable<T>& in) {
    const utils::rnn::PackedSequence<T> input{in, x.batch_sizes, x.sorted_indices,
                                              x.unsorted_indices};
    const auto [output, end] = this->run(input, {state, {}});
    return PackedResult{output, end[0]};
  });
}

}  // namespace nn
}  // namespace tinytensor
