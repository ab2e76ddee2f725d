// Losses whose targets are probabilities.
#pragma once

#include <cstddef>
#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/label_loss.hpp"
#include "tinytensor/ops/loss_reduction.hpp"

namespace tinytensor {

/// The options of `binary_cross_entropy_with_logits`.
template <Floating T = float>
struct BinaryCrossEntropyOptions {
  /// Multiplies each term. It broadcasts to the input, or is undefined.
  Tensor<T> weight{};
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
  /// Multiplies the part of each term that a positive target gives.
  Tensor<T> pos_weight{};
};

namespace detail {

/// The operands are logits, targets, weight and pos_weight.
struct BinaryCrossEntropy {
  static constexpr OpType type = OpType::binary_cross_entropy_with_logits;
  static constexpr std::size_t required = 2;
  LossReduction reduction;
  bool weighted;
  bool balanced;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& target, const Tensor<T>& weight,
                    const Tensor<T>& pos_weight) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

/// cross_entropy against a probability for each class. The operands are logits, those, and weight.
struct SoftCrossEntropy {
  static constexpr OpType type = OpType::cross_entropy;
  static constexpr std::size_t required = 2;
  LossReduction reduction;
  double smoothing;
  bool weighted;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<T>& target, const Tensor<T>& weight) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  /// What each log-probability counts for.
  template <class X>
  X mass(const X& target, const X& weight) const;
};

}  // namespace detail

/// The cross-entropy of `sigmoid(input)` against probabilities of the same shape, without overflow.
template <FloatingOperand X, OperandLike<X> Target>
auto binary_cross_entropy_with_logits(const X& input, const Target& target,
                                      const BinaryCrossEntropyOptions<ElementOf<X>>& options = {}) {
  const detail::BinaryCrossEntropy op{{"binary_cross_entropy_with_logits", options.reduction},
                                      options.weight.defined(),
                                      options.pos_weight.defined()};
  return detail::apply(op, input, target, options.weight, options.pos_weight);
}

/// `cross_entropy` against class probabilities, which have the shape of the logits.
template <FloatingOperand X, OperandLike<X> Probabilities>
auto cross_entropy(const X& input, const Probabilities& probabilities,
                   const CrossEntropyOptions<ElementOf<X>>& options = {}) {
  detail::check(options.ignore_index < 0, "cross_entropy: ignore_index needs labels as the target");
  const detail::SoftCrossEntropy op{
      {"cross_entropy", options.reduction}, options.label_smoothing, options.weight.defined()};
  return detail::apply(op, input, probabilities, options.weight);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/probability_loss.ipp"
#endif
