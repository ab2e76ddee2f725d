// The loss of connectionist temporal classification, as a module.
#pragma once

#include <cstdint>
#include <utility>

#include "tinytensor/nn/module.hpp"
#include "tinytensor/ops/ctc_loss.hpp"

namespace tinytensor::nn {

/// Applies `ctc_loss`.
template <Floating T = float>
class CTCLoss : public Module<T> {
 public:
  /// By default class 0 is the blank, and the result is a mean.
  explicit CTCLoss(CTCLossOptions options = {}) : options_(std::move(options)) {}

  /// `log_probs` is [frames, batch, classes]. Hooks see it and the targets.
  Variable<T> operator()(const Variable<T>& log_probs, const Variable<std::int64_t>& targets,
                         const Lengths& input_lengths, const Lengths& target_lengths) const {
    return this->with_hooks(log_probs, targets,
                            [&](const Variable<T>& in, const Variable<std::int64_t>& labels) {
                              return ctc_loss(in, labels, input_lengths, target_lengths, options_);
                            });
  }
  TINYTENSOR_REFUSE_OTHER_INPUTS;

 private:
  CTCLossOptions options_;
};

}  // namespace tinytensor::nn
