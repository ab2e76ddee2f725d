// The mistakes that the decoder's kernels can make. Each kernel reads those that make sense for it.
#pragma once

#include <cstdint>

namespace zoo::decoder {

enum class Bug : std::uint8_t {
  none,

  // In any kernel: kernel.hpp and craft.hpp plant them.
  bfloat16_inputs,
  bfloat16_sums,
  doubled,
  half_result,
  half_sums,
  one_wrong_element,
  three_percent_more,
  thirty_percent_more,
  zeros,

  // In several families.
  bound_dropped,
  factor_dropped,
  first_row_gradient,
  interleaved,
  next_index,
  other_constant,
  overwritten,
  sign,
  swapped,
  tail_skipped,
  term_dropped,
  terms_skipped,
  zero_unguarded,

  // Norms.
  centring,
  epsilon_misplaced,
  gain_offset,
  one_pass,
  other_epsilon,
  unbiased,

  // Rotary embedding.
  bfloat16_angles,
  half_positions,
  other_base,
  other_pairing,
  positions_from_zero,
  whole_head_frequencies,
  whole_head_turned,

  // Softmax and attention.
  first_key_skipped,
  heads_cycled,
  infinity_unguarded,
  mask_dropped,
  mask_scaled,
  mask_top_left,
  maximum_from_zero,
  no_maximum,
  no_rescale,
  result_not_rescaled,
  scale_off,
  sees_next_key,
  splits_averaged,
  unfolded_exp2,
  window_dropped,
  window_too_wide,

  // Gated layers.
  other_activation,
  overflowing_sigmoid,

  // Caches.
  byte_index,
  table_ignored,

  // Quantised blocks.
  int8_undeclared,
  nibbles_swapped,
  other_signedness,
  other_zero_point,
  signed_maximum,
  truncated,

  // Losses and routing.
  ignored_counted,
  ignored_trained,
  not_renormalised,
  biased_weights,
};

}  // namespace zoo::decoder
