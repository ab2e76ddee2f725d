// Defines what cells.hpp declares.
#pragma once

#include "tinytensor/nn/cells.hpp"
#include "tinytensor/nn/init.hpp"
#include "tinytensor/ops/matmul.hpp"
#include "tinytensor/ops/support/gates.hpp"

namespace tinytensor::nn {

template <Floating T>
RNNCellBase<T>::RNNCellBase(std::string_view name, std::int64_t gates, Next next,
                            std::int64_t input_size, std::int64_t hidden_size, bool bias)
    : name_(name), next_(next) {
  detail::check(input_size > 0 && hidden_size > 0, name,
                ": input_size and hidden_size must be positive");
  const std::int64_t rows = gates * hidden_size;
  const auto drawn = [&](const Shape& shape) {
    return detail::default_weights<T>(shape, hidden_size);
  };
  weight_ih = this->register_parameter("weight_ih", drawn({rows, input_size}));
  weight_hh = this->register_parameter("weight_hh", drawn({rows, hidden_size}));
  bias_ih = this->register_parameter("bias_ih", bias ? drawn({rows}) : Tensor<T>());
  bias_hh = this->register_parameter("bias_hh", bias ? drawn({rows}) : Tensor<T>());
  this->set_description(detail::text(input_size, ", ", hidden_size, detail::no_bias(bias_ih)));
}

template <Floating T>
auto RNNCellBase<T>::advance(const Variable<T>& x, CellState state, std::size_t parts) const
    -> CellState {
  detail::check((x.dim() == 1 || x.dim() == 2) && x.size(-1) == weight_ih.size(1), name_,
                ": input ", x.shape(), " needs 1 or 2 dimensions and ", weight_ih.size(1),
                " features");
  const Shape state_shape = detail::replaced(x.shape(), -1, weight_hh.size(1));
  for (std::size_t part = 0; part < parts; ++part) {
    if (!state[part].defined()) state[part] = zeros<T>(state_shape, x.device());
    detail::check(state[part].shape() == state_shape, name_, ": the state is ", state[part].shape(),
                  ", but input ", x.shape(), " needs ", state_shape);
  }
  const Variable<T> input = linear(x, weight_ih, bias_ih);
  return next_(input, linear(state[0], weight_hh, bias_hh), state);
}

template <Floating T>
RNNCell<T>::RNNCell(std::int64_t input_size, std::int64_t hidden_size,
                    const RNNCellOptions& options)
    : RNNCellBase<T>("RNNCell", 1, detail::plain_cell_for<T>("RNNCell", options.nonlinearity),
                     input_size, hidden_size, options.bias) {}

template <Floating T>
Variable<T> RNNCell<T>::operator()(const Variable<T>& x, const Variable<T>& state) const {
  return this->with_hooks(x, [&](const Variable<T>& in) {
    return this->advance(in, {state, {}}, 1)[0];
  });
}

template <Floating T>
GRUCell<T>::GRUCell(std::int64_t input_size, std::int64_t hidden_size, CellOptions options)
    : RNNCellBase<T>("GRUCell", 3, detail::gru_cell<T>, input_size, hidden_size, options.bias) {}

template <Floating T>
Variable<T> GRUCell<T>::operator()(const Variable<T>& x, const Variable<T>& state) const {
  return this->with_hooks(x, [&](const Variable<T>& in) {
    return this->advance(in, {state, {}}, 1)[0];
  });
}

template <Floating T>
LSTMCell<T>::LSTMCell(std::int64_t input_size, std::int64_t hidden_size, CellOptions options)
    : RNNCellBase<T>("LSTMCell", 4, detail::lstm_cell<T>, input_size, hidden_size, options.bias) {}

template <Floating T>
auto LSTMCell<T>::operator()(const Variable<T>& x, const State& state) const -> State {
  return this->with_hooks(x, [&](const Variable<T>& in) {
    const auto [h, c] = this->advance(in, {state.h, state.c}, 2);
    return State{h, c};
  });
}

}  // namespace tinytensor::nn
