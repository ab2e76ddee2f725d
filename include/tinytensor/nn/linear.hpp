// Layers that are one table of weights: Linear and Embedding.
#pragma once

#include <cstdint>

#include "tinytensor/nn/init.hpp"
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
  /// The weight is [out_features, in_features]. It and the bias start uniform within `1 /
  /// sqrt(in_features)`, as in PyTorch.
  TINYTENSOR_COLD Linear(std::int64_t in_features, std::int64_t out_features,
                         LinearOptions options = {}) {
    detail::check_shape("Linear", {out_features, in_features});
    weight = this->register_parameter(
        "weight", detail::default_weights<T>({out_features, in_features}, in_features));
    bias = this->register_parameter(
        "bias",
        options.bias ? detail::default_weights<T>({out_features}, in_features) : Tensor<T>());
    this->set_description(detail::text(in_features, ", ", out_features, detail::no_bias(bias)));
  }

  /// From [..., in_features] to [..., out_features].
  Variable<T> operator()(const Variable<T>& x) const { return linear(x, weight, bias); }

  /// `bias` is undefined if the layer has none.
  Variable<T> weight, bias;
};

/// Looks up a row of weights for each index. The row at `padding_idx` starts at zero.
template <Floating T = float>
class Embedding : public Module<T> {
 public:
  /// The rows start as draws from the standard normal distribution.
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, EmbeddingOptions options = {})
      : options_(options) {
    detail::check_shape("Embedding", {num_embeddings, embedding_dim});
    const std::int64_t row = options.padding_idx.value_or(0);
    detail::check(!options.padding_idx || (row >= -num_embeddings && row < num_embeddings),
                  "Embedding: padding_idx ", row, " is out of range for ", num_embeddings, " rows");
    const Tensor<T> table = randn<T>({num_embeddings, embedding_dim});
    if (options.padding_idx) detail::fill(select(table, 0, row), 0);
    weight = this->register_parameter("weight", table);
    this->set_description(detail::text(num_embeddings, ", ", embedding_dim));
  }

  /// The result has the indices' shape, and then `embedding_dim`.
  Variable<T> operator()(const Tensor<std::int64_t>& indices) const {
    return embedding(indices, weight, options_);
  }

  /// [num_embeddings, embedding_dim].
  Variable<T> weight;

 private:
  EmbeddingOptions options_;
};

}  // namespace tinytensor::nn
