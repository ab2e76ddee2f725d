// The formulas of arithmetic.
#pragma once

#include <string>
#include <string_view>

#include "tinytensor/formulas/formula.hpp"

namespace tinytensor::detail {

struct Neg {
  static constexpr OpType type = OpType::neg;
  static constexpr std::string_view torch = "-{0}";
  static constexpr bool linear = true;
  TINYTENSOR_INLINE static auto forward(const auto& x) { return -x; }
};

struct Add {
  static constexpr OpType type = OpType::add;
  static constexpr std::string_view torch = "{0} + {1}";
  static constexpr bool exact_on_integers = true;
  static constexpr SidesRead left_reads{};
  static constexpr SidesRead right_reads{};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) { return a + b; }
  static auto left(const auto& grad, const auto& /*at*/) { return grad; }
  static auto right(const auto& grad, const auto& /*at*/) { return grad; }
};

struct Sub {
  static constexpr OpType type = OpType::sub;
  static constexpr std::string_view torch = "{0} - {1}";
  static constexpr bool exact_on_integers = true;
  static constexpr SidesRead left_reads{};
  static constexpr SidesRead right_reads{};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) { return a - b; }
  static auto left(const auto& grad, const auto& /*at*/) { return grad; }
  static auto right(const auto& grad, const auto& /*at*/) { return grad * -1; }
};

struct Mul {
  static constexpr OpType type = OpType::mul;
  static constexpr std::string_view torch = "{0} * {1}";
  static constexpr bool exact_on_integers = true;
  static constexpr SidesRead left_reads{.b = true};
  static constexpr SidesRead right_reads{.a = true};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) { return a * b; }
  static auto left(const auto& grad, const auto& at) { return grad * at.b(); }
  static auto right(const auto& grad, const auto& at) { return grad * at.a(); }
};

struct Div {
  static constexpr OpType type = OpType::div;
  static constexpr std::string_view torch = "{0} / {1}";
  static constexpr SidesRead left_reads{.b = true};
  static constexpr SidesRead right_reads{.a = true, .b = true};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) { return a / b; }
  static auto left(const auto& grad, const auto& at) { return grad / at.b(); }
  // Dividing twice cannot overflow where b * b would.
  static auto right(const auto& grad, const auto& at) { return -grad * (at.a() / at.b() / at.b()); }
};

// Where a power is flat its gradient is zero, as in PyTorch, although the formula gives NaN.
struct Pow {
  static constexpr OpType type = OpType::pow;
  static constexpr std::string_view torch = "torch.pow({0}, {1})";
  static constexpr SidesRead left_reads{.a = true, .b = true};
  static constexpr SidesRead right_reads{.a = true, .b = true, .result = true};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) { return pow(a, b); }
  static auto left(const auto& grad, const auto& at) {
    return where(at.b() == 0, 0, grad * (at.b() * pow(at.a(), at.b() - 1)));
  }
  static auto right(const auto& grad, const auto& at) {
    const auto slope = at.result() * log(at.a());
    return grad * where(at.a() == 0, where(at.b() >= 0, 0, slope), slope);
  }
};

struct PowNumber {
  static constexpr OpType type = OpType::pow;
  double exponent;
  // Exact, because a small change in the exponent makes a large one in the power.
  [[nodiscard]] std::string torch() const {
    return text("torch.pow({0}, ", literal(exponent), ')');
  }
  TINYTENSOR_INLINE auto forward(const auto& x) const { return pow(x, exponent); }
  TINYTENSOR_INLINE auto backward(const auto& grad, const auto& x) const {
    // Zero everywhere, also where x is not finite.
    if (exponent == 0) return where(x == 0, x * 0, 0);
    return grad * (pow(x, exponent - 1) * exponent);
  }
};

// A tie shares the gradient equally.
struct Maximum {
  static constexpr OpType type = OpType::maximum;
  static constexpr std::string_view torch = "torch.maximum({0}, {1})";
  static constexpr SidesRead left_reads{.a = true, .b = true};
  static constexpr SidesRead right_reads{.a = true, .b = true};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) { return maximum(a, b); }
  static auto share(const auto& grad, const auto& mine, const auto& other) {
    return where(mine < other, 0, where(mine == other, grad / 2, grad));
  }
  static auto left(const auto& grad, const auto& at) { return share(grad, at.a(), at.b()); }
  static auto right(const auto& grad, const auto& at) { return share(grad, at.b(), at.a()); }
};

struct Minimum {
  static constexpr OpType type = OpType::minimum;
  static constexpr std::string_view torch = "torch.minimum({0}, {1})";
  static constexpr SidesRead left_reads{.a = true, .b = true};
  static constexpr SidesRead right_reads{.a = true, .b = true};
  TINYTENSOR_INLINE static auto forward(const auto& a, const auto& b) { return minimum(a, b); }
  static auto left(const auto& grad, const auto& at) { return Maximum::right(grad, at); }
  static auto right(const auto& grad, const auto& at) { return Maximum::left(grad, at); }
};

}  // namespace tinytensor::detail
