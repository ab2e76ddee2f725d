// The activation functions that vary those of activation.hpp: smooth, hard, shrinking and gated.
#pragma once

#include <cstdint>

#include "tinytensor/formulas/activation.hpp"
#include "tinytensor/ops/activation.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/elementwise.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/slice.hpp"
#include "tinytensor/ops/softmax.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {

/// The options of `elu` and `celu`.
struct EluOptions {
  /// The curve levels out at `-alpha`.
  double alpha = 1;
};

/// `input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere.
template <FloatingOperand X>
X elu(const X& input, const EluOptions& options = {}) {
  return detail::unary(detail::Elu{.alpha = options.alpha}, input);
}

/// The same, with alpha as a number.
template <FloatingOperand X>
X elu(const X& input, Scalar auto alpha) {
  return elu(input, EluOptions{static_cast<double>(alpha)});
}

/// `input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere.
template <FloatingOperand X>
X celu(const X& input, const EluOptions& options = {}) {
  detail::check(options.alpha != 0, "celu: alpha cannot be 0");
  return detail::unary(detail::Elu{.alpha = options.alpha, .input_scale = 1 / options.alpha},
                       input);
}

/// The same, with alpha as a number.
template <FloatingOperand X>
X celu(const X& input, Scalar auto alpha) {
  return celu(input, EluOptions{static_cast<double>(alpha)});
}

/// `elu` with the alpha and the scale that keep a mean of 0 and a variance of 1.
template <FloatingOperand X>
X selu(const X& input) {
  return detail::unary(detail::Elu{.alpha = 1.6732632423543772, .scale = 1.0507009873554805},
                       input);
}

/// The options of `hardtanh`.
struct HardtanhOptions {
  /// The lowest result.
  double min_val = -1;
  /// The highest result.
  double max_val = 1;
};

/// Holds each element between two bounds. Unlike in `clamp`, the gradient on a bound is zero.
template <FloatingOperand X>
X hardtanh(const X& input, const HardtanhOptions& options = {}) {
  using T = ElementOf<X>;
  detail::check(options.min_val <= options.max_val, "hardtanh: min_val ", options.min_val,
                " cannot be above max_val ", options.max_val);
  return detail::unary(
      detail::Hardtanh{static_cast<T>(options.min_val), static_cast<T>(options.max_val)}, input);
}

/// The same, with the bounds as numbers.
template <FloatingOperand X>
X hardtanh(const X& input, Scalar auto min_val, Scalar auto max_val) {
  return hardtanh(input, {static_cast<double>(min_val), static_cast<double>(max_val)});
}

/// `hardtanh` between 0 and 6.
template <FloatingOperand X>
X relu6(const X& input) {
  return hardtanh(input, 0, 6);
}

/// `relu6(input + 3) / 6`.
template <FloatingOperand X>
X hardsigmoid(const X& input) {
  return detail::unary(detail::Hardsigmoid{}, input);
}

/// `input * hardsigmoid(input)`.
template <FloatingOperand X>
X hardswish(const X& input) {
  return detail::unary(detail::Hardswish{}, input);
}

/// `input * tanh(softplus(input))`.
template <FloatingOperand X>
X mish(const X& input) {
  return detail::unary(detail::Mish{}, input);
}

/// `input / (1 + abs(input))`.
template <FloatingOperand X>
X softsign(const X& input) {
  TINYTENSOR_AS_ONE_OP(softsign, input);
  return input / (abs(input) + 1);
}

/// `log(sigmoid(input))`, without overflow.
template <FloatingOperand X>
X logsigmoid(const X& input) {
  // Past this threshold, softplus is linear even in double.
  return softplus(input, {.beta = -1, .threshold = 40});
}

/// `input` where it is above `limit`, and `value` elsewhere. NaN stays NaN.
template <NumericOperand X>
X threshold(const X& input, NumberFor<X> auto limit, NumberFor<X> auto value) {
  return where(input <= limit, value, input);
}

/// The options of `hardshrink` and `softshrink`.
struct ShrinkOptions {
  /// Elements of at most this size become zero.
  double lambd = 0.5;
};

/// Zero where `abs(input)` is at most `lambd`, and `input` elsewhere.
template <FloatingOperand X>
X hardshrink(const X& input, const ShrinkOptions& options = {}) {
  return where(abs(input) <= options.lambd, 0, input);
}

/// The same, with lambd as a number.
template <FloatingOperand X>
X hardshrink(const X& input, Scalar auto lambd) {
  return hardshrink(input, ShrinkOptions{static_cast<double>(lambd)});
}

/// Moves each element `lambd` towards zero, and no further than zero.
template <FloatingOperand X>
X softshrink(const X& input, const ShrinkOptions& options = {}) {
  detail::check(options.lambd >= 0, "softshrink: lambd ", options.lambd, " cannot be negative");
  return input - clamp(input, -options.lambd, options.lambd);
}

/// The same, with lambd as a number.
template <FloatingOperand X>
X softshrink(const X& input, Scalar auto lambd) {
  return softshrink(input, ShrinkOptions{static_cast<double>(lambd)});
}

/// The gated linear unit: the first half along `dim`, times the `sigmoid` of the second half.
template <FloatingOperand X>
X glu(const X& input, Integer dim = -1) {
  TINYTENSOR_AS_ONE_OP(glu, input, dim);
  detail::check(input.defined() && input.dim() > 0, "glu: the input needs a dimension to halve");
  const std::int64_t size = input.size(detail::wrap_dim("glu", dim, input.shape()));
  detail::check(size % 2 == 0, "glu: dimension ", dim, " of input ", input.shape(),
                " must have an even size");
  return narrow(input, dim, 0, size / 2) * sigmoid(narrow(input, dim, size / 2, size / 2));
}

/// `softmax(-input, dim)`.
template <FloatingOperand X>
X softmin(const X& input, Integer dim) {
  return softmax(-input, dim);
}

}  // namespace tinytensor
