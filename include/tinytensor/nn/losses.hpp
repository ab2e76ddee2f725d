// The losses as modules. Each takes the options of its function. Weights among them become buffers,
// so that they are saved and moved with the module.
#pragma once

#include <cstdint>
#include <utility>

#include "tinytensor/nn/module.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor::nn {

/// What the losses have in common: the options that they pass to their function.
template <Floating T, class Options>
class LossBase : public Module<T> {
 protected:
  /// The options are checked when the loss is computed.
  explicit LossBase(Options options) : options_(std::move(options)) {}

  /// As they were given.
  Options options_;
};

/// What the losses with a `weight` have in common.
template <Floating T, class Options>
class WeightedLossBase : public LossBase<T, Options> {
 public:
  /// Undefined if none was given.
  Variable<T> weight;

 protected:
  /// The weight among the options becomes a buffer.
  explicit WeightedLossBase(const Options& options)
      : LossBase<T, Options>(options), weight(this->register_buffer("weight", options.weight)) {}

  /// The options, with the weight as it is now.
  [[nodiscard]] Options current_options() const {
    Options options = this->options_;
    options.weight = detail::value_of(weight);
    return options;
  }
};

/// Applies `mse_loss`.
template <Floating T = float>
struct MSELoss : LossBase<T, LossOptions> {
  /// Keeps the options for every call.
  explicit MSELoss(const LossOptions& options = {}) : LossBase<T, LossOptions>(options) {}
  /// The squared difference. The shapes must be equal.
  Variable<T> operator()(const Variable<T>& input, const Variable<T>& target) const {
    return this->with_hooks(input, target, [this](const auto& x, const auto& y) {
      return mse_loss(x, y, this->options_);
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `l1_loss`.
template <Floating T = float>
struct L1Loss : LossBase<T, LossOptions> {
  /// Keeps the options for every call.
  explicit L1Loss(const LossOptions& options = {}) : LossBase<T, LossOptions>(options) {}
  /// The absolute difference. The shapes must be equal.
  Variable<T> operator()(const Variable<T>& input, const Variable<T>& target) const {
    return this->with_hooks(input, target, [this](const auto& x, const auto& y) {
      return l1_loss(x, y, this->options_);
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `huber_loss`.
template <Floating T = float>
struct HuberLoss : LossBase<T, HuberLossOptions> {
  /// Keeps the options for every call.
  explicit HuberLoss(const HuberLossOptions& options = {})
      : LossBase<T, HuberLossOptions>(options) {}
  /// Half the squared difference up to `delta`, and a straight line beyond.
  Variable<T> operator()(const Variable<T>& input, const Variable<T>& target) const {
    return this->with_hooks(input, target, [this](const auto& x, const auto& y) {
      return huber_loss(x, y, this->options_);
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `smooth_l1_loss`.
template <Floating T = float>
struct SmoothL1Loss : LossBase<T, SmoothL1LossOptions> {
  /// Keeps the options for every call.
  explicit SmoothL1Loss(const SmoothL1LossOptions& options = {})
      : LossBase<T, SmoothL1LossOptions>(options) {}
  /// A parabola up to `beta`, and a line of slope 1 beyond.
  Variable<T> operator()(const Variable<T>& input, const Variable<T>& target) const {
    return this->with_hooks(input, target, [this](const auto&... inputs) {
      return smooth_l1_loss(inputs..., this->options_);
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `nll_loss`.
template <Floating T = float>
struct NLLLoss : WeightedLossBase<T, NllLossOptions<T>> {
  /// Keeps the options for every call.
  explicit NLLLoss(const NllLossOptions<T>& options = {})
      : WeightedLossBase<T, NllLossOptions<T>>(options) {}
  /// Minus the log-probability of each label.
  Variable<T> operator()(const Variable<T>& input, const Variable<std::int64_t>& labels) const {
    return this->with_hooks(input, labels, [this](const auto& x, const auto& y) {
      return nll_loss(x, y, this->current_options());
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `cross_entropy`.
template <Floating T = float>
struct CrossEntropyLoss : WeightedLossBase<T, CrossEntropyOptions<T>> {
  /// Keeps the options for every call.
  explicit CrossEntropyLoss(const CrossEntropyOptions<T>& options = {})
      : WeightedLossBase<T, CrossEntropyOptions<T>>(options) {}
  /// `target` holds int64 labels, or class probabilities in the shape of the logits.
  template <Operand Target>
  Variable<T> operator()(const Variable<T>& logits, const Target& target) const {
    return this->with_hooks(logits, target, [this](const auto& x, const auto& y) {
      return cross_entropy(x, y, this->current_options());
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `binary_cross_entropy_with_logits`.
template <Floating T = float>
struct BCEWithLogitsLoss : WeightedLossBase<T, BinaryCrossEntropyOptions<T>> {
  /// Keeps the options for every call.
  explicit BCEWithLogitsLoss(const BinaryCrossEntropyOptions<T>& options = {})
      : WeightedLossBase<T, BinaryCrossEntropyOptions<T>>(options) {}
  /// The cross-entropy of `sigmoid(logits)` against probabilities of the same shape.
  Variable<T> operator()(const Variable<T>& logits, const Variable<T>& target) const {
    return this->with_hooks(logits, target, [this](const auto& x, const auto& y) {
      BinaryCrossEntropyOptions<T> options = this->current_options();
      options.pos_weight = detail::value_of(pos_weight);
      return binary_cross_entropy_with_logits(x, y, options);
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// Undefined if none was given.
  Variable<T> pos_weight = this->register_buffer("pos_weight", this->options_.pos_weight);
};

}  // namespace tinytensor::nn
