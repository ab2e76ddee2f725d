// Layers that are one table of weights: Linear and Embedding.
#pragma once

#include <cstdint>

#include "tinytensor/nn/module.hpp"
#include "tinytensor/ops/ops.hpp"

namespace tinytensor::nn {

/// The options of `Linear`.
struct LinearOptions {
  /// Whether to add a learnt bias to each output feature.
  bool bias = true;
};

/// `x weight^T + bias`, over the last dimension.
template <Floating T = float>
class Linear : public Module<T> {
 public:
  /// The weight is [out_features, in_features]. It and the bias start uniform within
  /// `1 / sqrt(in_features)`, as in PyTorch.
  TINYTENSOR_COLD Linear(std::int64_t in_features, std::int64_t out_features,
                         LinearOptions options = {});

  /// From [..., in_features] to [..., out_features].
  Variable<T> operator()(const Variable<T>& x) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// The size of the input's last dimension.
  [[nodiscard]] std::int64_t in_features() const { return weight.size(1); }
  /// That of the result's.
  [[nodiscard]] std::int64_t out_features() const { return weight.size(0); }

  /// `bias` is undefined if the layer has none.
  Variable<T> weight, bias;
};

/// Looks up a row of weights for each index. The row at `padding_idx` starts at zero.
template <Floating T = float>
class Embedding : public Module<T> {
 public:
  /// The rows start as draws from the standard normal distribution.
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, EmbeddingOptions options = {});

  /// A layer whose weight shares the elements of `embeddings`, and does not learn if `freeze`.
  static Embedding from_pretrained(const Tensor<T>& embeddings, Flag freeze = true,
                                   EmbeddingOptions options = {});

  /// The result has the indices' shape, and then `embedding_dim`.
  Variable<T> operator()(const Tensor<std::int64_t>& indices) const;

  /// [num_embeddings, embedding_dim].
  Variable<T> weight;

 private:
  Embedding(const Tensor<T>& table, EmbeddingOptions options, bool learns);

  EmbeddingOptions options_;
};

}  // namespace tinytensor::nn

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/linear.ipp"
#endif
