// Element-wise activation functions.
#pragma once

#include <numbers>
#include <string>
#include <string_view>

#include "tinytensor/ops/formula.hpp"

namespace tinytensor {
namespace detail {

struct Relu {
  static constexpr OpType type = OpType::relu;
  static constexpr bool piecewise_linear = true;
  static constexpr std::string_view torch = "torch.relu({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return where(x < 0, 0, x); }
  TINYTENSOR_INLINE static auto backward_from_result(const auto& grad, const auto& y) {
    return where(y <= 0, 0, grad);
  }
};

struct Tanh {
  static constexpr OpType type = OpType::tanh;
  static constexpr std::string_view torch = "torch.tanh({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return tanh(x); }
  TINYTENSOR_INLINE static auto backward_from_result(const auto& grad, const auto& y) {
    return grad * (1 - y * y);
  }
};

struct Sigmoid {
  static constexpr OpType type = OpType::sigmoid;
  static constexpr std::string_view torch = "torch.sigmoid({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return sigmoid(x); }
  TINYTENSOR_INLINE static auto backward_from_result(const auto& grad, const auto& y) {
    return grad * (1 - y) * y;
  }
};

struct Silu {
  static constexpr OpType type = OpType::silu;
  static constexpr std::string_view torch = "F.silu({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return x * sigmoid(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& x) {
    const auto gate = sigmoid(x);
    return grad * gate * (1 + x * (1 - gate));
  }
};

struct Gelu {
  static constexpr OpType type = OpType::gelu;
  static constexpr std::string_view torch = "F.gelu({0})";
  static constexpr double root_half = std::numbers::sqrt2 / 2;
  TINYTENSOR_INLINE static auto below(const auto& x) { return 0.5 * (1 + erf(x * root_half)); }
  TINYTENSOR_INLINE static auto forward(const auto& x) { return x * below(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& x) {
    const auto density = exp(-0.5 * (x * x)) * (root_half * std::numbers::inv_sqrtpi);
    return grad * (below(x) + x * density);
  }
};

struct TanhGelu {
  static constexpr OpType type = OpType::gelu;
  static constexpr std::string_view torch = R"(F.gelu({0}, approximate="tanh"))";
  static constexpr double scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double cubic = 0.044715;
  TINYTENSOR_INLINE static auto gate(const auto& x) {
    return tanh(scale * (x + cubic * (x * x * x)));
  }
  TINYTENSOR_INLINE static auto forward(const auto& x) { return 0.5 * x * (1 + gate(x)); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& x) {
    const auto t = gate(x);
    // Far out the gate is flat, and a square that overflowed would turn that 0 into NaN.
    const auto near = where(abs(x) > 100, 100, x);
    const auto slope = (1 - t * t) * (scale * (1 + 3 * cubic * (near * near)));
    return grad * (0.5 * (1 + t) + 0.5 * x * slope);
  }
};

struct LeakyRelu {
  static constexpr OpType type = OpType::leaky_relu;
  static constexpr bool piecewise_linear = true;
  double slope;
  [[nodiscard]] std::string torch() const {
    return text("F.leaky_relu({0}, ", literal(slope), ')');
  }
  TINYTENSOR_INLINE auto forward(const auto& x) const { return where(x > 0, x, x * slope); }
  TINYTENSOR_INLINE auto backward(const auto& grad, const auto& x) const {
    return where(x > 0, grad, grad * slope);
  }
};

struct Softplus {
  static constexpr OpType type = OpType::softplus;
  double beta;
  double threshold;
  [[nodiscard]] std::string torch() const {
    return text("F.softplus({0}", keyword("beta", beta, 1), keyword("threshold", threshold, 20),
                ')');
  }
  // log(1 + e^z), in a form that cannot overflow whatever the threshold.
  TINYTENSOR_INLINE auto forward(const auto& x) const {
    const auto z = x * beta;
    return where(z > threshold, x, (maximum(z, 0) + log1p(exp(-abs(z)))) / beta);
  }
  TINYTENSOR_INLINE auto backward(const auto& grad, const auto& x) const {
    return where(x * beta > threshold, grad, grad * sigmoid(x * beta));
  }
};

}  // namespace detail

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
