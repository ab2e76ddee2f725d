// Defines what linear.hpp declares.
#pragma once

#include "tinytensor/nn/init.hpp"
#include "tinytensor/nn/linear.hpp"

namespace tinytensor::nn {

template <Floating T>
Linear<T>::Linear(std::int64_t in_features, std::int64_t out_features, LinearOptions options) {
  detail::check_shape("Linear", {out_features, in_features});
  weight = this->register_parameter(
      "weight", detail::default_weights<T>({out_features, in_features}, in_features));
  bias = this->register_parameter(
      "bias", options.bias ? detail::default_weights<T>({out_features}, in_features) : Tensor<T>());
  this->set_description(detail::text(in_features, ", ", out_features, detail::no_bias(bias)));
}

template <Floating T>
Variable<T> Linear<T>::operator()(const Variable<T>& x) const {
  return this->with_hooks(x, [this](const Variable<T>& in) { return linear(in, weight, bias); });
}

template <Floating T>
Embedding<T>::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
                        EmbeddingOptions options)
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

template <Floating T>
Variable<T> Embedding<T>::operator()(const Tensor<std::int64_t>& indices) const {
  return this->with_hooks(indices,
                          [this](const auto& in) { return embedding(in, weight, options_); });
}

}  // namespace tinytensor::nn
