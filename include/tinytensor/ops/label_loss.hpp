// Losses over class labels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/loss_reduction.hpp"

namespace tinytensor {

/// The options of `nll_loss`.
template <Floating T = float>
struct NllLossOptions {
  /// One for each class, or undefined.
  Tensor<T> weight{};
  /// Targets with this label add nothing to the loss, and do not count in its mean.
  std::int64_t ignore_index = -100;
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
};

/// The options of `cross_entropy`.
template <Floating T = float>
struct CrossEntropyOptions {
  /// One for each class, or undefined.
  Tensor<T> weight{};
  /// Targets with this label add nothing to the loss, and do not count in its mean.
  std::int64_t ignore_index = -100;
  /// "none", "mean" or "sum".
  std::string reduction = "mean";
  /// The share of the target, from 0 to 1, that is spread evenly over all classes.
  double label_smoothing = 0;
};

namespace detail {

/// nll_loss, and cross_entropy, which first takes log_softmax.
struct LabelLoss {
  static constexpr std::size_t required = 2;
  OpType type;
  Index ignore_index;
  LossReduction reduction;
  double smoothing;
  bool weighted;
  RawTensor log_probabilities{};
  RawTensor divisor{};

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& x, const Tensor<Index>& labels, const Tensor<T>& weight);
  void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  [[nodiscard]] bool from_logits() const { return type == OpType::cross_entropy; }
  void check_shapes(const Shape& shape, const Shape& labels, const RawTensor& weight) const;
  /// For the logits, or else for the log-probabilities, which it then does not read.
  template <class T>
  [[nodiscard]] Tensor<T> gradient(const Backward<T>& op, const Tensor<T>& upstream,
                                   bool of_logits) const;
  /// The rule for when its result is to be differentiated.
  template <class T>
  void give_with_ops(Backward<T>& op) const;
};

}  // namespace detail

/// Minus the log-probability of each label. `input` is [C], [N, C] or [N, C, ...], and `labels`
/// has that shape without C.
template <FloatingOperand X, OperandOf<std::int64_t> Labels>
auto nll_loss(const X& input, const Labels& labels,
              const NllLossOptions<ElementOf<X>>& options = {}) {
  return detail::apply(detail::LabelLoss{OpType::nll_loss,
                                         options.ignore_index,
                                         {"nll_loss", options.reduction},
                                         0,
                                         options.weight.defined()},
                       input, labels, options.weight);
}

/// `nll_loss` of the `log_softmax` of logits, in one op.
template <FloatingOperand X, OperandOf<std::int64_t> Labels>
auto cross_entropy(const X& input, const Labels& labels,
                   const CrossEntropyOptions<ElementOf<X>>& options = {}) {
  return detail::apply(detail::LabelLoss{OpType::cross_entropy,
                                         options.ignore_index,
                                         {"cross_entropy", options.reduction},
                                         options.label_smoothing,
                                         options.weight.defined()},
                       input, labels, options.weight);
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/label_loss.ipp"
#endif
