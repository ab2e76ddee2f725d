// Scaled dot-product attention.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/backend/cpu/attention_heads.hpp"
#include "tinytensor/ops/dropout.hpp"
#include "tinytensor/ops/matmul.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/where.hpp"

namespace tinytensor {

/// The options of `scaled_dot_product_attention`.
struct AttentionOptions {
  /// The other fields are given by name.
  detail::ByName by_name{};
  /// As in PyTorch, this applies in evaluation too.
  double dropout_p = 0;
  /// Query `i` sees keys 0 to `i` only.
  bool is_causal = false;
  /// By default, one over the square root of the number of features.
  std::optional<double> scale = {};
  /// Lets the keys and values have fewer heads, each serving a group of the queries' heads.
  bool enable_gqa = false;
};

namespace detail {

/// The shape of the weights: [batch..., queries, keys].
inline Shape attention_shape(const Shape& query, const Shape& key, const Shape& value,
                             bool grouped) {
  constexpr std::string_view op = "scaled_dot_product_attention";
  const int least = grouped ? 3 : 2;
  check(query.rank() >= least && key.rank() >= least && value.rank() >= least, op, ": query ",
        query, ", key ", key, " and value ", value, " must each be [..., ",
        grouped ? "heads, " : "", "length, features]");
  check(query[-1] == key[-1], op, ": query ", query, " and key ", key,
        " must have as many features");
  check(key[-2] == value[-2], op, ": key ", key, " and value ", value, " must be as long");
  const auto batch = [&](const Shape& shape) {
    if (!grouped) return part(shape, 0, shape.rank() - 2);
    check(shape[-3] > 0 && query[-3] % shape[-3] == 0, op, ": the heads of ", shape,
          " must divide those of query ", query);
    return joined(part(shape, 0, shape.rank() - 3), {query[-3]});
  };
  const Shape scores = broadcast_shapes(op, batch(query), batch(key));
  broadcast_shapes(op, scores, batch(value));
  return joined(scores, {query[-2], key[-2]});
}

/// Repeats each head, so that there are `heads` in all.
template <Operand X>
X repeat_heads(const X& x, Index heads) {
  const Shape shape = x.shape();
  if (shape[-3] == heads) return x;
  const int at = shape.rank() - 2;
  const X groups =
      expand(reshape(x, inserted(shape, at, 1)), inserted(shape, at, heads / shape[-3]));
  return reshape(groups, replaced(shape, -3, heads));
}

/// Room with dense rows, and with its other dimensions in the memory order of `model`. The
/// gradients of heads that were split from one tensor then join in long runs.
template <class T>
Tensor<T> rows_ordered_like(const Shape& shape, const Tensor<T>& model) {
  const int last = shape.rank() - 1;
  const Shape order = stride_order(part(model.shape(), 0, last), part(model.strides(), 0, last));
  return empty_strided<T>(shape, strides_in_order(shape, joined(order, {last})), model.device());
}

/// The operands are query, key, value, mask, and the mask of the weights that dropout kept.
template <class T, class Mask>
struct Attention {
  static constexpr OpType type = OpType::scaled_dot_product_attention;
  static constexpr std::size_t required = 3;
  AttentionOptions options;
  bool masked;
  Tensor<T> weights{};
  bool by_heads = false;

  // PyTorch's op takes no dropout mask, but with the identity for values it gives the weights.
  [[nodiscard]] std::string torch() const {
    const bool drops = options.dropout_p > 0;
    const std::string call =
        text("F.scaled_dot_product_attention({0}, {1}, ",
             drops ? "torch.eye({1}.shape[-2], dtype={1}.dtype)" : "{2}", masked ? ", {3}" : "",
             keyword("is_causal", options.is_causal, false),
             options.scale ? ", scale=" + literal(*options.scale) : "", ')');
    return drops ? text('(', call, " * {4} * ", literal(dropout().gain()), ") @ {2}") : call;
  }

  [[nodiscard]] Dropout dropout() const { return {options.dropout_p}; }

  [[nodiscard]] double scale(const Shape& query) const {
    return options.scale.value_or(query[-1] == 0 ? 1
                                                 : 1 / std::sqrt(static_cast<double>(query[-1])));
  }

  static Tensor<T> additive(const Tensor<Mask>& mask) {
    if constexpr (std::same_as<Mask, bool>) {
      return where(mask, zeros<T>({}, mask.device()), -std::numeric_limits<T>::infinity());
    } else {
      return mask;
    }
  }

  [[nodiscard]] kernel::AttentionHeads<T> heads(const Tensor<T>& query, const Tensor<T>& key,
                                                const Tensor<T>& value) const {
    return {raw(query), raw(key), raw(value), raw(weights), static_cast<T>(scale(query.shape()))};
  }

  Tensor<T> forward(const Tensor<T>& query, const Tensor<T>& key, const Tensor<T>& value,
                    const Tensor<Mask>& mask, const Tensor<bool>& kept) {
    constexpr std::string_view op = to_string(type);
    const Shape shape = attention_shape(query.shape(), key.shape(), value.shape(), false);
    double factor = scale(query.shape());
    const auto whole = [&](const Tensor<T>& x) {
      return x.numel() > 0 && part(x.shape(), 0, x.dim() - 2) == part(shape, 0, shape.rank() - 2);
    };
    by_heads = query.device().is_cpu() && !mask.defined() && !kept.defined() && shape[-2] > 1 &&
               whole(query) && whole(key) && whole(value);
    if (by_heads) {
      weights = empty<T>(shape);
      Tensor<T> out = empty<T>(replaced(shape, -1, value.size(-1)));
      heads(query, key, value).forward(raw(out), options.is_causal);
      return out;
    }
    weights = multiply<T>(raw(query), raw(transposed(key)));
    if (mask.defined()) {
      check(!options.is_causal, op, ": give it a mask or is_causal, not both");
      check(broadcast_shapes(op, shape, mask.shape()) == shape, op, ": mask ", raw(mask).shape,
            " does not broadcast to the weights, ", shape);
      weights = row_major(weights * std::exchange(factor, 1) + additive(mask));
    }
    if (weights.numel() > 0) {
      launch(query.device(), kernel::AttentionWeights<T>{
                                 weights.mutable_data(), weights.numel() / shape[-1], shape[-2],
                                 shape[-1], static_cast<T>(factor), options.is_causal});
    }
    return multiply<T>(raw(kept.defined() ? dropout().forward(weights, kept) : weights),
                       raw(value));
  }

  /// The weights as part of a graph: this op again, with the identity for values.
  [[nodiscard]] Variable<T> weights_in_graph(const Backward<T>& op) const {
    const Index keys = weights.size(-1);
    Tensor<T> identity = zeros<T>({keys, keys});
    copy_into(view(identity, {keys}, {keys + 1}), ones<T>({}));
    return detail::apply(
        Attention{{.is_causal = options.is_causal, .scale = options.scale}, masked}, op.input(0),
        op.input(1), identity.to(weights.device()), op.template input<Mask>(3), Tensor<bool>());
  }

  /// The gradient of the unscaled scores, from that of the weights, which it may overwrite.
  [[nodiscard]] Variable<T> through_softmax(Backward<T>& op, const Variable<T>& probabilities,
                                            const Variable<T>& grad) const {
    const double factor = scale(op.shape(0));
    if (grad_mode() || op.needs(3) || weights.numel() == 0) {
      const Variable<T> scores = probabilities * (grad - sum(probabilities * grad, -1, true));
      if (op.needs(3)) op.give(3, sum_to(scores, op.shape(3)));
      return scores * factor;
    }
    const Tensor<T> scores = row_major(grad.value());
    launch(scores.device(),
           kernel::AttentionWeightsGradient<T>{scores.mutable_data(), weights.data(),
                                               weights.numel() / weights.size(-1), weights.size(-1),
                                               static_cast<T>(factor)});
    return scores;
  }

  void backward_by_heads(Backward<T>& op) const {
    std::array<Tensor<T>, 3> inputs;
    std::array<Tensor<T>, 3> gradients;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = op.input(i).value();
      gradients[i] = rows_ordered_like(op.shape(i), inputs[i]);
    }
    heads(inputs[0], inputs[1], inputs[2])
        .backward(raw(op.grad.value()), raw(gradients[0]), raw(gradients[1]), raw(gradients[2]));
    for (std::size_t i = 0; i < inputs.size(); ++i) op.give_fused(i, gradients[i]);
  }

  void backward(Backward<T>& op) const {
    if (by_heads && !grad_mode() && op.needs(0) && op.needs(1) && op.needs(2))
      return backward_by_heads(op);
    const auto drop = [&](const Variable<T>& x) {
      return op.has(4) ? detail::apply(dropout(), x, op.mask(4)) : x;
    };
    const Variable<T> probabilities = grad_mode() ? weights_in_graph(op) : Variable<T>(weights);
    if (op.needs(2))
      op.give(2, sum_to(matmul(transposed(drop(probabilities)), op.grad), op.shape(2)));
    if (!op.needs(0) && !op.needs(1) && !op.needs(3)) return;
    const Variable<T> grad = sum_to(matmul(op.grad, transposed(op.input(2))), weights.shape());
    const Variable<T> scores = through_softmax(op, probabilities, drop(grad));
    if (op.needs(0)) op.give(0, sum_to(matmul(scores, op.input(1)), op.shape(0)));
    if (op.needs(1)) op.give(1, sum_to(matmul(transposed(scores), op.input(0)), op.shape(1)));
  }
};

}  // namespace detail

/// `softmax(query key^T * scale + mask) value`, over [..., length, features]. In a bool mask, true
/// lets a query see a key. A query that sees none gives zeros. An undefined mask is no mask.
template <FloatingOperand X, OperandLike<X> Key, OperandLike<X> Value, Operand Mask>
requires OperandLike<Mask, X> || OperandOf<Mask, bool>
auto scaled_dot_product_attention(const X& query, const Key& key, const Value& value,
                                  const Mask& attn_mask, const AttentionOptions& options = {},
                                  Generator& generator = default_generator()) {
  constexpr std::string_view op = "scaled_dot_product_attention";
  detail::check(query.defined() && key.defined() && value.defined(), op, ": an input is undefined");
  detail::check_drop_rate(op, options.dropout_p);
  const bool grouped = options.enable_gqa;
  const Shape shape = detail::attention_shape(query.shape(), key.shape(), value.shape(), grouped);
  Tensor<bool> kept;
  if (options.dropout_p > 0) {
    kept = detail::draw_kept(shape, options.dropout_p, query.device(), generator);
  }
  using Op = detail::Attention<detail::ElementOf<X>, detail::ElementOf<Mask>>;
  return detail::apply(Op{options, attn_mask.defined()}, query,
                       grouped ? detail::repeat_heads(key, shape[-3]) : key,
                       grouped ? detail::repeat_heads(value, shape[-3]) : value, attn_mask, kept);
}

/// The same, without a mask.
template <FloatingOperand X, OperandLike<X> Key, OperandLike<X> Value>
auto scaled_dot_product_attention(const X& query, const Key& key, const Value& value,
                                  const AttentionOptions& options = {},
                                  Generator& generator = default_generator()) {
  return scaled_dot_product_attention(query, key, value, Tensor<detail::ElementOf<X>>(), options,
                                      generator);
}

}  // namespace tinytensor
