// The loss of connectionist temporal classification, for sequences whose alignment is not known.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/cast.hpp"
#include "tinytensor/ops/device.hpp"
#include "tinytensor/ops/loss_reduction.hpp"
#include "tinytensor/ops/one_op.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor {

/// The options of `ctc_loss`.
struct CTCLossOptions {
  /// The class that stands for no label.
  std::int64_t blank = 0;
  /// "none", "mean" or "sum". The mean first divides each loss by the length of its target.
  std::string reduction = "mean";
  /// Makes the loss and its gradient zero, and not infinite, where an input is too short.
  bool zero_infinity = false;
};

/// A length for each sequence of a batch.
struct Lengths {
  /// From a braced list.
  Lengths(std::initializer_list<std::int64_t> lengths) : values(lengths) {}
  /// From a vector.
  Lengths(const std::vector<std::int64_t>& lengths) : values(lengths.begin(), lengths.end()) {}
  /// From the elements of an int64 Tensor or Variable, on any device.
  Lengths(const OperandOf<std::int64_t> auto& lengths) : values(lengths.to_vector()) {}

  /// The lengths, in the order of the batch.
  std::vector<std::int64_t> values;
};

namespace detail {

/// Gives a loss for each sequence.
struct CtcLoss {
  static constexpr OpType type = OpType::ctc_loss;
  std::vector<Index> input_lengths;
  std::vector<Index> target_lengths;
  Index blank;
  bool zero_infinity;
  /// The arrays of the same names in backend/ctc.hpp.
  RawTensor lengths{};
  RawTensor labels{};
  RawTensor from_start{};

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& log_probs, const Tensor<Index>& targets);
  void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;

 private:
  void check_sizes(const Shape& log_probs, const Shape& targets) const;
  /// Checks the labels, and sets `lengths` and `labels`.
  void list_states(const Tensor<Index>& targets, Index classes);
};

}  // namespace detail

/// Minus the log-probability of each target, summed over all its alignments with the frames.
/// `log_probs` is the `log_softmax` of [frames, batch, classes] or [frames, classes]. `targets` is
/// [batch, longest], or all targets end to end, on any device.
template <FloatingOperand X, OperandOf<std::int64_t> Targets>
auto ctc_loss(const X& log_probs, const Targets& targets, const Lengths& input_lengths,
              const Lengths& target_lengths, const CTCLossOptions& options = {}) {
  TINYTENSOR_AS_ONE_OP(ctc_loss, log_probs, targets, input_lengths, target_lengths, options);
  using T = ElementOf<X>;
  const detail::LossReduction reduction("ctc_loss", options.reduction);
  const bool batched = log_probs.dim() != 2;
  const Device device = log_probs.device();
  auto losses = detail::apply(detail::CtcLoss{input_lengths.values, target_lengths.values,
                                              options.blank, options.zero_infinity},
                              batched ? log_probs : unsqueeze(log_probs, 1),
                              targets.device() == device ? targets : to(targets, device));
  if (reduction.is_mean()) {
    std::vector<T> counts(target_lengths.values.begin(), target_lengths.values.end());
    for (T& count : counts) count = count > 0 ? count : T{1};
    losses = losses / Tensor<T>(losses.shape(), counts).to(device);
  }
  return reduction.reduce(batched ? losses : squeeze(losses, 0));
}

}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/ctc_loss.ipp"
#endif
