// The activations and dropout as modules, for use in a Sequential.
#pragma once

#include <cstdint>

#include "tinytensor/nn/module.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor::nn {

/// Returns its input.
template <Floating T = float>
struct Identity : Module<T> {
  /// `x` itself: no copy, and no node in the graph.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [](const Variable<T>& in) { return in; });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `relu`.
template <Floating T = float>
struct ReLU : Module<T> {
  /// `max(x, 0)` for each element.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [](const Variable<T>& in) { return relu(in); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `tanh`.
template <Floating T = float>
struct Tanh : Module<T> {
  /// The hyperbolic tangent of each element.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [](const Variable<T>& in) { return tanh(in); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `sigmoid`.
template <Floating T = float>
struct Sigmoid : Module<T> {
  /// `1 / (1 + exp(-x))` for each element.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [](const Variable<T>& in) { return sigmoid(in); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `silu`.
template <Floating T = float>
struct SiLU : Module<T> {
  /// `x * sigmoid(x)` for each element.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [](const Variable<T>& in) { return silu(in); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `gelu`.
template <Floating T = float>
class GELU : public Module<T> {
 public:
  /// The exact form, unless the options ask for the tanh approximation.
  explicit GELU(const GeluOptions& options = {}) : tanh_(options.approximate == "tanh") {
    detail::check(tanh_ || options.approximate == "none", "GELU: approximate is \"",
                  options.approximate, R"(", not "none" or "tanh")");
  }
  /// Each element times the standard normal distribution function at it.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(
        x, [this](const Variable<T>& in) { return gelu(in, {tanh_ ? "tanh" : "none"}); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  bool tanh_;
};

/// Applies `leaky_relu`.
template <Floating T = float>
class LeakyReLU : public Module<T> {
 public:
  /// The slope below zero is 0.01 unless given.
  explicit LeakyReLU(LeakyReluOptions options = {}) : options_(options) {}
  /// The same, with the slope as a number.
  explicit LeakyReLU(Scalar auto negative_slope) : options_{static_cast<double>(negative_slope)} {}
  /// `x` where it is positive, and `x * negative_slope` elsewhere.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return leaky_relu(in, options_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  LeakyReluOptions options_;
};

/// Applies `softplus`.
template <Floating T = float>
class Softplus : public Module<T> {
 public:
  /// By default, `beta` is 1 and `threshold` is 20.
  explicit Softplus(SoftplusOptions options = {}) : options_(options) {}
  /// `log(1 + exp(beta * x)) / beta` for each element.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return softplus(in, options_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  SoftplusOptions options_;
};

/// A leaky ReLU that learns its slope: one for all, or one for each channel.
template <Floating T = float>
class PReLU : public Module<T> {
 public:
  /// `num_parameters` is 1 or the number of channels. Every slope starts at `init`.
  explicit PReLU(std::int64_t num_parameters = 1, double init = 0.25)
      : weight(this->register_parameter("weight", full<T>({num_parameters}, init))) {}
  /// `x` where it is positive, and `x` times its slope elsewhere. Dimension 1 holds the channels.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return prelu(in, weight); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// The slopes, [num_parameters].
  Variable<T> weight;
};

/// Applies `softmax` along `dim`.
template <Floating T = float>
class Softmax : public Module<T> {
 public:
  /// A negative `dim` counts from the end.
  explicit Softmax(Integer dim) : dim_(dim) {}
  /// Probabilities that sum to 1 along `dim`.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return softmax(in, dim_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  std::int64_t dim_;
};

/// Applies `log_softmax` along `dim`.
template <Floating T = float>
class LogSoftmax : public Module<T> {
 public:
  /// A negative `dim` counts from the end.
  explicit LogSoftmax(Integer dim) : dim_(dim) {}
  /// Log-probabilities along `dim`, as `nll_loss` takes them.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(x, [this](const Variable<T>& in) { return log_softmax(in, dim_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  std::int64_t dim_;
};

/// Applies `dropout` in training, and nothing in evaluation.
template <Floating T = float>
class Dropout : public Module<T> {
 public:
  /// `p` is the chance that an element becomes zero, from 0 to 1.
  explicit Dropout(double p = 0.5) : p_(p) {
    detail::check_drop_rate("Dropout", p);
    this->set_description(detail::text(p));
  }
  /// In training, draws a mask from the default generator, and divides what is kept by `1 - p`.
  Variable<T> operator()(const Variable<T>& x) const {
    return this->with_hooks(
        x, [this](const Variable<T>& in) { return dropout(in, p_, this->is_training()); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  double p_;
};

}  // namespace tinytensor::nn
