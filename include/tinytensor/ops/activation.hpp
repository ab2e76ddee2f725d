// Element-wise activation functions.
#pragma once

#include <string>

#include "tinytensor/formulas/activation.hpp"
#include "tinytensor/ops/elementwise.hpp"

namespace tinytensor {

/// `max(input, 0)`. NaN stays NaN.
template <NumericOperand X>
X relu(const X& input) {
  return detail::unary(detail::Relu{}, input);
}

/// The hyperbolic tangent.
template <FloatingOperand X>
X tanh(const X& input) {
  return detail::unary(detail::Tanh{}, input);
}

/// `1 / (1 + exp(-input))`.
template <FloatingOperand X>
X sigmoid(const X& input) {
  return detail::unary(detail::Sigmoid{}, input);
}

/// `input * sigmoid(input)`.
template <FloatingOperand X>
X silu(const X& input) {
  return detail::unary(detail::Silu{}, input);
}

/// The options of `gelu`.
struct GeluOptions {
  /// "none" or "tanh".
  std::string approximate = "none";
};

/// The Gaussian error linear unit: exact, unless the tanh approximation is asked for.
template <FloatingOperand X>
X gelu(const X& input, const GeluOptions& options = {}) {
  if (options.approximate == "tanh") return detail::unary(detail::TanhGelu{}, input);
  detail::check(options.approximate == "none", "gelu: approximate is \"", options.approximate,
                R"(", but must be "none" or "tanh")");
  return detail::unary(detail::Gelu{}, input);
}

/// The options of `leaky_relu`.
struct LeakyReluOptions {
  /// The factor for inputs below zero.
  double negative_slope = 0.01;
};

/// `input` where it is positive, and `input * negative_slope` elsewhere.
template <FloatingOperand X>
X leaky_relu(const X& input, const LeakyReluOptions& options = {}) {
  return detail::unary(detail::LeakyRelu{options.negative_slope}, input);
}

/// The same, with the slope as a number.
template <FloatingOperand X>
X leaky_relu(const X& input, Scalar auto negative_slope) {
  return leaky_relu(input, LeakyReluOptions{static_cast<double>(negative_slope)});
}

/// The options of `softplus`.
struct SoftplusOptions {
  /// The larger it is, the closer the curve comes to `relu`.
  double beta = 1;
  /// Where `beta * input` is above this, the result is the input, so that nothing overflows.
  double threshold = 20;
};

/// `log(1 + exp(beta * input)) / beta`, or `input` itself once `beta * input` passes the threshold.
template <FloatingOperand X>
X softplus(const X& input, const SoftplusOptions& options = {}) {
  return detail::unary(detail::Softplus{options.beta, options.threshold}, input);
}

}  // namespace tinytensor
