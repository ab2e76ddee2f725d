// The formulas of the activation functions.
#pragma once

#include <numbers>
#include <string>
#include <string_view>

#include "tinytensor/formulas/formula.hpp"

namespace tinytensor::detail {

struct Relu {
  static constexpr OpType type = OpType::relu;
  static constexpr bool piecewise_linear = true;
  static constexpr std::string_view torch = "torch.relu({0})";
  static constexpr bool from_result() { return true; }
  TINYTENSOR_INLINE static auto forward(const auto& x) { return where(x < 0, 0, x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& y) {
    return where(y <= 0, 0, grad);
  }
};

struct Tanh {
  static constexpr OpType type = OpType::tanh;
  static constexpr std::string_view torch = "torch.tanh({0})";
  static constexpr bool from_result() { return true; }
  TINYTENSOR_INLINE static auto forward(const auto& x) { return tanh(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& y) {
    return grad * (1 - y * y);
  }
};

struct Sigmoid {
  static constexpr OpType type = OpType::sigmoid;
  static constexpr std::string_view torch = "torch.sigmoid({0})";
  static constexpr bool from_result() { return true; }
  TINYTENSOR_INLINE static auto forward(const auto& x) { return sigmoid(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& y) {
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

// The standard normal distribution. The CPU has shorter overloads for packs of floats.
TINYTENSOR_INLINE auto normal_cdf(const auto& x) {
  return 0.5 * (1 + erf(x * (std::numbers::sqrt2 / 2)));
}
TINYTENSOR_INLINE auto normal_density(const auto& x) {
  return exp(-0.5 * (x * x)) * (std::numbers::sqrt2 / 2 * std::numbers::inv_sqrtpi);
}

struct Gelu {
  static constexpr OpType type = OpType::gelu;
  static constexpr std::string_view torch = "F.gelu({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return x * normal_cdf(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& x) {
    return grad * (normal_cdf(x) + x * normal_density(x));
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
  // `backward` needs only the sign, which a positive slope keeps.
  [[nodiscard]] bool from_result() const { return slope > 0; }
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

// As in PyTorch, `selu` and `celu` are this with a scale on the result or on the input.
struct Elu {
  static constexpr OpType type = OpType::elu;
  double alpha;
  double scale = 1;
  double input_scale = 1;
  [[nodiscard]] std::string torch() const {
    if (scale != 1) return "F.selu({0})";
    return text(input_scale == 1 ? "F.elu({0}" : "F.celu({0}", keyword("alpha", alpha, 1), ')');
  }
  TINYTENSOR_INLINE auto forward(const auto& x) const {
    return where(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale));
  }
  TINYTENSOR_INLINE auto backward(const auto& grad, const auto& x) const {
    // PyTorch's gradient of `celu` divides by alpha as a float, also in double.
    const double rate = input_scale == 1 ? 1 : 1.0 / static_cast<float>(alpha);
    // An overflow in the unused branch would make the second derivative NaN.
    const auto curve = exp(where(x > 0, 0, x) * rate) * (alpha * scale * rate);
    return grad * where(x <= 0, curve, scale);
  }
};

// Unlike `clamp`, it passes no gradient on a bound.
struct Hardtanh {
  static constexpr OpType type = OpType::hardtanh;
  static constexpr bool piecewise_linear = true;
  double low;
  double high;
  [[nodiscard]] std::string torch() const {
    return text("F.hardtanh({0}, ", literal(low), ", ", literal(high), ')');
  }
  static constexpr bool from_result() { return true; }
  TINYTENSOR_INLINE auto forward(const auto& x) const { return minimum(maximum(x, low), high); }
  TINYTENSOR_INLINE auto backward(const auto& grad, const auto& y) const {
    // One selection of the zero: see `Pack::Mask`.
    return where(where(y <= low, high, y) >= high, 0, grad);
  }
};

struct Hardsigmoid {
  static constexpr OpType type = OpType::hardsigmoid;
  static constexpr bool piecewise_linear = true;
  static constexpr std::string_view torch = "F.hardsigmoid({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return minimum(maximum(x + 3, 0), 6) / 6; }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& x) {
    // PyTorch's slope is a float, also in double.
    return where(abs(x) < 3, grad * (1.0F / 6), 0);
  }
};

struct Hardswish {
  static constexpr OpType type = OpType::hardswish;
  static constexpr std::string_view torch = "F.hardswish({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return x * Hardsigmoid::forward(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& x) {
    return where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad));
  }
};

struct Mish {
  static constexpr OpType type = OpType::mish;
  static constexpr std::string_view torch = "F.mish({0})";
  // tanh(log(1 + e^x)) as a ratio of polynomials in e^x. From 20 on it is 1, even in double.
  TINYTENSOR_INLINE static auto gate(const auto& x) {
    const auto power = exp(where(x > 20, 20, x));
    const auto grown = power * (power + 2);
    return grown / (grown + 2);
  }
  TINYTENSOR_INLINE static auto forward(const auto& x) { return x * gate(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& x) {
    const auto t = gate(x);
    return grad * (t + x * sigmoid(x) * (1 - t * t));
  }
};

}  // namespace tinytensor::detail
