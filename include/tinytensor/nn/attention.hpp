// Multi-head attention.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "tinytensor/nn/linear.hpp"

namespace tinytensor {
namespace detail {

/// A mask as a term to add to the scores. In a boolean one, true forbids.
template <Floating T>
struct AdditiveMask {
  AdditiveMask() = default;
  AdditiveMask(const Variable<T>& added) : term(added) {}
  AdditiveMask(const Tensor<T>& added) : term(added) {}
  AdditiveMask(const Tensor<bool>& forbidden) {
    if (!forbidden.defined()) return;
    term = masked_fill(zeros<T>(forbidden.shape(), forbidden.device()), forbidden,
                       -std::numeric_limits<T>::infinity());
  }

  void add(const Variable<T>& other) { term = term.defined() ? term + other : other; }

  Variable<T> term;
};

}  // namespace detail

namespace nn {

/// The options of `MultiheadAttention`.
struct MultiheadAttentionOptions {
  /// The chance that an attention weight is dropped in training.
  double dropout = 0;
  /// Whether the input and output projections have biases.
  bool bias = true;
  /// The features of the keys, if they differ from the queries'.
  std::optional<std::int64_t> kdim = {};
  /// The features of the values, if they differ from the queries'.
  std::optional<std::int64_t> vdim = {};
  /// Puts the batch before the length in the inputs and the output. The masks do not change.
  bool batch_first = false;
};

/// Attention over [length, batch, features], [batch, length, features] with `batch_first`, or
/// [length, features].
template <Floating T = float>
class MultiheadAttention : public Module<T> {
 public:
  /// A mask is a Tensor<bool> in which true forbids, or numbers that are added to the scores.
  struct Arguments {
    /// [batch, keys].
    detail::AdditiveMask<T> key_padding_mask = {};
    /// Without the weights, the fused kernel runs.
    bool need_weights = true;
    /// [queries, keys] or [batch * heads, queries, keys].
    detail::AdditiveMask<T> attn_mask = {};
    /// Whether the weights that are returned are the mean over the heads.
    bool average_attn_weights = true;
    /// Forbids later keys. It needs no `attn_mask`.
    bool is_causal = false;
  };

  /// What a call returns.
  struct Result {
    /// In the shape of the query.
    Variable<T> output;
    /// [batch, queries, keys], or [batch, heads, queries, keys] if not averaged.
    Variable<T> weights;
  };

  /// `embed_dim` counts the features of all heads together, so `num_heads` must divide it.
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     const MultiheadAttentionOptions& options = {})
      : out_proj(
            this->register_module("out_proj", Linear<T>(embed_dim, embed_dim, {options.bias}))),
        width_(embed_dim),
        heads_(num_heads),
        options_(options) {
    detail::check(embed_dim > 0 && num_heads > 0 && embed_dim % num_heads == 0,
                  "MultiheadAttention: ", num_heads, " heads do not divide ", embed_dim,
                  " features");
    detail::check_drop_rate("MultiheadAttention", options.dropout);
    const std::int64_t kdim = options.kdim.value_or(embed_dim);
    const std::int64_t vdim = options.vdim.value_or(embed_dim);
    if (kdim == embed_dim && vdim == embed_dim) {
      in_proj_weight = projection("in_proj_weight", {3 * embed_dim, embed_dim});
    } else {
      apart_ = {projection("q_proj_weight", {embed_dim, embed_dim}),
                projection("k_proj_weight", {embed_dim, kdim}),
                projection("v_proj_weight", {embed_dim, vdim})};
      in_proj_weight = this->register_parameter("in_proj_weight", Tensor<T>());
    }
    in_proj_bias = this->register_parameter("in_proj_bias",
                                            options.bias ? zeros<T>({3 * embed_dim}) : Tensor<T>());
    if (options.bias) init::zeros_(out_proj.bias);
    this->set_description(detail::text(embed_dim, ", ", num_heads));
  }

  /// For self-attention, pass one Variable three times: it is then projected in one product.
  Result operator()(const Variable<T>& query, const Variable<T>& key, const Variable<T>& value,
                    const Arguments& arguments = {}) const {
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

  /// The projections of the queries, keys and values, one under another. The weight is undefined
  /// if `kdim` or `vdim` differs.
  Variable<T> in_proj_weight, in_proj_bias;
  /// The projection of the joined heads.
  Linear<T> out_proj;

 private:
  using Three = std::array<Variable<T>, 3>;

  Variable<T> projection(const char* name, const Shape& shape) {
    Variable<T> weight = this->register_parameter(name, empty<T>(shape));
    init::xavier_uniform_(weight);
    return weight;
  }

  /// Each as [batch, heads, length, features].
  [[nodiscard]] Three project(const Variable<T>& query, const Variable<T>& key,
                              const Variable<T>& value) const {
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
          self
              ? third(all, -1, i)
              : linear(parts[i], in_proj_weight.defined() ? third(in_proj_weight, 0, i) : apart_[i],
                       third(in_proj_bias, 0, i));
      if (rank == 2) x = unsqueeze(x, batch);
      x = reshape(x, {x.size(0), x.size(1), heads_, width_ / heads_});
      parts[i] = permute(x, {batch, 2, 1 - batch, 3});
    }
    return parts;
  }

  /// The caller's masks as one term for scores of this shape; undefined if there are none.
  [[nodiscard]] detail::AdditiveMask<T> combine_masks(const Arguments& arguments,
                                                      const Shape& scores, bool batched) const {
    const Shape plane = detail::part(scores, 2, 4);
    detail::AdditiveMask<T> mask = arguments.attn_mask;
    if (mask.term.defined() && mask.term.shape() != plane) {
      const Shape stack = detail::joined({scores[0] * heads_}, plane);
      detail::check(mask.term.shape() == stack, "MultiheadAttention: attn_mask ", mask.term.shape(),
                    " must be ", plane, " or ", stack);
      mask.term = reshape(mask.term, scores);
    }
    if (const Variable<T>& padding = arguments.key_padding_mask.term; padding.defined()) {
      const Shape wanted = batched ? Shape{scores[0], scores[3]} : Shape{scores[3]};
      detail::check(padding.shape() == wanted, "MultiheadAttention: key_padding_mask ",
                    padding.shape(), " must be ", wanted);
      mask.add(reshape(padding, {scores[0], 1, 1, scores[3]}));
    }
    return mask;
  }

  [[nodiscard]] Result attend(const Variable<T>& q, const Variable<T>& k, const Variable<T>& v,
                              const Arguments& arguments, bool batched) const {
    const Shape scores = detail::replaced(q.shape(), 3, k.size(2));
    detail::AdditiveMask<T> mask = combine_masks(arguments, scores, batched);
    const double drop = this->is_training() ? options_.dropout : 0;
    if (!arguments.need_weights && !mask.term.defined()) {
      return {scaled_dot_product_attention(q, k, v,
                                           {.dropout_p = drop, .is_causal = arguments.is_causal}),
              {}};
    }
    if (arguments.is_causal) {
      const T forbidden = -std::numeric_limits<T>::infinity();
      mask.add(triu(full<T>(detail::part(scores, 2, 4), forbidden, q.device()), 1));
    }
    if (!arguments.need_weights) {
      return {scaled_dot_product_attention(q, k, v, mask.term, {.dropout_p = drop}), {}};
    }
    mask.add(matmul(q / std::sqrt(static_cast<double>(q.size(3))), transpose(k, 2, 3)));
    const Variable<T> weights = dropout(softmax(mask.term, -1), drop);
    return {matmul(weights, v), weights};
  }

  Three apart_;
  std::int64_t width_;
  std::int64_t heads_;
  MultiheadAttentionOptions options_;
};

}  // namespace nn
}  // namespace tinytensor
