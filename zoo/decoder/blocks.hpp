// Weights and activations in blocks of 32 small integers, each block with a scale of its own.
#pragma once

#include "kernel.hpp"

namespace zoo::decoder {

inline constexpr Index block = 32;

/// Rounds each block to whole multiples of its largest magnitude over `levels`.
inline Tensor round_trip(const Craft& craft, const float* x, const tt::Shape& shape, float levels) {
  const Tensor scales = tabulate({shape.numel() / block}, [&](Index b) {
    float largest = 0;
    for (Index i = b * block; i < (b + 1) * block; ++i) {
      largest = std::max(largest, craft.has(Bug::signed_maximum) ? x[i] : std::abs(x[i]));
    }
    return largest / (craft.has(Bug::other_constant) ? levels + 1 : levels);
  });
  return tabulate(shape, [&](Index i) {
    const float scale = scales.data()[i / block];
    if (scale == 0 && !craft.has(Bug::zero_unguarded)) return 0.0F;
    const float code = x[i] / scale;
    return (craft.has(Bug::truncated) ? std::trunc(code) : std::nearbyint(code)) * scale;
  });
}

struct Quantise {
  float levels;

  static constexpr Index rows = 6;
  static constexpr Index width = 128;

  [[nodiscard]] std::vector<Spelling> spellings() const {
    return {{"written", text("round_trip({0}, ", levels, ")"), R"(
def round_trip(x, levels):
    blocks = x.unflatten(-1, (-1, 32))
    scales = blocks.abs().amax(-1, keepdim=True) / levels
    return ((blocks / scales.clamp_min(1e-30)).round() * scales).flatten(-2)
)"}};
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    return op(batch.activation({rows, width}));
  }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    return round_trip(craft, in.floats(0), {rows, width}, levels);
  }
};

/// Inputs: x if there is a product, then the weight's bytes, its scales, and perhaps zero points.
struct Blocks {
  enum Packing : std::uint8_t {
    /// Byte i of a block has element i in its low four bits and i + 16 in its high; 8 means zero.
    halves,
    /// Byte i has elements 2i and 2i + 1, and each block has a zero point of its own.
    neighbours,
    /// One element a byte, in two's complement.
    bytes,
  };

  Packing packing = halves;
  /// The rows of x; 0 if the result is the weight itself.
  Index rows = 0;
  Index outs = 12;
  Index terms = 128;

  [[nodiscard]] std::vector<Spelling> spellings() const {
    const std::array<const char*, 3> unpack{R"(
def unpacked(packed, scales):
    packed = packed.unflatten(-1, (-1, 16))
    codes = torch.cat((packed & 15, packed >> 4), -1) - 8
    return (codes * scales[..., None]).flatten(-2)
)",
                                            R"(
def unpacked(packed, scales, zero_points):
    codes = torch.stack((packed % 16, packed // 16), -1).flatten(-2)
    return (codes - zero_points.repeat_interleave(32, -1)) * scales.repeat_interleave(32, -1)
)",
                                            R"(
def unpacked(packed, scales):
    codes = torch.where(packed > 127, packed - 256, packed).to(scales.dtype)
    return (codes.view(*scales.shape, 32) * scales.unsqueeze(-1)).view(packed.shape)
)"};
    const char* preamble = unpack[packing];
    if (rows == 0) return {{"written", "unpacked({0}, {1})", preamble}};
    const char* weight = packing == neighbours ? "unpacked({1}, {2}, {3})" : "unpacked({1}, {2})";
    return {{"fused", text("F.linear({0}, ", weight, ")"), preamble},
            {"einsum", text("torch.einsum('tk,nk->tn', {0}, ", weight, ")"), preamble}};
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    const Integers packed = tt::randint(0, 256, {outs, packing == bytes ? terms : terms / 2});
    const float typical = (packing == bytes ? 0.015F : 0.25F) / std::sqrt(as_float(terms));
    const Variable scales = batch.weight({outs, terms / block}, typical / 5, typical);
    if (rows == 0) return op(packed, scales * 2);
    const Variable x = batch.activation({rows, terms});
    if (packing != neighbours) return op(x, packed, scales);
    return op(x, packed, scales, tt::randint(6, 11, scales.shape()));
  }

  /// The integer that element `i` of the weight holds, less its zero point.
  [[nodiscard]] Index code(const Craft& craft, const Index* packed, const Index* zero_points,
                           Index i) const {
    const bool other_sign = craft.has(Bug::other_signedness);
    if (packing == bytes) {
      return checked(packed[i], 256) > 127 && !other_sign ? packed[i] - 256 : packed[i];
    }
    const bool adjacent = (packing == neighbours) != craft.has(Bug::interleaved);
    const Index byte = checked(packed[adjacent ? i / 2 : i / block * 16 + i % 16], 256);
    const bool high = (adjacent ? i % 2 == 1 : i % block >= 16) != craft.has(Bug::nibbles_swapped);
    const Index nibble = high ? byte >> 4 : byte & 15;
    if (other_sign) return nibble > 7 ? nibble - 16 : nibble;
    const Index zero = zero_points != nullptr ? zero_points[i / block] : 8;
    return nibble - (craft.has(Bug::other_zero_point) ? zero - 1 : zero);
  }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    const std::size_t first = rows == 0 ? 0 : 1;
    const Index* packed = in.integers(first);
    const Index* zero_points = packing == neighbours ? in.integers(first + 2) : nullptr;
    const float* scales = in.floats(first + 1);
    const Index blocks = terms / block;
    const auto integer = [&](Index i) { return as_float(code(craft, packed, zero_points, i)); };
    const auto scale = [&](Index b) {
      return scales[craft.has(Bug::next_index) ? std::min(b + 1, outs * blocks - 1) : b];
    };
    const auto weight = [&](Index i) { return craft.narrow(integer(i) * scale(i / block)); };
    if (rows == 0) return tabulate({outs, terms}, weight);

    const float* x = in.floats(0);
    const bool quantises = craft.int8 || craft.has(Bug::int8_undeclared);
    const Tensor rounded_x = quantises ? round_trip(craft, x, {rows, terms}, 127) : Tensor();
    if (quantises) x = rounded_x.data();
    // An eager kernel unpacks the weight first. The others scale each block's sum.
    return tabulate({rows, outs}, [&](Index i) {
      const float* row = x + i / outs * terms;
      const Index start = i % outs * terms;
      if (craft.eager) return craft.sum(terms, [&](Index k) { return row[k] * weight(start + k); });
      return craft.sum(craft.has(Bug::terms_skipped) ? blocks - 1 : blocks, [&](Index b) {
        const float total = craft.recipe.sum(b * block, (b + 1) * block,
                                             [&](Index k) { return row[k] * integer(start + k); });
        return total * scale(start / block + b);
      });
    });
  }
};

inline std::vector<Kernel> block_kernels() {
  return {
      kernel("quantise_8", Quantise{127}),
      kernel("quantise_4", Quantise{7}),
      kernel("dequantise_4", Blocks{}),
      kernel("dequantise_8", Blocks{.packing = Blocks::bytes}),
      kernel("product_4", Blocks{.rows = 4, .outs = 16, .terms = 4096}),
      kernel("product_8", Blocks{.packing = Blocks::bytes, .rows = 5, .terms = 512}),
      kernel("zero_point_product", Blocks{.packing = Blocks::neighbours, .rows = 5, .terms = 512})};
}

}  // namespace zoo::decoder
