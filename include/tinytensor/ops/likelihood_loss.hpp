// Losses that are the negative logarithm of a likelihood, or a divergence between two.
#pragma once

#include <cstddef>
#include <numbers>
#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/activation_variants.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/compare.hpp"
#include "tinytensor/ops/loss_reduction.hpp"
#include "tinytensor/ops/math.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/predicates.hpp"
#include "tinytensor/ops/promotion.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/special.hpp"
#include "tinytensor/ops/support/loss.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {
namespace detail {

/// The operands are probabilities, targets and weight.
struct BernoulliLoss {
  static constexpr OpType type = OpType::binary_cross_entropy;
  static constexpr std::size_t required = 2;
  LossReduction reduction;
  bool weighted;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& target, const Tensor<T>& weight) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

/// The shape under which `var` broadcasts against the input of `gaussian_nll_loss`.
Shape shape_of_variance(const Shape& input, const Shape& var);

}  // namespace detail

/// The options of `binary_cross_entropy` and `multilabel_soft_margin_loss`.
template <Floating T = float>
struct BinaryLossOptions {
  /// Multiplies each term. It broadcasts to the input, or is undefined.
  Tensor<T> weight{};
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
};

/// The cross-entropy of probabilities against targets of the same shape. All must be between 0 and
/// 1. No logarithm counts as less than -100, so that the result is finite.
template <FloatingOperand X, OperandLike<X> Target>
auto binary_cross_entropy(const X& input, const Target& target,
                          const BinaryLossOptions<ElementOf<X>>& options = {}) {
  const detail::BernoulliLoss op{{"binary_cross_entropy", options.reduction},
                                 options.weight.defined()};
  return detail::apply(op, input, target, options.weight);
}

/// `binary_cross_entropy_with_logits`, averaged over the classes in the last dimension first.
template <FloatingOperand X, Operand Target>
auto multilabel_soft_margin_loss(const X& input, const Target& target,
                                 const BinaryLossOptions<ElementOf<X>>& options = {}) {
  const detail::LossReduction reduction("multilabel_soft_margin_loss", options.reduction);
  detail::check_target_shape("multilabel_soft_margin_loss", input.shape(), target.shape());
  const auto wanted = detail::promoted<ElementOf<X>>(target, input);
  const auto terms = -(wanted * logsigmoid(input) + (1 - wanted) * logsigmoid(-input));
  return reduction.reduce(mean(options.weight.defined() ? terms * options.weight : terms, -1));
}

/// The options of `kl_div`.
struct KlDivOptions {
  /// "none", "mean", "sum" or "batchmean". The last divides the sum by the first dimension's size,
  /// which gives the divergence of an average sample.
  std::string reduction = "mean";
  /// Whether the target holds logarithms too.
  bool log_target = false;
};

/// The Kullback-Leibler terms `target * (log(target) - input)`. The input holds log-probabilities.
template <FloatingOperand X, OperandLike<X> Target>
auto kl_div(const X& input, const Target& target, const KlDivOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(kl_div, input, target, options);
  const auto terms =
      options.log_target ? exp(target) * (target - input) : xlogy(target, target) - target * input;
  if (options.reduction == "batchmean") return sum(terms) / (input.dim() == 0 ? 1 : input.size(0));
  return detail::LossReduction("kl_div", options.reduction).reduce(terms);
}

/// The options of `poisson_nll_loss`.
struct PoissonNllLossOptions {
  /// Whether the input is the logarithm of the rate.
  bool log_input = true;
  /// Whether to add Stirling's approximation of `log(target!)`, where the target is above 1.
  bool full = false;
  /// Added to a rate before its logarithm is taken.
  double eps = 1e-8;
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
};

/// `rate - target * log(rate)`, for targets that are counts.
template <FloatingOperand X, NumericOperand Target>
auto poisson_nll_loss(const X& input, const Target& target,
                      const PoissonNllLossOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(poisson_nll_loss, input, target, options);
  const detail::LossReduction reduction("poisson_nll_loss", options.reduction);
  const auto count = cast<ElementOf<X>>(target);
  const auto terms =
      options.log_input ? exp(input) - count * input : input - count * log(input + options.eps);
  if (!options.full) return reduction.reduce(terms);
  const auto stirling = count * log(count) - count + 0.5 * log(2 * std::numbers::pi * count);
  return reduction.reduce(terms + where(count <= 1, 0, stirling));
}

/// The options of `gaussian_nll_loss`.
struct GaussianNllLossOptions {
  /// Whether to add the constant `log(2 * pi) / 2`.
  bool full = false;
  /// A smaller variance counts as this, but still gets its gradient.
  double eps = 1e-6;
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
};

/// `(log(var) + (input - target)^2 / var) / 2`. `var` has the input's shape, except that one size
/// may be 1, or the last may be missing.
template <FloatingOperand X, OperandLike<X> Target, OperandLike<X> Var>
auto gaussian_nll_loss(const X& input, const Target& target, const Var& var,
                       const GaussianNllLossOptions& options = {}) {
  const Var given = reshape(var, detail::shape_of_variance(input.shape(), var.shape()));
  TINYTENSOR_AS_ONE_OP(gaussian_nll_loss, input, target, given, options);
  const detail::LossReduction reduction("gaussian_nll_loss", options.reduction);
  const Var values = given.detach();
  detail::check(detail::holds_everywhere(~(values < 0)), "gaussian_nll_loss: var is negative");
  // A constant makes up what is missing, since `clamp` would stop the gradient.
  const Var variance = given + clamp(options.eps - values, 0);
  const auto difference = input - target;
  const Var spread = log(options.full ? variance * (2 * std::numbers::pi) : variance);
  // A mean divides first, so that one huge term does not overflow where the result would not.
  const bool averages = reduction.is_mean() && difference.numel() > 0;
  const double share = averages ? 0.5 / static_cast<double>(difference.numel()) : 0.5;
  const auto terms = share * spread + share * difference * (difference / variance);
  return averages ? sum(terms) : reduction.reduce(terms);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/likelihood_loss.ipp"
#endif
