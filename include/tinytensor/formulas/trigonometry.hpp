// The formulas of the trigonometric and hyperbolic functions that models seldom call.
#pragma once

#include <cmath>
#include <numbers>
#include <string_view>

#include "tinytensor/formulas/formula.hpp"

namespace tinytensor::detail {

struct Tan : GradientByOps {
  static constexpr OpType type = OpType::tan;
  static constexpr std::string_view torch = "torch.tan({0})";
  static constexpr bool from_result() { return true; }
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::tan(one); });
  }
  static auto backward(const auto& grad, const auto& y) { return grad * (1 + y * y); }
};

struct Asin : GradientByOps {
  static constexpr OpType type = OpType::asin;
  static constexpr std::string_view torch = "torch.asin({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::asin(one); });
  }
  static auto backward(const auto& grad, const auto& x) { return grad * rsqrt(1 - x * x); }
};

struct Acos : GradientByOps {
  static constexpr OpType type = OpType::acos;
  static constexpr std::string_view torch = "torch.acos({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::acos(one); });
  }
  static auto backward(const auto& grad, const auto& x) { return -grad * rsqrt(1 - x * x); }
};

struct Atan : GradientByOps {
  static constexpr OpType type = OpType::atan;
  static constexpr std::string_view torch = "torch.atan({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::atan(one); });
  }
  static auto backward(const auto& grad, const auto& x) { return grad / (x * x + 1); }
};

struct Sinh : GradientByOps {
  static constexpr OpType type = OpType::sinh;
  static constexpr std::string_view torch = "torch.sinh({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::sinh(one); });
  }
  static auto backward(const auto& grad, const auto& x) { return grad * cosh(x); }
};

struct Cosh : GradientByOps {
  static constexpr OpType type = OpType::cosh;
  static constexpr std::string_view torch = "torch.cosh({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::cosh(one); });
  }
  static auto backward(const auto& grad, const auto& x) { return grad * sinh(x); }
};

struct Asinh : GradientByOps {
  static constexpr OpType type = OpType::asinh;
  static constexpr std::string_view torch = "torch.asinh({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::asinh(one); });
  }
  static auto backward(const auto& grad, const auto& x) { return grad * rsqrt(x * x + 1); }
};

struct Acosh : GradientByOps {
  static constexpr OpType type = OpType::acosh;
  static constexpr std::string_view torch = "torch.acosh({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::acosh(one); });
  }
  static auto backward(const auto& grad, const auto& x) { return grad * rsqrt(x * x - 1); }
};

struct Atanh : GradientByOps {
  static constexpr OpType type = OpType::atanh;
  static constexpr std::string_view torch = "torch.atanh({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::atanh(one); });
  }
  static auto backward(const auto& grad, const auto& x) { return grad / (1 - x * x); }
};

struct Sinc : GradientByOps {
  static constexpr OpType type = OpType::sinc;
  static constexpr std::string_view torch = "torch.sinc({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    const auto angle = x * std::numbers::pi;
    return where(x == 0, 1, sin(angle) / angle);
  }
  static auto backward(const auto& grad, const auto& x) {
    const auto angle = x * std::numbers::pi;
    return where(x == 0, 0, grad * ((angle * cos(angle) - sin(angle)) / (x * angle)));
  }
};

struct Atan2 {
  static constexpr OpType type = OpType::atan2;
  static constexpr std::string_view torch = "torch.atan2({0}, {1})";
  static constexpr SidesRead left_reads{.a = true, .b = true};
  static constexpr SidesRead right_reads{.a = true, .b = true};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) {
    return lane_by_lane(a, b, [](auto y, auto x) { return std::atan2(y, x); });
  }
  // Zero at the origin, which has no angle.
  static auto inverse_square(const auto& at) {
    const auto square = at.a() * at.a() + at.b() * at.b();
    return where(square == 0, 0, 1 / square);
  }
  static auto left(const auto& grad, const auto& at) { return grad * at.b() * inverse_square(at); }
  static auto right(const auto& grad, const auto& at) {
    return -grad * at.a() * inverse_square(at);
  }
};

struct Hypot {
  static constexpr OpType type = OpType::hypot;
  static constexpr std::string_view torch = "torch.hypot({0}, {1})";
  static constexpr SidesRead left_reads{.a = true, .result = true};
  static constexpr SidesRead right_reads{.b = true, .result = true};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) {
    return lane_by_lane(a, b, [](auto x, auto y) { return std::hypot(x, y); });
  }
  static auto left(const auto& grad, const auto& at) { return grad * at.a() / at.result(); }
  static auto right(const auto& grad, const auto& at) { return grad * at.b() / at.result(); }
};

}  // namespace tinytensor::detail
