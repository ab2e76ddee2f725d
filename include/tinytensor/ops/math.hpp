// Element-wise mathematical functions.
#pragma once

#include <numbers>
#include <optional>
#include <string>
#include <string_view>

#include "tinytensor/ops/formula.hpp"

namespace tinytensor {
namespace detail {

struct Exp {
  static constexpr OpType type = OpType::exp;
  static constexpr std::string_view torch = "torch.exp({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return exp(x); }
  TINYTENSOR_INLINE static auto backward_from_result(const auto& grad, const auto& y) {
    return grad * y;
  }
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
  TINYTENSOR_INLINE static auto forward(const auto& x) { return sqrt(x); }
  TINYTENSOR_INLINE static auto backward_from_result(const auto& grad, const auto& y) {
    return grad / (2 * y);
  }
};

struct Rsqrt {
  static constexpr OpType type = OpType::rsqrt;
  static constexpr std::string_view torch = "torch.rsqrt({0})";
  TINYTENSOR_INLINE static auto forward(const auto& x) { return 1 / sqrt(x); }
  TINYTENSOR_INLINE static auto backward_from_result(const auto& grad, const auto& y) {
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

  [[nodiscard]] std::string torch() const {
    return text("torch.clamp({0}, ", low ? exact_literal(*low) : "None", ", ",
                high ? exact_literal(*high) : "None", ')');
  }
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

/// One side of `clamp`: nothing, or a number that can stand beside `T` without being truncated.
template <class T>
struct ClampBound {
  std::optional<T> number;

  ClampBound() = default;
  ClampBound(std::nullopt_t /*open*/) {}
  template <NumberFor<Tensor<T>> Number>
  ClampBound(Number given) : number(as_element<T>("clamp", given)) {}
  template <NumberFor<Tensor<T>> Number>
  ClampBound(std::optional<Number> given) {
    if (given) number = as_element<T>("clamp", *given);
  }
};

}  // namespace detail

/// e to the power of each element.
template <FloatingOperand X>
X exp(const X& input) {
  return detail::unary(detail::Exp{}, input);
}

/// The natural logarithm.
template <FloatingOperand X>
X log(const X& input) {
  return detail::unary(detail::Log{}, input);
}

/// `log(1 + input)`, accurate near zero.
template <FloatingOperand X>
X log1p(const X& input) {
  return detail::unary(detail::Log1p{}, input);
}

/// The square root.
template <FloatingOperand X>
X sqrt(const X& input) {
  return detail::unary(detail::Sqrt{}, input);
}

/// One over the square root.
template <FloatingOperand X>
X rsqrt(const X& input) {
  return detail::unary(detail::Rsqrt{}, input);
}

/// The absolute value, whose gradient at zero is zero.
template <NumericOperand X>
X abs(const X& input) {
  return detail::unary(detail::Abs{}, input);
}

/// The sine.
template <FloatingOperand X>
X sin(const X& input) {
  return detail::unary(detail::Sin{}, input);
}

/// The cosine.
template <FloatingOperand X>
X cos(const X& input) {
  return detail::unary(detail::Cos{}, input);
}

/// The error function.
template <FloatingOperand X>
X erf(const X& input) {
  return detail::unary(detail::Erf{}, input);
}

/// Holds each element between two numbers; `{}` leaves a side open. Integers take whole numbers
/// only: `cast` them to float for any other bound.
template <NumericOperand X>
X clamp(const X& input, detail::ClampBound<detail::ElementOf<X>> min,
        detail::ClampBound<detail::ElementOf<X>> max = {}) {
  detail::check(min.number || max.number, "clamp: at least one of min and max must be given");
  return detail::unary(detail::Clamp<detail::ElementOf<X>>{min.number, max.number}, input);
}

}  // namespace tinytensor
