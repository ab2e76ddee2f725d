// Kernels with no backward pass, each with the input maker that its author would sweep it with.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <tinytensor.hpp>
#include <tuple>
#include <vector>

namespace sweep_held_out {

namespace tt = tinytensor;
using Index = std::int64_t;

/// x times Q8_0 weights. Four workers share the weights' rows, and take two at a time if they can.
namespace q8_product {

enum class Fault : std::uint8_t { none, odd_share, single_row_tail };

inline constexpr Index block_bytes = 34;

inline float dot(const float* x, const std::uint8_t* row, Index blocks) {
  float total = 0;
  for (Index b = 0; b < blocks; ++b, x += 32, row += block_bytes) {
    std::uint16_t scale = 0;
    std::memcpy(&scale, row, 2);
    float sum = 0;
    for (Index i = 0; i < 32; ++i) sum += x[i] * static_cast<std::int8_t>(row[2 + i]);
    total += sum * static_cast<float>(tt::half::from_bits(scale));
  }
  return total;
}

/// For decoding: four blocks at a time, and then the others.
inline float unrolled_dot(const float* x, const std::uint8_t* row, Index blocks, Fault fault) {
  float total = 0;
  Index b = 0;
  for (; b + 4 <= blocks; b += 4) total += dot(x + b * 32, row + b * block_bytes, 4);
  const Index left = fault == Fault::single_row_tail ? blocks & 1 : blocks & 3;
  return total + dot(x + b * 32, row + b * block_bytes, left);
}

inline tt::CustomOp<float> op(Fault fault) {
  return {.name = "q8_product",
          .torch = "F.linear({0}, dequantize_q8_0({1}))",
          .forward = [fault](tt::Context<float>& context) {
            const auto x = context.input(0);
            const auto w = context.input<std::uint8_t>(1);
            const Index m = x.size(0), n = w.size(0), k = x.size(1), blocks = k / 32;
            auto result = tt::empty<float>({m, n});
            float* out = result.mutable_data();
            const auto column = [&](Index j) {
              const std::uint8_t* row = w.data() + j * blocks * block_bytes;
              if (m == 1) {
                out[j] = unrolled_dot(x.data(), row, blocks, fault);
                return;
              }
              for (Index i = 0; i < m; ++i) out[i * n + j] = dot(x.data() + i * k, row, blocks);
            };
            const Index share = (n + 3) / 4;
            for (Index begin = 0; begin < n; begin += share) {
              const Index end = std::min(n, begin + share);
              const Index step = (fault == Fault::odd_share ? n : end - begin) % 2 == 0 ? 2 : 1;
              for (Index j = begin; j + step <= end; j += step) {
                column(j);
                if (step == 2) column(j + 1);
              }
            }
            return result;
          }};
}

inline auto inputs(tt::Sweep& sweep) {
  const auto m = sweep.size("m", 1, 16), n = sweep.size("n", 1, 64);
  const auto k = sweep.size("k", 32, 1024, 32);
  const auto w = tt::cast<std::uint8_t>(tt::randint(1, 256, {n, k / 32 * block_bytes}));
  // The high byte of each scale, which puts it near 0.01.
  for (Index at = 1; at < w.numel(); at += block_bytes) w.mutable_data()[at] = 0x21;
  return std::tuple{tt::randn({m, k}), w};
}

}  // namespace q8_product

/// Writes new tokens into a ring of [heads, capacity, width] halves, from a slot on.
namespace ring_append {

enum class Fault : std::uint8_t { none, no_wrap, head_boundary };

inline tt::CustomOp<void> op(Fault fault) {
  return {.name = "ring_append",
          .torch = "{0}.index_copy_(1, ({2} + torch.arange({1}.shape[1])) % {0}.shape[1], {1})",
          .forward =
              [fault](tt::Context<float>& context) {
                const auto cache = context.input<tt::half>(0), fresh = context.input<tt::half>(1);
                const Index at = context.input<Index>(2).item();
                const Index capacity = cache.size(1), width = cache.size(2);
                const Index tokens = fresh.size(1), rows = fresh.size(0) * tokens;
                tt::half* out = cache.mutable_data();
                // A task copies eight rows.
                for (Index task = 0; task < rows; task += 8) {
                  for (Index row = task; row < std::min(rows, task + 8); ++row) {
                    const Index head = (fault == Fault::head_boundary ? task : row) / tokens;
                    Index slot = at + row - head * tokens;
                    if (fault != Fault::no_wrap) slot %= capacity;
                    std::copy_n(fresh.data() + row * width, width,
                                out + (head * capacity + slot) * width);
                  }
                }
              },
          .updates = {0}};
}

inline auto inputs(tt::Sweep& sweep) {
  const auto heads = sweep.size("heads", 1, 8), capacity = sweep.size("capacity", 1, 128);
  const auto tokens = sweep.size("tokens", 1, capacity), at = sweep.position("at", capacity);
  const auto width = sweep.choice("width", {32, 64, 80});
  return std::tuple{tt::randn<tt::half>({heads, capacity, width}),
                    tt::randn<tt::half>({heads, tokens, width}), tt::full<Index>({1}, at)};
}

}  // namespace ring_append

/// One query over the first rows of a cache, in four splits that are merged at the end.
namespace decode_attention {

enum class Fault : std::uint8_t { none, empty_split, stale_rows };

struct Split {
  float top = -std::numeric_limits<float>::infinity();
  float total = 0;
  std::vector<float> mean;
};

/// Rows from `end` to `padded` get a weight of zero.
inline Split attend(const float* q, const float* keys, const float* values, Index width,
                    Index begin, Index end, Index padded) {
  Split split{.mean = std::vector<float>(width)};
  std::vector<float> scores;
  for (Index j = begin; j < end; ++j) {
    float score = 0;
    for (Index c = 0; c < width; ++c) score += q[c] * keys[j * width + c];
    scores.push_back(score / std::sqrt(static_cast<float>(width)));
    split.top = std::max(split.top, scores.back());
  }
  for (Index j = begin; j < padded; ++j) {
    const float weight = j < end ? std::exp(scores[j - begin] - split.top) : 0;
    split.total += weight;
    for (Index c = 0; c < width; ++c) split.mean[c] += weight * values[j * width + c];
  }
  for (float& value : split.mean) value /= split.total;
  return split;
}

inline tt::CustomOp<float> op(Fault fault) {
  return {
      .name = "decode_attention",
      .torch = "torch.softmax({1}[:int({3})] @ {0} / {0}.shape[0] ** 0.5, 0) @ {2}[:int({3})]",
      .forward = [fault](tt::Context<float>& context) {
        const auto q = context.input(0), keys = context.input(1), values = context.input(2);
        const Index length = context.input<Index>(3).item(), width = q.size(0);
        const Index share = (length + 3) / 4;
        std::vector<Split> splits;
        float top = -std::numeric_limits<float>::infinity();
        for (Index begin = 0; begin < 4 * share; begin += share) {
          if (begin >= length && fault != Fault::empty_split) break;
          const Index end = std::min(length, begin + share);
          const Index padded =
              fault == Fault::stale_rows ? std::min(keys.size(0), begin + share) : end;
          splits.push_back(attend(q.data(), keys.data(), values.data(), width, begin, end, padded));
          top = std::max(top, splits.back().top);
        }
        auto result = tt::zeros({width});
        float* out = result.mutable_data();
        float total = 0;
        for (const Split& split : splits) {
          const float weight = split.total * std::exp(split.top - top);
          total += weight;
          for (Index c = 0; c < width; ++c) out[c] += weight * split.mean[c];
        }
        for (Index c = 0; c < width; ++c) out[c] /= total;
        return result;
      }};
}

inline auto inputs(tt::Sweep& sweep) {
  const auto capacity = sweep.size("capacity", 16, 512, 16);
  const auto length = sweep.size("length", 1, capacity), width = sweep.choice("width", {64, 128});
  return std::tuple{tt::randn({width}), tt::randn({capacity, width}), tt::randn({capacity, width}),
                    tt::full<Index>({1}, length)};
}

}  // namespace decode_attention

/// A squared length: single elements up to a 16-byte boundary, then fours, then the others.
namespace sum_of_squares {

enum class Fault : std::uint8_t { none, tail_ignores_head };

inline tt::CustomOp<float> op(Fault fault) {
  return {.name = "sum_of_squares",
          .torch = "{0}.square().sum(0, True)",
          .forward = [fault](tt::Context<float>& context) {
            const auto input = context.input(0);
            const float* x = input.data();
            const Index n = input.numel();
            const auto past = static_cast<Index>(reinterpret_cast<std::uintptr_t>(x) % 16 / 4);
            const Index head = std::min(n, (4 - past) % 4);
            const Index tail = (fault == Fault::tail_ignores_head ? n : n - head) % 4;
            float total = 0;
            Index i = 0;
            for (; i < head; ++i) total += x[i] * x[i];
            for (; i + 4 <= n; i += 4) {
              total +=
                  (x[i] * x[i] + x[i + 1] * x[i + 1]) + (x[i + 2] * x[i + 2] + x[i + 3] * x[i + 3]);
            }
            for (i = n - tail; i < n; ++i) total += x[i] * x[i];
            return tt::full({1}, total);
          }};
}

inline auto inputs(tt::Sweep& sweep) { return tt::randn({sweep.size("n", 1, 4096)}); }

}  // namespace sum_of_squares

/// Each row's largest logit and its token.
namespace greedy_token {

enum class Fault : std::uint8_t { none, short_index };

inline tt::CustomOp<float, std::int32_t> op(Fault fault) {
  return {.name = "greedy_token",
          .torch = "{0}.amax(1), {0}.argmax(1).to(torch.int32)",
          .forward = [fault](tt::Context<float>& context) {
            const auto logits = context.input(0);
            const Index rows = logits.size(0), vocabulary = logits.size(1);
            const auto tops = tt::empty<float>({rows});
            const auto tokens = tt::empty<std::int32_t>({rows});
            for (Index r = 0; r < rows; ++r) {
              const float* x = logits.data() + r * vocabulary;
              Index best = 0;
              for (Index j = 1; j < vocabulary && !std::isnan(x[best]); ++j) {
                if (!(x[j] <= x[best])) best = j;
              }
              tops.mutable_data()[r] = x[best];
              tokens.mutable_data()[r] = fault == Fault::short_index
                                             ? static_cast<std::int16_t>(best)
                                             : static_cast<std::int32_t>(best);
            }
            return std::tuple{tops, tokens};
          }};
}

inline auto inputs(tt::Sweep& sweep) {
  const auto rows = sweep.size("rows", 1, 4), vocabulary = sweep.size("vocabulary", 2, 50257);
  return tt::randn({rows, vocabulary});
}

}  // namespace greedy_token

}  // namespace sweep_held_out
