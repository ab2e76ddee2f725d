// The formulas of the mathematical functions.
#pragma once

#include <numbers>
#include <optional>
#include <string_view>

#include "tinytensor/formulas/formula.hpp"

namespace tinytensor::detail {

struct Exp {
  static constexpr OpType type = OpType::exp;
  static constexpr std::string_view torch = "torch.exp({0})";
  static constexpr bool from_result() { return true; }
  TINYTENSOR_INLINE static auto forward(const auto& x) { return exp(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& y) { return grad * y; }
};

struct Log {
  static constexpr OpType type = OpType::log;
  static constexpr std::string_view torch = "torch.log({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return log(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& x) { return grad / x; }
};

struct Log1p {
  static constexpr OpType type = OpType::log1p;
  static constexpr std::string_view torch = "torch.log1p({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return log1p(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& x) { return grad / (x + 1); }
};

struct Sqrt {
  static constexpr OpType type = OpType::sqrt;
  static constexpr std::string_view torch = "torch.sqrt({0})";
  static constexpr bool from_result() { return true; }
  TINYTENSOR_INLINE static auto forward(const auto& x) { return sqrt(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& y) { return grad / (2 * y); }
};

struct Rsqrt {
  static constexpr OpType type = OpType::rsqrt;
  static constexpr std::string_view torch = "torch.rsqrt({0})";
  static constexpr bool from_result() { return true; }
  TINYTENSOR_INLINE static auto forward(const auto& x) { return 1 / sqrt(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& y) {
    return -0.5 * grad * (y * y * y);
  }
};

struct Abs {
  static constexpr OpType type = OpType::abs;
  static constexpr bool piecewise_linear = true;
  static constexpr std::string_view torch = "torch.abs({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return abs(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& x) {
    return where(x > 0, grad, where(x < 0, -grad, 0));
  }
};

struct Sin {
  static constexpr OpType type = OpType::sin;
  static constexpr std::string_view torch = "torch.sin({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return sin(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& x) { return grad * cos(x); }
};

struct Cos {
  static constexpr OpType type = OpType::cos;
  static constexpr std::string_view torch = "torch.cos({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return cos(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& x) { return -grad * sin(x); }
};

struct Erf {
  static constexpr OpType type = OpType::erf;
  static constexpr std::string_view torch = "torch.erf({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return erf(x); }
  TINYTENSOR_INLINE static auto backward(const auto& grad, const auto& x) {
    return 2 * std::numbers::inv_sqrtpi * exp(-(x * x)) * grad;
  }
};

// The gradient passes wherever the input is within the bounds, or on them.
template <class T>
struct Clamp {
  static constexpr OpType type = OpType::clamp;
  static constexpr bool piecewise_linear = true;
  std::optional<T> low;
  std::optional<T> high;

  TINYTENSOR_INLINE auto forward(auto x) const {
    if (low) x = maximum(x, *low);
    if (high) x = minimum(x, *high);
    return x;
  }
  TINYTENSOR_INLINE auto backward(auto grad, const auto& x) const {
    if (low) grad = where(x >= *low, grad, 0);
    if (high) grad = where(x <= *high, grad, 0);
    return grad;
  }
};

}  // namespace tinytensor::detail
