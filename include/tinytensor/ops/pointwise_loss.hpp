// Losses that compare each element with its target.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tinytensor/formulas/losses.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/squares.hpp"

namespace tinytensor {
namespace detail {

/// How a loss's terms become its result.
class LossReduction {
 public:
  LossReduction(std::string_view op, std::string_view name)
      : none_(name == "none"), mean_(name == "mean") {
    check(none_ || mean_ || name == "sum", op, ": reduction is \"", name,
          R"(", but must be "none", "mean" or "sum")");
  }

  [[nodiscard]] bool is_none() const { return none_; }
  [[nodiscard]] bool is_mean() const { return mean_; }
  [[nodiscard]] std::string spell() const {
    return keyword<std::string_view>("reduction", none_ ? "none" : mean_ ? "mean" : "sum", "mean");
  }

  template <FloatingOperand X>
  X reduce(const X& terms) const {
    return none_ ? terms : mean_ ? mean(terms) : sum(terms);
  }

  /// The gradient of each of `count` terms, shaped to broadcast against them.
  template <class T>
  Variable<T> per_term(const Variable<T>& grad, Index count) const {
    return mean_ ? grad / count : grad;
  }

 private:
  bool none_;
  bool mean_;
};

/// PyTorch broadcasts a target of another shape, with a warning. That is nearly always a mistake,
/// such as [N, 1] against [N], and here it is an error.
inline void check_target_shape(std::string_view op, const Shape& input, const Shape& target) {
  check(input == target, op, ": input ", input, " and target ", target,
        " must have the same shape; use reshape or expand if that is what you mean");
}

/// A loss of `input - target`. Its formula has `forward(difference)`, `slope(difference)`, and
/// `attributes()`, which spells its keyword arguments.
template <class Formula>
struct DifferenceLoss {
  static constexpr OpType type = Formula::type;
  Formula formula;
  LossReduction reduction;

  [[nodiscard]] std::string torch() const {
    return text("F.", to_string(type), "({0}, {1}", reduction.spell(), formula.attributes(), ')');
  }

  template <class T>
  Tensor<T> forward(const Tensor<T>& input, const Tensor<T>& target) const {
    check_target_shape(to_string(type), input.shape(), target.shape());
    const auto loss = [this](const Tensor<T>& difference) {
      return reduction.reduce(map(to_string(type), ForwardOf<Formula>{formula}, difference));
    };
    if constexpr (type == OpType::mse_loss) {
      if (reduction.is_mean()) return measure_squares(input - target, Squares::summed, loss);
    }
    return loss(input - target);
  }

  template <class T>
  void backward(Backward<T>& op) const {
    const Variable<T> gradient =
        formula.slope(op.input(0) - op.input(1)) * reduction.per_term(op.grad, op.shape(0).numel());
    if (op.needs(0)) op.give(0, gradient);
    if (op.needs(1)) op.give(1, -gradient);
  }
};

}  // namespace detail

/// The options of `mse_loss` and `l1_loss`.
struct LossOptions {
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
};

/// The squared difference. The shapes must be equal.
template <FloatingOperand X, OperandLike<X> Target>
auto mse_loss(const X& input, const Target& target, const LossOptions& options = {}) {
  return detail::apply(
      detail::DifferenceLoss<detail::SquaredError>{{}, {"mse_loss", options.reduction}}, input,
      target);
}

/// The absolute difference. The shapes must be equal.
template <FloatingOperand X, OperandLike<X> Target>
auto l1_loss(const X& input, const Target& target, const LossOptions& options = {}) {
  return detail::apply(
      detail::DifferenceLoss<detail::AbsoluteError>{{}, {"l1_loss", options.reduction}}, input,
      target);
}

/// The options of `huber_loss`.
struct HuberLossOptions {
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
  /// The size of difference at which the loss turns from quadratic to linear. It must be positive.
  double delta = 1;
};

/// Half the squared difference up to `delta`, and a straight line beyond. The shapes must be equal.
template <FloatingOperand X, OperandLike<X> Target>
auto huber_loss(const X& input, const Target& target, const HuberLossOptions& options = {}) {
  detail::check(options.delta > 0, "huber_loss: delta ", options.delta, " must be positive");
  return detail::apply(
      detail::DifferenceLoss<detail::HuberError>{{options.delta},
                                                 {"huber_loss", options.reduction}},
      input, target);
}

}  // namespace tinytensor
