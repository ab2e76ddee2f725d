// Ops that pick whole slices by their numbers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tinytensor/autograd/apply.hpp"

namespace tinytensor {

/// The options of `embedding`.
struct EmbeddingOptions {
  /// A row that gets no gradient.
  std::optional<std::int64_t> padding_idx = {};
  /// Divides each row's gradient by the number of times that it was used.
  bool scale_grad_by_freq = false;
};

namespace detail {

struct IndexSelect {
  static constexpr OpType type = OpType::index_select;
  static constexpr OpTraits traits{.moves_data = true};
  Index dim;

  [[nodiscard]] std::string torch() const;
  template <Element T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<Index>& index) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

struct Embedding {
  static constexpr OpType type = OpType::embedding;
  static constexpr OpTraits traits{.moves_data = true};
  EmbeddingOptions options;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<Index>& indices, const Tensor<T>& weight) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

}  // namespace detail

/// The slices of `input` at the positions that the vector `index` lists along `dim`.
template <Operand X, OperandOf<std::int64_t> Indices>
auto index_select(const X& input, Integer dim, const Indices& index) {
  return detail::apply(detail::IndexSelect{dim}, input, index);
}

/// The rows of `weight` that `indices` names, in the shape of `indices`.
template <OperandOf<std::int64_t> Indices, FloatingOperand Weight>
auto embedding(const Indices& indices, const Weight& weight, const EmbeddingOptions& options = {}) {
  return detail::apply<ElementOf<Weight>>(detail::Embedding{options}, indices, weight);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/index_select.ipp"
#endif
