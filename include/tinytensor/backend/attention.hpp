// The kernels of scaled dot-product attention and of its gradient.
//
// The weights, one for each query and key, are not kept between the two: the gradient computes them
// again. So attention's memory grows with the length of a sequence, not with its square.
#pragma once

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail::kernel {

/// A matrix for each head, or nothing if `data` is null. The strides are over [batch..., rows,
/// columns]. What a kernel reads may have any, and 0 where it is broadcast. What it writes is not
/// broadcast, and has dense rows.
template <class T>
struct Heads {
  T* data = nullptr;
  Shape strides{};
};

/// `out = (softmax(query key^T * scale + bias) * kept * gain) value`, where a query that sees no
/// key gives zeros. There is at least one head, one query and one key.
template <class T>
struct AttentionOperands {
  Shape batch;
  Index queries;
  Index keys;
  /// The columns of `query` and `key`.
  Index features;
  Index value_features;
  Heads<const T> query;
  Heads<const T> key;
  Heads<const T> value;
  T scale;
  /// Query `i` sees keys 0 to `i` only. There is then no mask.
  bool causal;
  /// A mask of numbers, as [queries, keys].
  Heads<const T> bias{};
  /// Or one of bools, which stands for a bias of 0 where true and of minus infinity elsewhere.
  Heads<const bool> allowed{};
  /// The weights that dropout keeps.
  Heads<const bool> kept{};
  T gain = 1;
};

template <class T>
struct Attention {
  AttentionOperands<T> operands;
  Heads<T> out;
  /// Room for two numbers a query, as dense [batch..., queries, 2], in which a back end may leave
  /// what its gradient needs, such as a row's largest score and its sum.
  T* statistics;
};

/// Writes those of the four gradients that are not null.
template <class T>
struct AttentionGradient {
  AttentionOperands<T> operands;
  const T* statistics;
  Heads<const T> upstream;
  Heads<T> for_query;
  Heads<T> for_key;
  Heads<T> for_value;
  Heads<T> for_bias;
};

}  // namespace tinytensor::detail::kernel
