// The faults to plant in the decoder's kernels, each with the cause that is true of it.
#pragma once

#include <string>
#include <vector>

#include "bugs.hpp"

namespace zoo::decoder {

struct Fault {
  std::string op;
  std::string phase;
  Bug bug;
  std::string name;
  /// The words of the kernel's `Craft`.
  std::string craft;
  /// The kind of cause. Where several are true of the fault, they have "|" between them.
  std::string cause;
};

/// A name that ends in "unseen" marks a fault that the recorded batch hides, so it takes a probe.
inline std::vector<Fault> faults() {
  using enum Bug;
  const std::string forward = "forward";
  const std::string backward = "backward";
  // clang-format off
  return {
    {"rms_norm", forward, other_epsilon, "epsilon-1e-6", "float cast", "another epsilon"},
    {"rms_norm", forward, other_epsilon, "epsilon-1e-6-unseen", "bfloat16 eager cast", "another epsilon"},
    {"rms_norm", forward, epsilon_misplaced, "epsilon-after-root-unseen", "half written", "epsilon outside the root"},
    {"rms_norm", forward, centring, "centred", "bfloat16 exact", "mean subtracted"},
    {"rms_norm", forward, gain_offset, "one-plus-gain", "float written", "gain offset"},
    {"rms_norm", forward, terms_skipped, "whole-warps-only", "half exact", "skipped terms"},
    {"rms_norm", backward, term_dropped, "scale-held-constant", "float", "missing term"},
    {"rms_norm", backward, overwritten, "gain-from-last-row", "bfloat16 cast", "gradient overwritten instead of summed"},
    {"wide_rms_norm", forward, bfloat16_sums, "squares-in-bfloat16", "bfloat16 exact", "narrow accumulator"},
    {"offset_rms_norm", forward, gain_offset, "plain-gain", "bfloat16 cast", "gain offset|missing term"},
    {"offset_rms_norm", backward, gain_offset, "plain-gain", "float", "gain offset|missing term"},
    {"add_rms_norm", forward, term_dropped, "residual-forgotten", "half", "missing term"},
    {"centred_norm", forward, centring, "not-centred", "float", "mean not subtracted"},
    {"centred_norm", forward, unbiased, "over-n-minus-1", "half exact written", "unbiased for biased variance"},
    {"centred_norm", forward, one_pass, "one-pass-unseen", "float", "one-pass variance"},
    {"length", backward, zero_unguarded, "zero-row-unseen", "float", "division by zero"},
    {"padded_length", backward, zero_unguarded, "zero-row", "float", "division by zero"},

    {"rotary", forward, other_pairing, "neighbours", "float whole", "another rotary pairing"},
    {"rotary", forward, next_index, "positions-from-one", "bfloat16 exact cast", "position offset"},
    {"rotary", forward, positions_from_zero, "cache-length-forgotten", "float", "position offset"},
    {"rotary", forward, sign, "turns-back", "half whole", "rotary direction"},
    {"rotary", forward, overwritten, "turned-in-place", "float", "wrong operand"},
    {"rotary", backward, sign, "turns-forward", "float whole", "rotary direction"},
    {"neighbour_rotary", forward, other_pairing, "halves", "bfloat16 complex", "another rotary pairing"},
    {"neighbour_rotary", backward, other_pairing, "halves", "float", "another rotary pairing"},
    {"partial_rotary", forward, whole_head_turned, "whole-head", "float", "rotary share"},
    {"partial_rotary", forward, whole_head_frequencies, "speeds-of-whole-head", "half cast", "another rotary base"},
    {"partial_rotary", forward, tail_skipped, "rest-not-copied", "bfloat16", "unwritten"},
    {"table_rotary", forward, other_pairing, "neighbours", "bfloat16 eager whole", "another rotary pairing"},
    {"table_rotary", forward, swapped, "sines-for-cosines", "float", "swapped operands"},
    {"table_rotary", forward, next_index, "next-row", "half exact", "shifted index|position offset"},
    {"far_rotary", forward, other_base, "base-10000", "float cast", "another rotary base"},
    {"far_rotary", forward, other_base, "base-10000", "bfloat16 whole", "another rotary base"},
    {"far_rotary", forward, next_index, "positions-from-one", "bfloat16", "position offset"},
    {"far_rotary", forward, bfloat16_angles, "angles-in-bfloat16", "float whole", "rounded angles"},
    {"far_rotary", forward, half_positions, "positions-in-half", "float", "rounded angles|rounded inputs"},
    {"stretched_rotary", forward, factor_dropped, "not-stretched", "float", "missing step|another constant"},

    {"online_softmax", forward, infinity_unguarded, "leading-infinity-unseen", "float", "unguarded infinity"},
    {"online_softmax", forward, no_rescale, "total-not-rescaled", "float written", "softmax without rescale"},
    {"online_softmax", forward, no_maximum, "no-maximum-unseen", "float cast", "softmax without maximum"},
    {"online_softmax", forward, maximum_from_zero, "maximum-from-zero-unseen", "float", "softmax without maximum"},
    {"online_softmax", backward, term_dropped, "mean-forgotten", "bfloat16", "missing term"},
    {"tiled_softmax", forward, no_rescale, "total-not-rescaled", "bfloat16 exact", "softmax without rescale"},
    {"tiled_softmax", forward, terms_skipped, "whole-tiles-only", "float", "skipped terms"},

    {"prefill", forward, heads_cycled, "key-heads-cycled", "float", "another head mapping"},
    {"prefill", forward, sees_next_key, "sees-next-token", "bfloat16 eager written", "another mask"},
    {"prefill", forward, mask_dropped, "not-causal", "float einsum", "another mask"},
    {"prefill", forward, other_constant, "scale-of-model-width", "float written", "another softmax scale"},
    {"prefill", forward, no_maximum, "no-maximum-unseen", "float", "softmax without maximum"},
    {"prefill", backward, overwritten, "last-head-of-group", "float", "gradient overwritten instead of summed|skipped terms"},
    {"flash", forward, scale_off, "scale-3-percent-off", "bfloat16 exact", "another softmax scale"},
    {"flash", forward, no_rescale, "no-rescale", "bfloat16", "softmax without rescale"},
    {"flash", forward, result_not_rescaled, "only-total-rescaled", "float written", "softmax without rescale"},
    {"flash", forward, unfolded_exp2, "exp2-for-exp", "half exp2", "another softmax scale"},
    {"flash", forward, doubled, "doubled", "bfloat16 einsum", "constant factor"},
    {"flash", backward, term_dropped, "row-mean-forgotten", "bfloat16 exact", "missing term"},
    {"flash", backward, heads_cycled, "key-heads-cycled", "half written", "another head mapping"},
    {"chunked_prefill", forward, mask_top_left, "mask-from-top-left", "float", "another mask"},
    {"chunked_prefill", forward, heads_cycled, "key-heads-cycled", "bfloat16 einsum", "another head mapping"},
    {"windowed", forward, window_too_wide, "one-key-more", "bfloat16 exact", "another mask"},
    {"windowed", backward, window_dropped, "no-window", "float written", "another mask"},
    {"capped", forward, bound_dropped, "no-cap", "bfloat16", "missing step"},
    {"capped", backward, factor_dropped, "cap-not-derived", "float", "missing step|missing term"},
    {"biased", forward, mask_scaled, "bias-scaled-too", "float", "another constant"},
    {"biased", forward, infinity_unguarded, "masked-first-tile-unseen", "float written", "unguarded infinity"},
    {"left_padded", forward, infinity_unguarded, "masked-first-tile", "half", "unguarded infinity"},
    {"decode", forward, zeros, "zeros", "bfloat16", "unwritten"},
    {"decode", forward, terms_skipped, "last-15-keys", "bfloat16 exact", "skipped terms|another mask"},
    {"decode", forward, scale_off, "scale-3-percent-off", "bfloat16 written", "another softmax scale"},
    {"decode", forward, no_rescale, "no-rescale", "bfloat16 exact einsum", "softmax without rescale"},
    {"two_pass_decode", forward, first_key_skipped, "first-key", "half exact", "skipped terms|another mask"},
    {"two_pass_decode", forward, bfloat16_inputs, "cache-in-bfloat16", "float written", "rounded inputs"},
    {"keywise_decode", forward, half_sums, "values-summed-in-half", "half exact", "narrow accumulator"},
    {"split_decode", forward, splits_averaged, "splits-averaged", "float", "softmax without rescale"},
    {"split_decode", forward, tail_skipped, "whole-splits-only", "half", "skipped terms|another mask"},
    {"windowed_decode", forward, window_dropped, "no-window", "bfloat16", "another mask"},
    {"windowed_decode", forward, window_too_wide, "one-key-more", "float written", "another mask"},

    {"cache_append", forward, next_index, "next-slot", "float", "shifted index|position offset"},
    {"cache_append", forward, interleaved, "entries-by-token", "bfloat16 exact written", "permuted axis|transposed operand"},
    {"cache_append", forward, half_result, "kept-in-half", "float", "rounded result|rounded inputs"},
    {"long_cache_append", forward, tail_skipped, "last-token-lost", "bfloat16", "unwritten"},
    {"long_cache_append", forward, next_index, "next-slot", "half written", "shifted index|position offset"},
    {"ring_append", forward, bound_dropped, "stops-at-last-slot", "float", "another function"},
    {"paged_read", forward, next_index, "next-page", "half exact", "shifted index"},
    {"paged_read", forward, tail_skipped, "full-pages-only", "float fused", "unwritten"},
    {"paged_read", forward, table_ignored, "pages-in-order", "float", "shifted index"},
    {"paged_read", forward, byte_index, "page-number-in-a-byte", "bfloat16", "shifted index"},

    {"swiglu", forward, swapped, "gate-for-up", "bfloat16", "swapped operands"},
    {"swiglu", forward, other_activation, "gelu", "float written", "another activation"},
    {"swiglu", forward, overflowing_sigmoid, "exp-over-exp-unseen", "float", "unguarded infinity"},
    {"swiglu", forward, tail_skipped, "whole-vectors-only", "half cast", "unwritten"},
    {"swiglu", backward, term_dropped, "sigmoid-held-constant", "bfloat16 exact", "missing term"},
    {"geglu", forward, other_activation, "silu", "bfloat16 exact", "another activation"},
    {"geglu", forward, other_constant, "zero-lost-from-0.044715", "float written", "another constant"},
    {"geglu", backward, other_activation, "silu", "float", "another activation"},
    {"packed_swiglu", forward, swapped, "up-first", "float", "swapped operands|permuted axis"},
    {"packed_swiglu", forward, interleaved, "alternating", "half", "permuted axis"},
    {"clamped_swiglu", forward, bound_dropped, "no-clamp-unseen", "float", "missing step"},
    {"clamped_swiglu", forward, term_dropped, "one-not-added", "bfloat16", "missing term|gain offset"},
    {"clamped_swiglu", forward, other_constant, "plain-sigmoid", "half", "another constant|another activation|missing step"},

    {"product", forward, thirty_percent_more, "30-percent-more", "bfloat16", "constant factor"},
    {"product", forward, three_percent_more, "3-percent-more", "bfloat16 einsum", "constant factor"},
    {"product", forward, terms_skipped, "last-4-terms", "bfloat16 exact", "skipped terms"},
    {"product", forward, bfloat16_sums, "summed-in-bfloat16", "bfloat16 exact", "narrow accumulator"},
    {"product", forward, one_wrong_element, "one-element", "bfloat16", "unknown"},
    {"down_projection", forward, terms_skipped, "last-4-terms", "half cast", "skipped terms"},
    {"down_projection", forward, half_sums, "summed-in-half", "half", "narrow accumulator"},
    {"query_projection", forward, interleaved, "rows-interleaved", "float", "permuted axis"},
    {"query_projection", backward, terms_skipped, "whole-tiles-of-tokens", "bfloat16", "skipped terms"},

    {"dequantise_4", forward, nibbles_swapped, "high-nibble-first", "float", "nibble order"},
    {"dequantise_4", forward, interleaved, "nibbles-as-neighbours", "half", "nibble order|permuted axis"},
    {"dequantise_4", forward, other_signedness, "twos-complement", "float", "another signedness"},
    {"dequantise_8", forward, other_signedness, "unsigned", "bfloat16", "another signedness"},
    {"dequantise_8", forward, next_index, "next-scale", "float", "shifted index"},
    {"product_4", forward, other_zero_point, "zero-point-7", "bfloat16", "another zero point"},
    {"product_4", forward, nibbles_swapped, "high-nibble-first", "float int8", "nibble order"},
    {"product_4", forward, next_index, "next-scale", "half exact eager einsum", "shifted index"},
    {"product_4", forward, terms_skipped, "last-block", "float int8 einsum", "skipped terms"},
    {"product_8", forward, int8_undeclared, "8-bit-activations", "float", "rounded inputs"},
    {"product_8", forward, zero_unguarded, "zero-block-unseen", "float int8", "division by zero"},
    {"zero_point_product", forward, other_zero_point, "zero-points-less-one", "half eager", "another zero point"},
    {"quantise_8", forward, truncated, "cast-for-round", "float", "truncation for rounding"},
    {"quantise_8", forward, zero_unguarded, "zero-block-unseen", "float", "division by zero"},
    {"quantise_4", forward, other_constant, "8-levels", "float", "another constant"},
    {"quantise_4", forward, signed_maximum, "maximum-without-abs", "float", "missing step"},

    {"mean_loss", forward, ignored_counted, "over-all-rows-unseen", "float", "ignored rows counted"},
    {"mean_loss", forward, next_index, "labels-shifted-again", "float cast", "shifted index"},
    {"mean_loss", backward, factor_dropped, "not-averaged", "bfloat16", "constant factor|missing step"},
    {"padded_loss", forward, ignored_counted, "over-all-rows", "bfloat16 written", "ignored rows counted"},
    {"padded_loss", backward, ignored_counted, "over-all-rows", "float", "ignored rows counted"},
    {"row_losses", backward, first_row_gradient, "first-gradient-for-all", "float", "one row's gradient"},
    {"row_losses", backward, ignored_trained, "ignored-rows-trained", "half cast", "ignored rows counted"},
    {"smoothed_loss", forward, other_constant, "half-the-smoothing", "float", "another constant"},
    {"smoothed_loss", backward, term_dropped, "not-smoothed", "float cast", "missing term|missing step|another constant"},
    {"wide_loss", forward, terms_skipped, "whole-tiles-only", "float", "skipped terms"},

    {"router", forward, not_renormalised, "softmax-of-all", "float", "not renormalised"},
    {"router", forward, not_renormalised, "softmax-of-all", "bfloat16 exact sorted", "not renormalised"},
    {"router", forward, swapped, "weights-in-reverse", "float sorted", "permuted axis|shifted index|swapped operands"},
    {"sigmoid_router", forward, biased_weights, "bias-in-weights", "float", "unknown"},
    {"sigmoid_router", forward, factor_dropped, "not-scaled", "float", "constant factor|missing step|another constant"},
    {"experts", forward, next_index, "next-expert", "bfloat16", "shifted index"},
    {"experts", forward, overwritten, "last-expert-only", "float", "gradient overwritten instead of summed|skipped terms"},
    {"experts", forward, factor_dropped, "not-weighted", "half looped", "missing step"},
  };
  // clang-format on
}

}  // namespace zoo::decoder
