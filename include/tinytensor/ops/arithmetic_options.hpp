// The forms of add, sub and div that take options.
#pragma once

#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/formulas/functions.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {

/// The options of `add` and `sub`.
struct AddOptions {
  /// Multiplies the second operand.
  double alpha = 1;
};

/// The options of `div`.
struct DivOptions {
  /// "floor" rounds down, and "trunc" towards zero.
  std::string rounding_mode{};
};

namespace detail {

template <class T, class X>
auto times_alpha(std::string_view op, const X& x, double alpha) {
  check(Floating<T> || (alpha == std::trunc(alpha) && std::abs(alpha) <= 0x1p53), op, ": alpha ",
        alpha, " must be a whole number for integers");
  return x * static_cast<T>(alpha);
}

template <class T>
struct RoundedDiv {
  static constexpr OpType type = OpType::div;
  static constexpr std::size_t required = 0;
  MaybeNumber<T> first;
  MaybeNumber<T> second;
  bool down;

  [[nodiscard]] std::string torch() const {
    const std::string call =
        text("torch.div({0}, {1}, rounding_mode=\"", down ? "floor" : "trunc", "\")");
    return second.spell(first.spell(call, 0, true), 1, true);
  }

  [[nodiscard]] Tensor<T> forward(const Tensor<T>& a, const Tensor<T>& b) const {
    const Tensor<T> dividend = first.value("div", a, b.device());
    const Tensor<T> divisor = second.value("div", b, a.device());
    if constexpr (Floating<T>) {
      return map("div", RoundedQuotient{down}, dividend, divisor);
    } else {
      check(sum(divisor == 0).item() == 0, "div: integers cannot be divided by zero");
      return map("div", WholeQuotient{down}, dividend, divisor);
    }
  }

  // A staircase is flat.
  static void backward(Backward<T>& op) {
    for (const std::size_t side : {0U, 1U}) {
      if (op.needs(side)) op.give(side, Variable<T>(zeros<T>(op.shape(side), op.device(side))));
    }
  }
};

}  // namespace detail

/// `a + alpha * b`.
template <class A, class B>
requires detail::NumericPair<A, B>
auto add(const A& a, const B& b, const AddOptions& options) {
  return a + detail::times_alpha<detail::CommonElement<A, B>>("add", b, options.alpha);
}

/// `a - alpha * b`.
template <class A, class B>
requires detail::NumericPair<A, B>
auto sub(const A& a, const B& b, const AddOptions& options) {
  return a - detail::times_alpha<detail::CommonElement<A, B>>("sub", b, options.alpha);
}

/// `a / b`, rounded to a whole number. It divides integers too.
template <class A, class B>
requires detail::NumericPair<A, B>
auto div(const A& a, const B& b, const DivOptions& options) {
  using T = detail::CommonElement<A, B>;
  using Side = detail::MaybeNumber<T>;
  const std::string& mode = options.rounding_mode;
  detail::check(mode == "floor" || mode == "trunc", "div: rounding_mode is \"", mode,
                R"(", but must be "floor" or "trunc")");
  return detail::apply(detail::RoundedDiv<T>{Side::from(a), Side::from(b), mode == "floor"},
                       Side::operand(a), Side::operand(b));
}

}  // namespace tinytensor
