// Defines what adaptive.hpp declares.
#pragma once

#include "tinytensor/ops/ops.hpp"
#include "tinytensor/optim/adaptive.hpp"

namespace tinytensor {
namespace detail {

/// The gradient to descend, after the options `maximize` and `weight_decay`.
template <class T, class Options>
Tensor<T> decayed_gradient(const optim::Update<T>& one, const Options& options) {
  const Tensor<T> grad = options.maximize ? -one.grad : one.grad;
  return options.weight_decay == 0 ? grad : grad + options.weight_decay * one.value;
}

}  // namespace detail

namespace optim {

TINYTENSOR_DEFINE void RMSpropOptions::describe(Description& description) {
  description.name = description.torch_class = "RMSprop";
  description.option("alpha", alpha);
  description.option("eps", eps);
  description.option("weight_decay", weight_decay);
  description.option("momentum", momentum);
  description.option("centered", centered);
  description.option("maximize", maximize);
  description.state("square_avg");
  description.state_if(momentum > 0, "momentum_buffer");
  description.state_if(centered, "grad_avg");
}

TINYTENSOR_DEFINE void RMSpropOptions::check() const {
  detail::check(alpha >= 0 && alpha <= 1, "RMSprop: alpha must be from 0 to 1, but is ", alpha);
  detail::check_not_negative("RMSprop", "eps", eps);
  detail::check_not_negative("RMSprop", "weight_decay", weight_decay);
  detail::check_not_negative("RMSprop", "momentum", momentum);
}

TINYTENSOR_DEFINE void AdagradOptions::describe(Description& description) {
  description.name = description.torch_class = "Adagrad";
  description.option("lr_decay", lr_decay);
  description.option("weight_decay", weight_decay);
  description.option("initial_accumulator_value", initial_accumulator_value);
  description.option("eps", eps);
  description.option("maximize", maximize);
  description.state("sum");
}

TINYTENSOR_DEFINE void AdagradOptions::check() const {
  detail::check_not_negative("Adagrad", "lr_decay", lr_decay);
  detail::check_not_negative("Adagrad", "weight_decay", weight_decay);
  detail::check_not_negative("Adagrad", "initial_accumulator_value", initial_accumulator_value);
  detail::check_not_negative("Adagrad", "eps", eps);
}

template <Floating T>
void RMSprop<T>::update(const Update<T>& one, const RMSpropOptions& options) const {
  const Tensor<T> grad = detail::decayed_gradient(one, options);
  Tensor<T> spread = options.alpha * one.state[0] + (1 - options.alpha) * grad * grad;
  copy_(one.state[0], spread);
  if (options.centered) {
    const Tensor<T>& average = one.state[2];
    lerp_(average, grad, 1 - options.alpha);
    spread = spread - average * average;
  }
  Tensor<T> direction = grad / (sqrt(spread) + options.eps);
  if (options.momentum > 0) {
    direction = direction + options.momentum * one.state[1];
    copy_(one.state[1], direction);
  }
  copy_(one.value, one.value - options.lr * direction);
}

template <Floating T>
void Adagrad<T>::update(const Update<T>& one, const AdagradOptions& options) const {
  const Tensor<T> grad = detail::decayed_gradient(one, options);
  const Tensor<T>& squares = one.state[0];
  if (one.step == 1) fill_(squares, options.initial_accumulator_value);
  copy_(squares, squares + grad * grad);
  const double rate = options.lr / (1 + static_cast<double>(one.step - 1) * options.lr_decay);
  copy_(one.value, one.value - rate * (grad / (sqrt(squares) + options.eps)));
}

}  // namespace optim
}  // namespace tinytensor
