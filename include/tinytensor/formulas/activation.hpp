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

}  // namespace tinytensor::detail
