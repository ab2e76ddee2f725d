// Multi-head attention.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "tinytensor/nn/linear.hpp"

namespace tinytensor::nn {

/// A mask of `MultiheadAttention`, which a Variable or a Tensor converts to.
template <Floating T = float>
struct AttentionMask {
  /// No mask.
  AttentionMask() = default;
  /// Numbers that are added to the scores.
  AttentionMask(const Variable<T>& added) : term(added) {}
  AttentionMask(const Tensor<T>& added) : term(added) {}
  /// True forbids attending to a key.
  AttentionMask(const Tensor<bool>& forbidden);

  /// What is added to the scores; undefined if there is no mask.
  Variable<T> term;
};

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
    AttentionMask<T> key_padding_mask = {};
    /// Without the weights, the fused kernel runs.
    bool need_weights = true;
    /// [queries, keys] or [batch * heads, queries, keys].
    AttentionMask<T> attn_mask = {};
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
                     const MultiheadAttentionOptions& options = {});

  /// For self-attention, pass one Variable three times: it is then projected in one product.
  Result operator()(const Variable<T>& query, const Variable<T>& key, const Variable<T>& value,
                    const Arguments& arguments = {}) const;
  TINYTENSOR_REFUSE_OTHER_INPUTS;

  /// The projections of the queries, keys and values, one under another. The weight is undefined
  /// if `kdim` or `vdim` differs.
  Variable<T> in_proj_weight, in_proj_bias;
  /// The projection of the joined heads.
  Linear<T> out_proj;

 private:
  using Three = std::array<Variable<T>, 3>;

  Variable<T> projection(const char* name, const Shape& shape);

  [[nodiscard]] Result forward(const Variable<T>& query, const Variable<T>& key,
                               const Variable<T>& value, const Arguments& arguments) const;

  /// Each as [batch, heads, length, features].
  [[nodiscard]] Three project(const Variable<T>& query, const Variable<T>& key,
                              const Variable<T>& value) const;

  /// The caller's masks as one term for scores of this shape; undefined if there are none.
  [[nodiscard]] Variable<T> combine_masks(const Arguments& arguments, const Shape& scores,
                                          bool batched) const;

  [[nodiscard]] Result attend(const Variable<T>& q, const Variable<T>& k, const Variable<T>& v,
                              const Arguments& arguments, bool batched) const;

  /// The projections of the queries, keys and values, if `in_proj_weight` is undefined.
  Three separate_weights_;
  std::int64_t width_;
  std::int64_t heads_;
  MultiheadAttentionOptions options_;
};

}  // namespace tinytensor::nn

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/nn/attention.ipp"
#endif
