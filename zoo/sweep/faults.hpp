// The faults that one call hides. Each line has the op, the phase, a name and what is wrong.
#pragma once

#include <cstdint>

// clang-format off
#define ZOO_SWEEP_FAULTS(X) \
  X(product, forward, dropped_tail, "drops the terms after the last whole 8") \
  X(product, forward, dropped_row, "leaves the row after the last pair unwritten") \
  X(product, forward, single_row, "has a path for one row that skips the last column") \
  X(product, forward, adds_to_output, "adds to what the output held") \
  X(product, forward, masked_load, "loads 8 terms at the tail, and ignores those outside") \
  X(product, forward, aligned_load, "aborts unless input 0 is aligned to 32 bytes") \
  X(product, forward, stale_weights, "keeps its packed weights while their shape stays") \
  X(product, backward, unzeroed_gradient, "sums the weights' gradient into new memory") \
  X(product, backward, gradient_tail, "drops the rows after the last whole 4") \
  X(scale, forward, rounded_up_store, "stores whole vectors of 4") \
  X(scale, forward, store_before, "writes one element before its output") \
  X(scale, forward, peeled_head, "skips the elements before an aligned address") \
  X(scale, forward, short_index, "counts in 16 bits") \
  X(scale, forward, endless_loop, "never leaves its loop if 7 elements remain") \
  X(scale, backward, gradient_overrun, "writes one gradient too many for odd lengths") \
  X(scale, backward, aligned_gradient, "rounds the gradient's address down to 16 bytes") \
  X(softmax, forward, fixed_buffer, "sums only the 256 values that its buffer holds") \
  X(softmax, forward, zero_maximum, "starts its maximum at 0") \
  X(softmax, forward, stale_padding, "sums padding that a longer row has left") \
  X(softmax, backward, output_overread, "reads one element past the saved output") \
  X(rms_norm, forward, ignored_row_stride, "takes the rows to be adjacent") \
  X(rms_norm, forward, ignored_inner_stride, "takes the last stride to be 1") \
  X(rms_norm, backward, gradient_ignores_stride, "takes the rows to be adjacent") \
  X(rms_norm, backward, last_row_wins, "assigns the gain's gradient in each 16th row") \
  X(append, state, wrapped_position, "keeps the position in 6 bits") \
  X(append, state, first_position, "takes position 0 to mean no write") \
  X(append, forward, clears_next_row, "clears the next row, also after the last") \
  X(attend, forward, last_block, "drops the key that starts a block of 32") \
  X(attend, forward, prefetched_key, "loads the key after the position") \
  X(attend, forward, ignored_flag, "applies its window whatever the flag says") \
  X(smooth, forward, reads_before, "loads the element before the first, and ignores it") \
  X(smooth, backward, one_element, "divides by the length less 1") \
  X(column_sum, forward, lost_update, "lets two threads add to one sum") \
  X(column_sum, forward, uneven_split, "drops the row that two threads cannot share") \
  X(narrow_sum, forward, narrow_tail, "drops a single bfloat16 after the last whole 16") \
  X(blocks, forward, odd_block, "drops the block after the last pair") \
  X(moments, backward, second_result, "forgets the second result's gradient above 32 columns")
// clang-format on

namespace zoo {

#define ZOO_NAME(op, phase, name, text) name,
enum class Fault : std::uint8_t { none, ZOO_SWEEP_FAULTS(ZOO_NAME) };
#undef ZOO_NAME

}  // namespace zoo
