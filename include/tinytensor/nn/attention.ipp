// Defines what attention.hpp declares.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>

#include "tinytensor/nn/attention.hpp"
#include "tinytensor/nn/init.hpp"

namespace tinytensor {
namespace detail {

/// `value` everywhere, as the result of an op. A graph keeps every leaf, but frees a mask that is
/// computed from this.
template <class T>
Variable<T> expanded_number(T value, const Shape& shape, Device device) {
  return expand(Variable<T>(full<T>({}, value, device)), shape);
}

/// A boolean mask as a term to add to the scores.
template <class T, class Mask>
Variable<T> minus_infinity_where(const Mask& forbidden) {
  return masked_fill(expanded_number<T>(0, forbidden.shape(), forbidden.device()), forbidden,
                     -std::numeric_limits<T>::infinity());
}

/// `sum` may be undefined.
template <class T>
void add_term(Variable<T>& sum, const std::type_identity_t<Variable<T>>& term) {
  sum = sum.defined() ? sum + term : term;
}

}  // namespace detail

namespace nn {

template <Floating T>
AttentionMask<T>::AttentionMask(const Tensor<bool>& forbidden) {
  if (forbidden.defined()) term = detail::minus_infinity_where<T>(forbidden);
}

template <Floating T>
MultiheadAttention<T>::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                          const MultiheadAttentionOptions& options)
    : out_proj(this->register_module("out_proj", Linear<T>(embed_dim, embed_dim, {options.bias}))),
      width_(embed_dim),
      heads_(num_heads),
      options_(options) {
  detail::check(embed_dim > 0 && num_heads > 0 && embed_dim % num_heads == 0,
                "MultiheadAttention: ", num_heads, " heads do not divide ", embed_dim, " features");
  detail::check_drop_rate("MultiheadAttention", options.dropout);
  const std::int64_t kdim = options.kdim.value_or(embed_dim);
  const std::int64_t vdim = options.vdim.value_or(embed_dim);
  if (kdim == embed_dim && vdim == embed_dim) {
    in_proj_weight = projection("in_proj_weight", {3 * embed_dim, embed_dim});
  } else {
    separate_weights_ = {projection("q_proj_weight", {embed_dim, embed_dim}),
                         projection("k_proj_weight", {embed_dim, kdim}),
                         projection("v_proj_weight", {embed_dim, vdim})};
    in_proj_weight = this->register_parameter("in_proj_weight", Tensor<T>());
  }
  in_proj_bias = this->register_parameter("in_proj_bias",
                                          options.bias ? zeros<T>({3 * embed_dim}) : Tensor<T>());
  if (options.bias) init::zeros_(out_proj.bias);
  this->set_description(detail::text(embed_dim, ", ", num_heads));
}

template <Floating T>
auto MultiheadAttention<T>::operator()(const Variable<T>& query, const Variable<T>& key,
                                       const Variable<T>& value, const Arguments& arguments) const
    -> Result {
  return this->with_hooks(query, key, value, [&](const auto& q, const auto& k, const auto& v) {
    return forward(q, k, v, arguments);
  });
}

template <Floating T>
auto MultiheadAttention<T>::forward(const Variable<T>& query, const Variable<T>& key,
                                    const Variable<T>& value, const Arguments& arguments) const
    -> Result {
  const bool batched = query.dim() == 3;
  const auto [q, k, v] = project(query, key, value);
  Result result = attend(q, k, v, arguments, batched);
  // From [batch, heads, length, features] back to the caller's order.
  const Variable<T> merged =
      flatten(permute(result.output,
                      options_.batch_first || !batched ? Dims{0, 2, 1, 3} : Dims{2, 0, 1, 3}),
              2);
  result.output = out_proj(batched ? merged : select(merged, 0, 0));
  if (!arguments.need_weights) return result;
  if (arguments.average_attn_weights) result.weights = mean(result.weights, 1);
  if (!batched) result.weights = select(result.weights, 0, 0);
  return result;
}

template <Floating T>
Variable<T> MultiheadAttention<T>::projection(const char* name, const Shape& shape) {
  Variable<T> weight = this->register_parameter(name, empty<T>(shape));
  init::xavier_uniform_(weight);
  return weight;
}

template <Floating T>
auto MultiheadAttention<T>::project(const Variable<T>& query, const Variable<T>& key,
                                    const Variable<T>& value) const -> Three {
  const int rank = query.dim();
  const int batch = options_.batch_first ? 0 : 1;
  detail::check(
      (rank == 2 || rank == 3) && key.dim() == rank && value.dim() == rank &&
          detail::erased(key.shape(), rank - 1) == detail::erased(value.shape(), rank - 1) &&
          (rank == 2 || query.size(batch) == key.size(batch)),
      "MultiheadAttention: query ", query.shape(), ", key ", key.shape(), " and value ",
      value.shape(), " must all have 2 or 3 dimensions and one batch size, and there ",
      "must be a value for each key");
  const auto third = [&](const Variable<T>& packed, int dim, std::size_t i) {
    return packed.defined() ? narrow(packed, dim, static_cast<std::int64_t>(i) * width_, width_)
                            : packed;
  };
  const bool self = in_proj_weight.defined() && detail::node_of(query) == detail::node_of(key) &&
                    detail::node_of(key) == detail::node_of(value);
  const Variable<T> all = self ? linear(query, in_proj_weight, in_proj_bias) : Variable<T>();
  Three parts{query, key, value};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    Variable<T> x =
        self ? third(all, -1, i)
             : linear(parts[i],
                      in_proj_weight.defined() ? third(in_proj_weight, 0, i) : separate_weights_[i],
                      third(in_proj_bias, 0, i));
    if (rank == 2) x = unsqueeze(x, batch);
    x = reshape(x, {x.size(0), x.size(1), heads_, width_ / heads_});
    parts[i] = permute(x, {batch, 2, 1 - batch, 3});
  }
  return parts;
}

template <Floating T>
Variable<T> MultiheadAttention<T>::combine_masks(const Arguments& arguments, const Shape& scores,
                                                 bool batched) const {
  const Shape plane = detail::part(scores, 2, 4);
  Variable<T> mask = arguments.attn_mask.term;
  if (mask.defined() && mask.shape() != plane) {
    const Shape stack = detail::joined({scores[0] * heads_}, plane);
    detail::check(mask.shape() == stack, "MultiheadAttention: attn_mask ", mask.shape(),
                  " must be ", plane, " or ", stack);
    mask = reshape(mask, scores);
  }
  if (const Variable<T>& padding = arguments.key_padding_mask.term; padding.defined()) {
    const Shape wanted = batched ? Shape{scores[0], scores[3]} : Shape{scores[3]};
    detail::check(padding.shape() == wanted, "MultiheadAttention: key_padding_mask ",
                  padding.shape(), " must be ", wanted);
    detail::add_term(mask, reshape(padding, {scores[0], 1, 1, scores[3]}));
  }
  return mask;
}

template <Floating T>
auto MultiheadAttention<T>::attend(const Variable<T>& q, const Variable<T>& k, const Variable<T>& v,
                                   const Arguments& arguments, bool batched) const -> Result {
  const Shape scores = detail::replaced(q.shape(), 3, k.size(2));
  Variable<T> mask = combine_masks(arguments, scores, batched);
  const double drop = this->is_training() ? options_.dropout : 0;
  if (!arguments.need_weights && !mask.defined()) {
    return {scaled_dot_product_attention(q, k, v,
                                         {.dropout_p = drop, .is_causal = arguments.is_causal}),
            {}};
  }
  if (arguments.is_causal) {
    const Shape plane = detail::part(scores, 2, 4);
    const Variable<bool> later = triu(detail::expanded_number(true, plane, q.device()), 1);
    detail::add_term(mask, detail::minus_infinity_where<T>(later));
  }
  if (!arguments.need_weights) {
    return {scaled_dot_product_attention(q, k, v, mask, {.dropout_p = drop}), {}};
  }
  detail::add_term(mask, matmul(q / std::sqrt(static_cast<double>(q.size(3))), transpose(k, 2, 3)));
  const Variable<T> weights = dropout(softmax(mask, -1), drop);
  return {matmul(weights, v), weights};
}

}  // namespace nn
}  // namespace tinytensor
