// The formulas of the less common exponentials and logarithms, and of the special functions.
#pragma once

#include <cmath>
#include <numbers>
#include <string>
#include <string_view>

#include "tinytensor/formulas/formula.hpp"
#include "tinytensor/formulas/series.hpp"

namespace tinytensor::detail {

struct Expm1 : GradientByOps {
  static constexpr OpType type = OpType::expm1;
  static constexpr std::string_view torch = "torch.expm1({0})";
  static constexpr bool from_result() { return true; }
  TINYTENSOR_INLINE static auto forward(const auto& x) { return expm1(x); }
  static auto backward(const auto& grad, const auto& y) { return grad * (y + 1); }
};

struct Log2 : GradientByOps {
  static constexpr OpType type = OpType::log2;
  static constexpr std::string_view torch = "torch.log2({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::log2(one); });
  }
  static auto backward(const auto& grad, const auto& x) { return grad / (x * std::numbers::ln2); }
};

struct Log10 : GradientByOps {
  static constexpr OpType type = OpType::log10;
  static constexpr std::string_view torch = "torch.log10({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::log10(one); });
  }
  static auto backward(const auto& grad, const auto& x) { return grad / (x * std::numbers::ln10); }
};

struct Erfc : GradientByOps {
  static constexpr OpType type = OpType::erfc;
  static constexpr std::string_view torch = "torch.erfc({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::erfc(one); });
  }
  static auto backward(const auto& grad, const auto& x) {
    return -2 * std::numbers::inv_sqrtpi * exp(-(x * x)) * grad;
  }
};

struct Erfinv : GradientByOps {
  static constexpr OpType type = OpType::erfinv;
  static constexpr std::string_view torch = "torch.erfinv({0})";
  static constexpr bool from_result() { return true; }
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](double one) { return series::erfinv(one); });
  }
  static auto backward(const auto& grad, const auto& y) {
    return 0.5 / std::numbers::inv_sqrtpi * exp(y * y) * grad;
  }
};

struct Lgamma : GradientByOps {
  static constexpr OpType type = OpType::lgamma;
  static constexpr std::string_view torch = "torch.lgamma({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) {
    return lane_by_lane(x, [](auto one) { return std::lgamma(one); });
  }
  static auto backward(const auto& grad, const auto& x) { return grad * digamma(x); }
};

// Order 0 is `digamma`.
struct Polygamma : GradientByOps {
  static constexpr OpType type = OpType::polygamma;
  int order;
  [[nodiscard]] std::string torch() const {
    return order == 0 ? "torch.digamma({0})" : text("torch.polygamma(", order, ", {0})");
  }
  TINYTENSOR_INLINE auto forward(const auto& x) const {
    return lane_by_lane(x, [n = order](double one) { return series::polygamma(n, one); });
  }
  auto backward(const auto& grad, const auto& x) const { return grad * polygamma(order + 1, x); }
};

struct Logit : GradientByOps {
  static constexpr OpType type = OpType::logit;
  static constexpr std::string_view torch = "torch.logit({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return log(x / (1 - x)); }
  static auto backward(const auto& grad, const auto& x) {
    return where((x < 0) | (x > 1), NAN, grad / (abs(x) * (1 - x)));
  }
};

struct Logaddexp {
  static constexpr OpType type = OpType::logaddexp;
  static constexpr std::string_view torch = "torch.logaddexp({0}, {1})";
  static constexpr SidesRead left_reads{.a = true, .b = true};
  static constexpr SidesRead right_reads{.a = true, .b = true};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) {
    // The difference of equal infinities would be NaN.
    return maximum(a, b) + log1p(exp(where(a == b, 0, -abs(a - b))));
  }
  static auto left(const auto& grad, const auto& at) { return grad * sigmoid(at.a() - at.b()); }
  static auto right(const auto& grad, const auto& at) { return grad * sigmoid(at.b() - at.a()); }
};

struct Xlogy {
  static constexpr OpType type = OpType::xlogy;
  static constexpr std::string_view torch = "torch.xlogy({0}, {1})";
  static constexpr SidesRead left_reads{.a = true, .b = true};
  static constexpr SidesRead right_reads{.a = true, .b = true};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) {
    return where(isnan(b), NAN, where(a == 0, 0, a * log(b)));
  }
  static auto left(const auto& grad, const auto& at) {
    return where((at.a() == 0) & (at.b() <= 0), 0, xlogy(grad, at.b()));
  }
  static auto right(const auto& grad, const auto& at) { return grad * at.a() / at.b(); }
};

}  // namespace tinytensor::detail
