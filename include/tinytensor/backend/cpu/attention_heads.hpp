// Attention without a mask or dropout, one head at a time: its weights stay in the cache from each
// product to the next. Other devices, and other cases, run each step over all heads.
#pragma once

#include "tinytensor/backend/cpu/attention.hpp"
#include "tinytensor/backend/cpu/product.hpp"
#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor::detail::kernel::inline TINYTENSOR_TARGET {

/// One matrix of a tensor.
template <class T>
struct Head {
  T* data;
  Axis rows;
  Axis columns;

  /// Heads are counted through all dimensions but the last two.
  TINYTENSOR_NOINLINE static Head of(const RawTensor& tensor, Index head) {
    T* data = static_cast<T*>(const_cast<void*>(tensor.data()));  // NOLINT(*-const-cast)
    for (int d = tensor.shape.rank() - 3; d >= 0; head /= tensor.shape[d--]) {
      data += head % tensor.shape[d] * tensor.strides[d];
    }
    return {data, {tensor.shape[-2], tensor.strides[-2]}, {tensor.shape[-1], tensor.strides[-1]}};
  }

  [[nodiscard]] Head transposed() const { return {data, columns, rows}; }

  /// Sets this matrix, whose rows are dense, to `a b`.
  TINYTENSOR_NOINLINE void assign_product(const Head& a, const Head& b) const {
    multiply<T>({a.data, a.rows, a.columns, b.data, b.rows, b.columns, data, rows});
  }
};

/// The tensors have the same heads, and none is empty. The weights are row-major. What is written
/// is new, and has dense rows.
template <class T>
struct AttentionHeads {
  const RawTensor& query;
  const RawTensor& key;
  const RawTensor& value;
  const RawTensor& weights;
  T scale;

  /// Writes the weights and `out`.
  void forward(const RawTensor& out, bool causal) const {
    parallel_for(heads(), 2 * cost(), [&](Index begin, Index end) {
      for (Index head = begin; head < end; ++head) {
        const auto at = [head](const RawTensor& tensor) { return Head<T>::of(tensor, head); };
        const Head<T> scores = at(weights);
        scores.assign_product(at(query), at(key).transposed());
        run(AttentionWeights<T>{scores.data, queries(), queries(), keys(), scale, causal});
        at(out).assign_product(scores, at(value));
      }
    });
  }

  void backward(const RawTensor& upstream, const RawTensor& for_query, const RawTensor& for_key,
                const RawTensor& for_value) const {
    parallel_for(heads(), 4 * cost(), [&](Index begin, Index end) {
      const Scratch<T> room(queries() * keys());
      const Head<T> scores{room.data(), {queries(), keys()}, {keys(), 1}};
      for (Index head = begin; head < end; ++head) {
        const auto at = [head](const RawTensor& tensor) { return Head<T>::of(tensor, head); };
        scores.assign_product(at(upstream), at(value).transposed());
        run(AttentionWeightsGradient<T>{scores.data, at(weights).data, queries(), keys(), scale});
        at(for_value).assign_product(at(weights).transposed(), at(upstream));
        at(for_query).assign_product(scores, at(key));
        at(for_key).assign_product(scores.transposed(), at(query));
      }
    });
  }

  [[nodiscard]] Index queries() const { return weights.shape[-2]; }
  [[nodiscard]] Index keys() const { return weights.shape[-1]; }
  [[nodiscard]] Index heads() const { return weights.numel() / (queries() * keys()); }
  [[nodiscard]] Index cost() const { return product_cost(queries(), keys(), query.shape[-1]); }
};

}  // namespace tinytensor::detail::kernel::inline TINYTENSOR_TARGET
