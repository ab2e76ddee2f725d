// The operators of language models: Attention and RotaryEmbedding.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <string_view>
#include <vector>

#include "tinytensor/onnx/indexing.hpp"

namespace tinytensor::detail::onnx {

/// An input as [batch, heads, length, features]. If it has its heads side by side in the last of
/// three dimensions, `attribute` counts them.
template <class T>
Variable<T> by_heads(const Call<T>& call, std::size_t input, std::string_view attribute) {
  const Shape shape = call.shape(input);
  if (shape.rank() == 4) return call.real(input);
  const Index heads = call.integer(attribute, 0);
  check(shape.rank() == 3 && heads > 0 && shape[2] % heads == 0, "input ", shape,
        " must have 4 dimensions, or 3 with a last that ", attribute, " divides");
  return transpose(reshape(call.real(input), {shape[0], shape[1], heads, shape[2] / heads}), 1, 2);
}

/// Undoes `by_heads`, if the first input needed it.
template <class T>
Variable<T> like_first_input(const Call<T>& call, const Variable<T>& heads) {
  return call.shape(0).rank() == 4 ? heads : flatten(transpose(heads, 1, 2), 2);
}

/// All that is added to the scores, with minus infinity for a key that a query may not see. It is
/// undefined if there is nothing to add.
template <class T>
Variable<T> attention_bias(const Call<T>& call, const Shape& scores) {
  constexpr T hidden = -std::numeric_limits<T>::infinity();
  constexpr std::size_t mask = 3, past = 4, lengths = 6;
  Variable<T> bias;
  const auto keep_only = [&](const Tensor<bool>& seen) {
    bias = where(seen, bias.defined() ? bias : Variable<T>(zeros<T>({})), hidden);
  };
  if (call.has(mask)) {
    const Shape shape = call.shape(mask);
    check(shape.rank() >= 1 && shape.rank() <= 4 && shape[-1] <= scores[3], "mask ", shape,
          " does not fit scores ", scores);
    if (call.is_real(mask)) {
      bias = call.real(mask);
    } else {
      keep_only(call.mask(mask));
    }
    bias = padded_with(bias, {0}, {scores[3] - shape[-1]}, hidden);
  }
  const Tensor<Index> keys = arange<Index>(0, scores[3]);
  // The new queries follow the keys that a cache holds already.
  Tensor<Index> offset = full<Index>({}, call.has(past) ? call.shape(past)[2] : 0);
  if (call.has(lengths)) {
    call.require_shape(lengths, {scores[0]});
    const Tensor<Index> length = reshape(call.whole(lengths), {scores[0], 1, 1, 1});
    keep_only(keys < length);
    offset = length - scores[2];
  }
  if (call.flag("is_causal")) keep_only(keys <= unsqueeze(arange<Index>(0, scores[2]), 1) + offset);
  return bias.defined() ? expand(bias, scores) : bias;
}

/// The weights step by step, for a node that caps its scores or gives them as its fourth output.
template <class T>
Variable<T> attention_weights(Call<T>& call, Variable<T> scores, const Variable<T>& bias) {
  const Index shown = call.integer("qk_matmul_output_mode", 0);
  check(shown >= 0 && shown <= 3, "the attribute qk_matmul_output_mode cannot be ", shown);
  const double cap = call.number("softcap", 0);
  if (shown == 0) call.give(3, scores);
  if (cap > 0) scores = tanh(scores / cap) * cap;
  if (shown == 1) call.give(3, scores);
  if (bias.defined()) scores = scores + bias;
  if (shown == 2) call.give(3, scores);
  // A query that sees no key gives zeros.
  const Tensor<bool> blind =
      sum(scores.value() != -std::numeric_limits<T>::infinity(), -1, true) == 0;
  Variable<T> weights = where(blind, 0, softmax(where(blind, 0, scores), -1));
  if (shown == 3) call.give(3, weights);
  return weights;
}

template <class T>
AnyVariable attended(Call<T>& call) {
  check(call.has(4) == call.has(5), "past_key and past_value must be given together");
  const auto with_past = [&](std::size_t input) {
    const Variable<T> fresh = by_heads(call, input, "kv_num_heads");
    Variable<T> all =
        call.has(input + 3) ? cat(std::vector{call.real(input + 3), fresh}, 2) : fresh;
    call.give(input, all);
    return all;
  };
  const Variable<T> query = by_heads(call, 0, "q_num_heads");
  const Variable<T> key = with_past(1);
  const Variable<T> value = with_past(2);
  const Shape shape = attention_shape(query.shape(), key.shape(), value.shape(), true);
  const double scale = call.number("scale", 1 / std::sqrt(static_cast<double>(query.size(3))));
  const bool fused = !call.wants(3) && call.number("softcap", 0) == 0;
  // Without a mask, a cache or lengths, the kernel hides the later keys with no square of biases.
  const bool causal =
      fused && call.flag("is_causal") && !call.has(3) && !call.has(4) && !call.has(6);
  const Variable<T> bias = causal ? Variable<T>() : attention_bias(call, shape);
  if (fused) {
    const AttentionOptions options{.is_causal = causal, .scale = scale, .enable_gqa = true};
    return like_first_input(call, scaled_dot_product_attention(query, key, value, bias, options));
  }
  const Variable<T> scores = matmul(query * scale, transpose(repeat_heads(key, shape[1]), 2, 3));
  const Variable<T> weights = attention_weights(call, scores, bias);
  return like_first_input(call, matmul(weights, repeat_heads(value, shape[1])));
}

/// Turns pairs of each head's first features, by the angles whose cosines and sines are given.
template <class T>
AnyVariable rotated(Call<T>& call) {
  const Variable<T> x = by_heads(call, 0, "num_heads");
  const Index given = call.integer("rotary_embedding_dim", 0);
  const Index width = given == 0 ? x.size(3) : given;
  check(width > 0 && width % 2 == 0 && width <= x.size(3), "it cannot turn ", width,
        " features in pairs, in heads of ", x.size(3));
  const Index half = width / 2;
  const auto angles = [&](std::size_t input) {
    const Variable<T> table = call.real(input);
    check(table.dim() == (call.has(3) ? 2 : 3) && table.size(-1) == half, "the cache ",
          table.shape(), " must be [", call.has(3) ? "positions" : "batch, length", ", ", half,
          ']');
    const Variable<T> rows = call.has(3) ? embedding(call.whole(3), table) : table;
    return unsqueeze(expand(rows, {x.size(0), x.size(2), half}), 1);
  };
  const Variable<T> cosine = angles(1);
  const Variable<T> sine = angles(2);
  const bool interleaved = call.flag("interleaved");
  const Variable<T> a = interleaved ? slice(x, 3, 0, width, 2) : slice(x, 3, 0, half);
  const Variable<T> b = interleaved ? slice(x, 3, 1, width, 2) : slice(x, 3, half, width);
  const std::vector<Variable<T>> pair{a * cosine - b * sine, a * sine + b * cosine};
  Variable<T> out = interleaved ? flatten(stack(pair, 4), 3) : cat(pair, 3);
  if (width < x.size(3)) out = cat(std::vector{out, slice(x, 3, width)}, 3);
  return like_first_input(call, out);
}

template <class T>
Operators<T> attention() {
  return {
      {"Attention", 3, 7,
       "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision",
       attended<T>, 4},
      {"RotaryEmbedding", 3, 4, "interleaved num_heads rotary_embedding_dim", rotated<T>, 1, 1},
  };
}

}  // namespace tinytensor::detail::onnx
