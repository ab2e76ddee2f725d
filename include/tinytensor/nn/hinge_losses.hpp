// The losses whose targets are 1 or -1, as modules.
#pragma once

#include "tinytensor/nn/losses.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor::nn {

/// Applies `margin_ranking_loss`.
template <Floating T = float>
struct MarginRankingLoss : LossBase<T, MarginRankingLossOptions> {
  /// Keeps the options for every call.
  explicit MarginRankingLoss(const MarginRankingLossOptions& options = {})
      : LossBase<T, MarginRankingLossOptions>(options) {}
  /// `max(0, margin - target * (input1 - input2))`.
  template <NumericOperand Target>
  Variable<T> operator()(const Variable<T>& input1, const Variable<T>& input2,
                         const Target& target) const {
    return this->with_hooks(input1, input2, target, [this](const auto&... inputs) {
      return margin_ranking_loss(inputs..., this->options_);
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `hinge_embedding_loss`.
template <Floating T = float>
struct HingeEmbeddingLoss : LossBase<T, HingeEmbeddingLossOptions> {
  /// Keeps the options for every call.
  explicit HingeEmbeddingLoss(const HingeEmbeddingLossOptions& options = {})
      : LossBase<T, HingeEmbeddingLossOptions>(options) {}
  /// `input` where the target is 1, and `max(0, margin - input)` where it is -1.
  template <NumericOperand Target>
  Variable<T> operator()(const Variable<T>& input, const Target& target) const {
    return this->with_hooks(input, target, [this](const auto&... inputs) {
      return hinge_embedding_loss(inputs..., this->options_);
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `soft_margin_loss`.
template <Floating T = float>
struct SoftMarginLoss : LossBase<T, LossOptions> {
  /// Keeps the options for every call.
  explicit SoftMarginLoss(const LossOptions& options = {}) : LossBase<T, LossOptions>(options) {}
  /// `log(1 + exp(-target * input))`.
  template <NumericOperand Target>
  Variable<T> operator()(const Variable<T>& input, const Target& target) const {
    return this->with_hooks(input, target, [this](const auto&... inputs) {
      return soft_margin_loss(inputs..., this->options_);
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

}  // namespace tinytensor::nn
