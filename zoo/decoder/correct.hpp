// The correct kernels: for each op, the crafts of several authors. craft.hpp explains the words.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace zoo::decoder {

inline std::vector<std::pair<std::string, std::vector<std::string>>> correct_kernels() {
  // clang-format off
  return {
    {"rms_norm", {"float lanes", "float rough_rsqrt cast", "bfloat16 eager cast", "half exact written"}},
    {"wide_rms_norm", {"bfloat16 truncating pairwise"}},
    {"offset_rms_norm", {"bfloat16 exact eager"}},
    {"add_rms_norm", {"float descending written", "half eager cast"}},
    {"centred_norm", {"float pairwise", "bfloat16 written"}},
    {"length", {"half lanes"}},
    {"padded_length", {"float"}},

    {"rotary", {"float whole", "float rough_sines", "bfloat16 eager cast"}},
    {"neighbour_rotary", {"float complex", "half exact"}},
    {"partial_rotary", {"bfloat16 truncating"}},
    {"table_rotary", {"float", "bfloat16 exact eager whole"}},
    {"far_rotary", {"float cast", "bfloat16 whole"}},
    {"stretched_rotary", {"float"}},

    {"online_softmax", {"float", "float cubic written", "float unshifted ranged", "half cast"}},
    {"tiled_softmax", {"float compensated taylor", "bfloat16 exact exp2"}},

    {"prefill", {"float written", "bfloat16 eager einsum", "half eager ranged"}},
    {"flash", {"float exp2 lanes", "bfloat16 exact exp2", "bfloat16 truncating written", "half einsum"}},
    {"chunked_prefill", {"float cubic", "bfloat16 descending written"}},
    {"windowed", {"float taylor einsum", "bfloat16"}},
    {"capped", {"float", "half exact rough_tanh einsum"}},
    {"biased", {"float exp2"}},
    {"left_padded", {"bfloat16 written"}},
    {"decode", {"float lanes", "bfloat16 exact exp2", "half written"}},
    {"two_pass_decode", {"bfloat16 eager written"}},
    {"keywise_decode", {"float", "half narrow_sums ranged"}},
    {"split_decode", {"float pairwise einsum", "bfloat16"}},
    {"windowed_decode", {"half exact exp2"}},

    {"cache_append", {"float"}},
    {"long_cache_append", {"bfloat16 truncating written"}},
    {"ring_append", {"half"}},
    {"paged_read", {"bfloat16 exact"}},

    {"swiglu", {"float exp2 written", "float cubic", "bfloat16 eager cast", "half"}},
    {"geglu", {"float written", "float rough_tanh", "bfloat16 exact"}},
    {"packed_swiglu", {"half eager truncating"}},
    {"clamped_swiglu", {"float taylor"}},

    {"product", {"float compensated", "bfloat16", "bfloat16 truncating lanes einsum", "half exact"}},
    {"down_projection", {"bfloat16 exact pairwise cast"}},
    {"query_projection", {"float written", "half", "half narrow_sums ranged"}},

    {"quantise_8", {"float"}},
    {"quantise_4", {"float"}},
    {"dequantise_4", {"half"}},
    {"dequantise_8", {"float"}},
    {"product_4", {"float lanes", "float int8", "bfloat16 eager einsum"}},
    {"product_8", {"half exact int8 einsum"}},
    {"zero_point_product", {"half eager"}},

    {"mean_loss", {"float written", "float unshifted ranged"}},
    {"padded_loss", {"bfloat16 exact cast"}},
    {"row_losses", {"float exp2", "half eager written"}},
    {"smoothed_loss", {"float lanes"}},
    {"wide_loss", {"bfloat16 pairwise"}},

    {"router", {"float", "bfloat16 exact sorted"}},
    {"sigmoid_router", {"float"}},
    {"experts", {"float looped", "bfloat16 eager"}},
  };
  // clang-format on
}

}  // namespace zoo::decoder
