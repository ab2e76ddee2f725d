// Scaled dot-product attention.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/backend/attention.hpp"
#include "tinytensor/ops/dropout.hpp"
#include "tinytensor/ops/view.hpp"
#include "tinytensor/tensor/random.hpp"

namespace tinytensor {

/// The options of `scaled_dot_product_attention`.
struct AttentionOptions {
  /// The other fields are given by name.
  ByName by_name{};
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
Shape attention_shape(const Shape& query, const Shape& key, const Shape& value, bool grouped);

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

/// Splits the heads of `x` into `groups` groups, as a view. One head that serves all stays one.
template <Operand X>
X in_groups(const X& x, Index groups) {
  if (!x.defined() || x.dim() < 3) return x;
  const Index heads = x.size(-3);
  const Index outer = heads == 1 ? 1 : groups;
  return reshape(x, inserted(replaced(x.shape(), -3, heads / outer), x.dim() - 3, outer));
}

/// Whether grouped heads can be left to broadcasting, by `in_groups`. If not, they are repeated.
/// Only a mask that fits qualifies, so that an error about it shows the caller's shapes.
bool can_broadcast_groups(const Shape& weights, const Shape& key, const Shape& value,
                          const Shape& mask);

/// The operands are query, key, value, a mask that is added to the scores, a mask of the keys that
/// each query may see, and the mask of the weights that dropout kept.
struct Attention {
  static constexpr OpType type = OpType::scaled_dot_product_attention;
  static constexpr OpTraits traits{.product = true};
  static constexpr std::size_t required = 3;
  AttentionOptions options;
  bool has_bias;
  bool has_allowed;
  /// What the back end leaves for its gradient, which may have no elements.
  RawTensor statistics{};

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& query, const Tensor<T>& key, const Tensor<T>& value,
                    const Tensor<T>& bias, const Tensor<bool>& allowed, const Tensor<bool>& kept);
  void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  [[nodiscard]] Dropout dropout() const { return {options.dropout_p}; }
  [[nodiscard]] double scale(const Shape& query) const;
  /// Checks the operands, and gives the shape of the result.
  [[nodiscard]] Shape result_shape(const Shape& query, const Shape& key, const Shape& value,
                                   const RawTensor& mask) const;
  /// `result` is the shape of the op's result.
  template <class T>
  kernel::AttentionOperands<T> operands(const Shape& result, const Tensor<T>& query,
                                        const Tensor<T>& key, const Tensor<T>& value,
                                        const Tensor<T>& bias, const Tensor<bool>& allowed,
                                        const Tensor<bool>& kept) const;
  /// The rule with ops, for when its result is to be differentiated.
  template <class T>
  void give_with_ops(Backward<T>& op) const;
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
  const auto attend = [&](const X& q, const Key& k, const Value& v, const Mask& mask) {
    constexpr bool hides = OperandOf<Mask, bool>;
    const detail::Attention attention{options, !hides && mask.defined(), hides && mask.defined()};
    if constexpr (hides) {
      return detail::apply(attention, q, k, v, Tensor<ElementOf<X>>(), mask, kept);
    } else {
      return detail::apply(attention, q, k, v, mask, Tensor<bool>(), kept);
    }
  };
  if (!grouped) return attend(query, key, value, attn_mask);
  if (!detail::can_broadcast_groups(shape, key.shape(), value.shape(),
                                    attn_mask.defined() ? attn_mask.shape() : Shape{})) {
    return attend(query, detail::repeat_heads(key, shape[-3]),
                  detail::repeat_heads(value, shape[-3]), attn_mask);
  }
  const std::int64_t groups = key.size(-3);
  kept = detail::in_groups(kept, groups);
  // One after another, so that the graph's order does not depend on the compiler.
  const X q = detail::in_groups(query, groups);
  const Key k = detail::in_groups(key, groups);
  const Value v = detail::in_groups(value, groups);
  const auto out = attend(q, k, v, detail::in_groups(attn_mask, groups));
  return reshape(out, detail::replaced(detail::erased(out.shape(), out.dim() - 3), -3, shape[-3]));
}

/// The same, without a mask.
template <FloatingOperand X, OperandLike<X> Key, OperandLike<X> Value>
auto scaled_dot_product_attention(const X& query, const Key& key, const Value& value,
                                  const AttentionOptions& options = {},
                                  Generator& generator = default_generator()) {
  return scaled_dot_product_attention(query, key, value, Tensor<ElementOf<X>>(), options,
                                      generator);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/attention.ipp"
#endif
