// Distances and angles between vectors, and the losses that are made of them, as modules.
#pragma once

#include "tinytensor/nn/losses.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor::nn {

/// Applies `cosine_similarity`.
template <Floating T = float>
class CosineSimilarity : public Module<T> {
 public:
  /// Keeps the options for every call.
  explicit CosineSimilarity(const CosineSimilarityOptions& options = {}) : options_(options) {}
  /// The cosine of the angle between each pair of vectors.
  Variable<T> operator()(const Variable<T>& x1, const Variable<T>& x2) const {
    return this->with_hooks(
        x1, x2, [this](const auto&... inputs) { return cosine_similarity(inputs..., options_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  CosineSimilarityOptions options_;
};

/// Applies `pairwise_distance`.
template <Floating T = float>
class PairwiseDistance : public Module<T> {
 public:
  /// Keeps the options for every call.
  explicit PairwiseDistance(const PairwiseDistanceOptions& options = {}) : options_(options) {}
  /// The norm of `x1 - x2 + eps` along the last dimension.
  Variable<T> operator()(const Variable<T>& x1, const Variable<T>& x2) const {
    return this->with_hooks(
        x1, x2, [this](const auto&... inputs) { return pairwise_distance(inputs..., options_); });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  PairwiseDistanceOptions options_;
};

/// Applies `cosine_embedding_loss`.
template <Floating T = float>
struct CosineEmbeddingLoss : LossBase<T, CosineEmbeddingLossOptions> {
  /// Keeps the options for every call.
  explicit CosineEmbeddingLoss(const CosineEmbeddingLossOptions& options = {})
      : LossBase<T, CosineEmbeddingLossOptions>(options) {}
  /// `1 - cosine` where the target is 1, and `max(0, cosine - margin)` where it is -1.
  template <NumericOperand Target>
  Variable<T> operator()(const Variable<T>& input1, const Variable<T>& input2,
                         const Target& target) const {
    return this->with_hooks(input1, input2, target, [this](const auto&... inputs) {
      return cosine_embedding_loss(inputs..., this->options_);
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

/// Applies `triplet_margin_loss`.
template <Floating T = float>
struct TripletMarginLoss : LossBase<T, TripletMarginLossOptions> {
  /// Keeps the options for every call.
  explicit TripletMarginLoss(const TripletMarginLossOptions& options = {})
      : LossBase<T, TripletMarginLossOptions>(options) {}
  /// `max(0, distance(anchor, positive) - distance(anchor, negative) + margin)`.
  Variable<T> operator()(const Variable<T>& anchor, const Variable<T>& positive,
                         const Variable<T>& negative) const {
    return this->with_hooks(anchor, positive, negative, [this](const auto&... inputs) {
      return triplet_margin_loss(inputs..., this->options_);
    });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;
};

}  // namespace tinytensor::nn
