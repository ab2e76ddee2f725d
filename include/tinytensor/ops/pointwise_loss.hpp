// Losses that compare each element with its target.
#pragma once

#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/formulas/losses.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/loss_reduction.hpp"

namespace tinytensor {
namespace detail {

/// A loss of `input - target`. Its formula has `forward(difference)`, `slope(difference)`, and
/// `attributes()`, which spells its keyword arguments.
template <class Formula>
struct DifferenceLoss {
  static constexpr OpType type = Formula::type;
  Formula formula;
  LossReduction reduction;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& input, const Tensor<T>& target) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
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

/// The options of `smooth_l1_loss`.
struct SmoothL1LossOptions {
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
  /// The size of difference at which the loss turns from quadratic to linear. 0 gives `l1_loss`.
  double beta = 1;
};

/// `huber_loss` divided by its delta, so that the straight parts have a slope of 1.
template <FloatingOperand X, OperandLike<X> Target>
auto smooth_l1_loss(const X& input, const Target& target, const SmoothL1LossOptions& options = {}) {
  detail::check(options.beta >= 0, "smooth_l1_loss: beta ", options.beta, " cannot be negative");
  if (options.beta == 0) return l1_loss(input, target, {options.reduction});
  const auto loss = huber_loss(input, target, {options.reduction, options.beta});
  return options.beta == 1 ? loss : loss / options.beta;
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/pointwise_loss.ipp"
#endif
