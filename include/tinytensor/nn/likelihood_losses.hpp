// The losses that are a negative log-likelihood or a divergence, as modules.
#pragma once

#include "tinytensor/nn/losses.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor::nn {

/// Applies `binary_cross_entropy`.
template <Floating T = float>
struct BCELoss : WeightedLossBase<T, BinaryLossOptions<T>> {
  /// Keeps the options for every call.
  explicit BCELoss(const BinaryLossOptions<T>& options = {})
      : WeightedLossBase<T, BinaryLossOptions<T>>(options) {}
  /// The cross-entropy of probabilities against targets of the same shape.
  Variable<T> operator()(const Variable<T>& input, const Variable<T>& target) const {
    return this->with_hooks(input, target, [this](const auto&... inputs) {
      return binary_cross_entropy(inputs..., this->current_options());
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `multilabel_soft_margin_loss`.
template <Floating T = float>
struct MultiLabelSoftMarginLoss : WeightedLossBase<T, BinaryLossOptions<T>> {
  /// Keeps the options for every call.
  explicit MultiLabelSoftMarginLoss(const BinaryLossOptions<T>& options = {})
      : WeightedLossBase<T, BinaryLossOptions<T>>(options) {}
  /// The binary cross-entropy of logits, averaged over the classes first.
  template <NumericOperand Target>
  Variable<T> operator()(const Variable<T>& input, const Target& target) const {
    return this->with_hooks(input, target, [this](const auto&... inputs) {
      return multilabel_soft_margin_loss(inputs..., this->current_options());
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `kl_div`.
template <Floating T = float>
struct KLDivLoss : LossBase<T, KlDivOptions> {
  /// Keeps the options for every call.
  explicit KLDivLoss(const KlDivOptions& options = {}) : LossBase<T, KlDivOptions>(options) {}
  /// The Kullback-Leibler divergence. `input` holds log-probabilities.
  Variable<T> operator()(const Variable<T>& input, const Variable<T>& target) const {
    return this->with_hooks(
        input, target, [this](const auto&... inputs) { return kl_div(inputs..., this->options_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `poisson_nll_loss`.
template <Floating T = float>
struct PoissonNLLLoss : LossBase<T, PoissonNllLossOptions> {
  /// Keeps the options for every call.
  explicit PoissonNLLLoss(const PoissonNllLossOptions& options = {})
      : LossBase<T, PoissonNllLossOptions>(options) {}
  /// `rate - target * log(rate)`, for targets that are counts.
  template <NumericOperand Target>
  Variable<T> operator()(const Variable<T>& input, const Target& target) const {
    return this->with_hooks(input, target, [this](const auto&... inputs) {
      return poisson_nll_loss(inputs..., this->options_);
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `gaussian_nll_loss`.
template <Floating T = float>
struct GaussianNLLLoss : LossBase<T, GaussianNllLossOptions> {
  /// Keeps the options for every call.
  explicit GaussianNLLLoss(const GaussianNllLossOptions& options = {})
      : LossBase<T, GaussianNllLossOptions>(options) {}
  /// `(log(variance) + (input - target)^2 / variance) / 2`.
  Variable<T> operator()(const Variable<T>& input, const Variable<T>& target,
                         const Variable<T>& variance) const {
    return this->with_hooks(input, target, variance, [this](const auto&... inputs) {
      return gaussian_nll_loss(inputs..., this->options_);
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

}  // namespace tinytensor::nn
