// The faults to plant, and the cause that a perfect checker would give for each.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/recipe.hpp"

namespace zoo {

struct Fault {
  std::string_view model;
  std::string_view op;
  std::string_view phase;
  Flaw flaw;
  std::string_view name;
  /// The start of the cause; "unknown" for a fault that no hypothesis covers.
  std::string_view cause;
  /// Added to the model's inputs, for a fault that needs a large mean to show.
  float offset = 0;
};

inline std::vector<Fault> faults() {
  using enum Flaw;
  constexpr auto overwritten = "gradient overwritten instead of summed";
  // clang-format off
  return {
    {"mlp", "own_gelu", "forward", tanh_form, "tanh-form", "tanh GELU for exact"},
    {"mlp", "own_gelu", "forward", tail_skipped, "whole-vectors-only", "unwritten tail"},
    {"mlp", "own_gelu", "forward", sigmoid_form, "sigmoid-form", "another activation"},
    {"transformer", "own_gelu", "backward", tanh_form, "tanh-form", "tanh GELU for exact"},
    {"transformer", "own_gelu", "backward", tail_skipped, "whole-vectors-only", "unwritten tail"},
    {"mlp", "own_gelu", "backward", term_dropped, "gate-held-constant", "missing term"},
    {"mlp", "own_relu", "forward", tail_skipped, "whole-vectors-only", "unwritten tail"},
    {"mlp", "own_relu", "backward", all_ties, "open-at-zero", "another tie rule"},

    {"mlp", "own_linear", "forward", transposed, "weight-as-in-by-out", "transposed operand"},
    {"mlp", "own_linear", "forward", bfloat16, "bfloat16", "rounded inputs: to bfloat16"},
    {"transformer", "own_linear", "forward", tf32, "tf32", "rounded inputs: to TF32"},
    {"mlp", "own_linear", "forward", row_skipped, "last-row-skipped", "unwritten row"},
    {"mlp", "own_linear", "forward", terms_skipped, "unrolled-by-four", "skipped terms"},
    {"resnet", "own_linear", "forward", bias_dropped, "no-bias", "missing term"},
    {"mlp", "own_linear", "backward", transposed, "weight-as-in-by-out", "transposed operand"},
    {"mlp", "own_linear", "backward", weight_transposed, "gradient-as-in-by-out", "transposed operand"},
    {"mlp", "own_linear", "backward", weight_overwritten, "weight-from-last-row", overwritten},
    {"transformer", "own_linear", "backward", bias_overwritten, "bias-from-last-row", overwritten},
    {"mlp", "own_linear", "backward", bias_averaged, "bias-averaged", "constant factor: 1/7, one over the batch size"},
    {"resnet", "own_linear", "backward", bias_dropped, "bias-forgotten", "zero gradient"},
    {"mlp", "own_linear", "backward", bfloat16, "bfloat16", "rounded inputs: to bfloat16"},

    {"mlp", "own_cross_entropy", "forward", scale_dropped, "summed", "constant factor: 7, the batch size"},
    {"resnet", "own_cross_entropy", "backward", scale_dropped, "not-averaged", "constant factor: 3, the batch size"},
    {"transformer", "own_cross_entropy", "backward", sign, "label-minus-chance", "constant factor: -1"},
    {"transformer", "own_softmax", "forward", other_axis, "over-columns", "wrong reduction axis"},
    {"transformer", "own_softmax", "forward", uncorrected, "total-not-rescaled", "softmax without rescale"},
    {"transformer", "own_softmax", "backward", other_axis, "over-columns", "wrong reduction axis"},
    {"transformer", "own_softmax", "backward", term_dropped, "diagonal-only", "missing term"},

    {"transformer", "own_layer_norm", "forward", other_epsilon, "epsilon-1e-6", "another epsilon: about 1e-06"},
    {"transformer", "own_layer_norm", "forward", epsilon_misplaced, "epsilon-after-root", "epsilon outside the root"},
    {"transformer", "own_layer_norm", "forward", unbiased, "over-n-minus-1", "unbiased for biased variance"},
    {"transformer", "own_layer_norm", "forward", one_pass, "one-pass", "one-pass variance", 100},
    {"transformer", "own_layer_norm", "backward", epsilon_dropped, "no-epsilon", "another epsilon: none"},
    {"transformer", "own_layer_norm", "backward", unbiased, "over-n-minus-1", "unbiased for biased variance"},
    {"transformer", "own_layer_norm", "backward", one_pass, "one-pass", "one-pass variance", 100},
    {"transformer", "own_layer_norm", "backward", weight_overwritten, "weight-from-last-row", overwritten},
    {"transformer", "own_layer_norm", "backward", bias_dropped, "bias-forgotten", "zero gradient"},
    {"transformer", "own_rms_norm", "forward", epsilon_dropped, "no-epsilon", "another epsilon: none"},
    {"transformer", "own_rms_norm", "forward", epsilon_misplaced, "epsilon-after-root", "epsilon outside the root"},
    {"transformer", "own_rms_norm", "backward", other_epsilon, "epsilon-1e-6", "another epsilon: about 1e-06"},
    {"resnet", "own_batch_norm", "forward", other_epsilon, "epsilon-1e-3", "another epsilon: about 0.001"},
    {"resnet", "own_batch_norm", "forward", epsilon_misplaced, "epsilon-after-root", "epsilon outside the root"},
    {"resnet", "own_batch_norm", "forward", unbiased, "over-n-minus-1", "unbiased for biased variance"},
    {"resnet", "own_batch_norm", "forward", channels_last, "channels-last", "NHWC for NCHW"},
    {"resnet", "own_batch_norm", "backward", channels_last, "channels-last", "NHWC for NCHW"},
    {"resnet", "own_batch_norm", "backward", term_dropped, "mean-held-constant", "missing term"},

    {"resnet", "own_conv", "forward", flipped, "true-convolution", "flipped kernel"},
    {"resnet", "own_conv", "forward", border_skipped, "interior-only", "unwritten border"},
    {"resnet", "own_conv", "forward", channels_last, "reads-channels-last", "NHWC for NCHW"},
    {"resnet", "own_conv", "forward", channels_swapped, "weight-as-in-by-out", "transposed operand"},
    {"resnet", "own_conv", "forward", half, "half", "rounded inputs"},
    {"resnet", "own_conv", "forward", clamped_padding, "edge-repeated", "another padding"},
    {"resnet", "own_conv", "backward", flipped, "kernel-not-turned", "flipped kernel"},
    {"resnet", "own_conv", "backward", weight_flipped, "gradient-turned", "flipped kernel"},
    {"resnet", "own_conv", "backward", channels_last, "reads-channels-last", "NHWC for NCHW"},
    {"resnet", "own_conv", "backward", weight_overwritten, "weight-from-last-image", overwritten},
    {"resnet", "own_conv", "backward", input_overwritten, "input-from-last-filter", overwritten},
    {"resnet", "own_max_pool", "forward", row_skipped, "last-row-skipped", "unwritten row"},
    {"resnet", "own_max_pool", "backward", last_tie, "last-of-equals", "another tie rule: the last"},
    {"resnet", "own_max_pool", "backward", all_ties, "all-equals", "another tie rule: each"},
    {"resnet", "own_max_pool", "backward", input_overwritten, "overlap-overwritten", overwritten},
    {"resnet", "own_plane_mean", "forward", channels_last, "reads-channels-last", "NHWC for NCHW"},
    {"resnet", "own_plane_mean", "backward", scale_dropped, "not-divided", "constant factor: 16"},

    {"transformer", "own_embedding", "forward", row_skipped, "last-token-skipped", "unwritten tail"},
    {"transformer", "own_embedding", "forward", half, "half", "rounded inputs"},
    {"transformer", "own_embedding", "forward", off_by_one, "ids-from-one", "shifted index"},
    {"transformer", "own_embedding", "backward", weight_overwritten, "repeats-overwritten", overwritten},
    {"transformer", "own_embedding", "backward", uninitialised, "not-cleared", "unwritten result"},
    {"transformer", "own_attention", "forward", scale_dropped, "not-scaled", "another softmax scale"},
    {"transformer", "own_attention", "forward", off_by_one, "sees-next-token", "another mask"},
    {"transformer", "own_attention", "backward", scale_dropped, "key-not-scaled", "constant factor: 2.236"},
    {"transformer", "own_attention", "backward", transposed, "weights-not-transposed", "transposed operand"},
    {"transformer", "own_attention", "backward", input_dropped, "query-forgotten", "zero gradient"},

    {"mlp", "SGD", "optimizer", sign, "ascends", "constant factor: -1"},
    {"resnet", "SGD", "optimizer", nesterov, "nesterov", "other momentum: Nesterov's"},
    {"resnet", "SGD", "optimizer", input_overwritten, "momentum-forgotten", "other momentum: the buffer"},
    {"resnet", "SGD", "optimizer", decay_dropped, "no-decay", "no weight decay"},
    {"mlp", "SGD", "optimizer", bfloat16, "bfloat16", "rounded inputs: to bfloat16"},
    {"mlp", "Adam", "optimizer", uncorrected, "uncorrected", "no bias correction"},
    {"mlp", "Adam", "optimizer", other_epsilon, "epsilon-1e-6", "another epsilon: about 1e-06"},
    {"resnet", "Adam", "optimizer", other_decay, "decay-as-adamw", "other weight decay"},
    {"mlp", "Adam", "optimizer", term_dropped, "gradient-not-squared", "unknown"},
    {"transformer", "AdamW", "optimizer", epsilon_misplaced, "epsilon-under-root", "epsilon inside the root"},
    {"transformer", "AdamW", "optimizer", other_decay, "decay-as-adam", "other weight decay"},
    {"transformer", "AdamW", "optimizer", decay_dropped, "no-decay", "no weight decay"},
    {"transformer", "AdamW", "optimizer", off_by_one, "one-step-ahead", "wrong step count"},
    {"mlp", "AdamW", "optimizer", tail_skipped, "whole-vectors-only", "unwritten tail"},
  };
  // clang-format on
}

}  // namespace zoo
