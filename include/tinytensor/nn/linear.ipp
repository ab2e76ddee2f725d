// Defines what linear.hpp declares.
#pragma once

#include "tinytensor/nn/init.hpp"
#include "tinytensor/nn/linear.hpp"

namespace tinytensor::detail {

template <class T>
Tensor<T> normal_table(const Shape& shape) {
  check_shape("Embedding", shape);
  return randn<T>(shape);
}

}  // namespace tinytensor::detail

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
    : Embedding(detail::normal_table<T>({num_embeddings, embedding_dim}), options, true) {
  if (options.padding_idx) detail::fill(select(weight.value(), 0, *options.padding_idx), 0);
}

template <Floating T>
Embedding<T>::Embedding(const Tensor<T>& table, EmbeddingOptions options, bool learns)
    : options_(options) {
  detail::check(table.defined() && table.dim() == 2, "Embedding: the embeddings must be a matrix");
  const std::int64_t rows = table.size(0);
  const std::int64_t row = options.padding_idx.value_or(0);
  detail::check(!options.padding_idx || (row >= -rows && row < rows), "Embedding: padding_idx ",
                row, " is out of range for ", rows, " rows");
  weight = this->register_parameter("weight", Variable<T>(table, learns));
  this->set_description(detail::text(rows, ", ", table.size(1)));
}

template <Floating T>
Embedding<T> Embedding<T>::from_pretrained(const Tensor<T>& embeddings, Flag freeze,
                                           EmbeddingOptions options) {
  return Embedding(embeddings, options, !freeze);
}

template <Floating T>
Variable<T> Embedding<T>::operator()(const Tensor<std::int64_t>& indices) const {
  return this->with_hooks(indices,
                          [this](const auto& in) { return embedding(in, weight, options_); });
}

}  // namespace tinytensor::nn
