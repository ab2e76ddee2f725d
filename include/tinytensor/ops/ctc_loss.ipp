// Defines what ctc_loss.hpp declares.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/backend/launch.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/ctc_loss.hpp"
#include "tinytensor/ops/support/layout.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

/// `log_probs` is row-major.
template <class T>
kernel::CtcBatch<T> ctc_batch(const CtcLoss& loss, const Tensor<T>& log_probs) {
  return {log_probs.data(),
          elements<Index>(loss.lengths),
          elements<Index>(loss.labels),
          log_probs.size(0),
          log_probs.size(1),
          log_probs.size(2),
          loss.labels.shape[1],
          loss.zero_infinity};
}

TINYTENSOR_DEFINE_COLD std::string CtcLoss::torch() const {
  return text("F.ctc_loss({0}, {1}, ", list_literal(input_lengths), ", ",
              list_literal(target_lengths), keyword("blank", blank, 0), ", reduction=\"none\"",
              keyword("zero_infinity", zero_infinity, false), ')');
}

TINYTENSOR_DEFINE void CtcLoss::check_sizes(const Shape& log_probs, const Shape& targets) const {
  check(log_probs.rank() == 3 && log_probs.numel() > 0, "ctc_loss: log_probs ", log_probs,
        " must be [frames, batch, classes] or [frames, classes], with no size of 0");
  const Index batch = log_probs[1];
  check(blank >= 0 && blank < log_probs[2], "ctc_loss: blank ", blank, " is not one of the ",
        log_probs[2], " classes");
  check(static_cast<Index>(input_lengths.size()) == batch &&
            static_cast<Index>(target_lengths.size()) == batch,
        "ctc_loss: log_probs ", log_probs, " is [frames, batch, classes], so it needs ", batch,
        " input lengths and target lengths, not ", input_lengths.size(), " and ",
        target_lengths.size());
  check(targets.rank() == 1 || (targets.rank() == 2 && targets[0] == batch), "ctc_loss: targets ",
        targets, " must have a row for each of the ", batch, " sequences, or be a vector");
  Index all = 0;
  for (Index n = 0; n < batch; ++n) {
    check(input_lengths[n] >= 0 && input_lengths[n] <= log_probs[0], "ctc_loss: input length ",
          input_lengths[n], " of sequence ", n, " must be between 0 and the ", log_probs[0],
          " frames");
    check(target_lengths[n] >= 0 && target_lengths[n] <= targets[-1], "ctc_loss: target length ",
          target_lengths[n], " of sequence ", n, " does not fit targets ", targets);
    all += target_lengths[n];
  }
  check(targets.rank() == 2 || targets[0] == all, "ctc_loss: the target lengths add up to ", all,
        ", but targets is ", targets);
}

TINYTENSOR_DEFINE void CtcLoss::list_states(const Tensor<Index>& targets, Index classes) {
  const std::vector<Index> given = targets.to_vector();
  const auto batch = static_cast<Index>(target_lengths.size());
  const Index states = 2 * *std::max_element(target_lengths.begin(), target_lengths.end()) + 1;
  std::vector<Index> sizes(2 * batch);
  std::vector<Index> table(2 * batch * states);
  for (Index n = 0, start = 0; n < batch; ++n) {
    sizes[2 * n] = input_lengths[n];
    sizes[2 * n + 1] = 2 * target_lengths[n] + 1;
    Index* const row = &table[2 * n * states];
    for (Index state = 0; state < sizes[2 * n + 1]; ++state) {
      const Index label = state % 2 == 0 ? blank : given[start + state / 2];
      check(label >= 0 && label < classes, "ctc_loss: label ", label, " of sequence ", n,
            " is not one of the ", classes, " classes");
      row[2 * state] = label;
      Index first = 0;
      while (row[2 * first] != label) ++first;
      row[2 * state + 1] = first;
    }
    start += targets.dim() == 2 ? targets.size(1) : target_lengths[n];
  }
  lengths = raw(Tensor<Index>({batch, 2}, sizes).to(targets.device()));
  labels = raw(Tensor<Index>({batch, states, 2}, table).to(targets.device()));
}

template <Floating T>
Tensor<T> CtcLoss::forward(const Tensor<T>& log_probs, const Tensor<Index>& targets) {
  check_sizes(log_probs.shape(), targets.shape());
  list_states(targets, log_probs.size(2));
  const Tensor<T> in = row_major(log_probs);
  const kernel::CtcBatch<T> batch = ctc_batch(*this, in);
  const auto paths = empty<double>({batch.sequences, batch.frames, batch.states}, in.device());
  Tensor<T> losses = empty<T>({batch.sequences}, in.device());
  launch(in.device(), kernel::CtcLoss<T>{batch, paths.mutable_data(), losses.mutable_data()});
  from_start = raw(paths);
  return losses;
}

TINYTENSOR_DEFINE void CtcLoss::reads(Reads& op) {
  op.input(0);
  op.saved(lengths, labels, from_start);
}

template <Floating T>
void CtcLoss::backward(Backward<T>& op) const {
  const Tensor<T> in = row_major(op.input(0).value());
  const auto from_end = empty<double>(from_start.shape, in.device());
  const Tensor<T> out = empty<T>(in.shape(), in.device());
  launch(in.device(),
         kernel::CtcLossGradient<T>{ctc_batch(*this, in), elements<double>(from_start),
                                    from_end.mutable_data(), row_major(op.grad.value()).data(),
                                    out.mutable_data()});
  op.give_fused(0, out);
}

TINYTENSOR_COMPILE_OP(CtcLoss);

}  // namespace tinytensor::detail
