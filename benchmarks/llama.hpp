// A Llama: RMS norm, rotary embedding, grouped heads, SwiGLU and a tied vocabulary.
#pragma once

#include <cstdint>
#include <string>
#include <tinytensor.hpp>

namespace llama {

namespace tt = tinytensor;
using namespace tt::nn;
using Variable = tt::Variable<float>;

inline constexpr std::int64_t head_size = 64;

struct Sizes {
  std::int64_t vocabulary, width, key_width, inner, length, blocks = 0;

  explicit Sizes(const tt::StateDict& weights)
      : vocabulary(weights.shape("tokens.weight")[0]),
        width(weights.shape("tokens.weight")[1]),
        key_width(weights.shape("blocks.0.key.weight")[0]),
        inner(weights.shape("blocks.0.gate.weight")[0]),
        length(weights.shape("cos")[0]) {
    while (weights.contains("blocks." + std::to_string(blocks) + ".key.weight")) ++blocks;
  }
};

inline Linear<float> projection(std::int64_t in, std::int64_t out) {
  return {in, out, {.bias = false}};
}

inline RMSNorm<float> rms_norm(std::int64_t width) { return RMSNorm<float>(width, {.eps = 1e-5}); }

struct Block : Module<float> {
  RMSNorm<float> first_norm, second_norm;
  Linear<float> query, key, value, project, gate, up, down;

  explicit Block(const Sizes& sizes)
      : first_norm(register_module("first_norm", rms_norm(sizes.width))),
        second_norm(register_module("second_norm", rms_norm(sizes.width))),
        query(register_module("query", projection(sizes.width, sizes.width))),
        key(register_module("key", projection(sizes.width, sizes.key_width))),
        value(register_module("value", projection(sizes.width, sizes.key_width))),
        project(register_module("project", projection(sizes.width, sizes.width))),
        gate(register_module("gate", projection(sizes.width, sizes.inner))),
        up(register_module("up", projection(sizes.width, sizes.inner))),
        down(register_module("down", projection(sizes.inner, sizes.width))) {}

  Variable operator()(Variable x, const Variable& cos, const Variable& sin) const {
    const auto heads = [&](const Variable& y) {
      return tt::transpose(tt::reshape(y, {x.size(0), x.size(1), -1, head_size}), 1, 2);
    };
    const auto rotate = [&](const Variable& y) {
      const auto halves = tt::chunk(y, 2, -1);
      return y * cos + tt::cat({-halves[1], halves[0]}, -1) * sin;
    };
    Variable h = first_norm(x);
    h = tt::scaled_dot_product_attention(rotate(heads(query(h))), rotate(heads(key(h))),
                                         heads(value(h)), {.is_causal = true, .enable_gqa = true});
    x = x + project(tt::flatten(tt::transpose(h, 1, 2), 2));
    h = second_norm(x);
    return x + down(tt::silu(gate(h)) * up(h));
  }
};

struct Llama : Module<float> {
  Variable cos, sin;
  Embedding<float> tokens;
  ModuleList<Block> blocks;
  RMSNorm<float> norm;

  explicit Llama(const Sizes& sizes)
      : cos(register_buffer("cos", tt::zeros({sizes.length, head_size}))),
        sin(register_buffer("sin", tt::zeros({sizes.length, head_size}))),
        tokens(register_module("tokens", Embedding<float>(sizes.vocabulary, sizes.width))),
        blocks(register_module("blocks", ModuleList<Block>(sizes.blocks, sizes))),
        norm(register_module("norm", rms_norm(sizes.width))) {}

  Variable operator()(const tt::Tensor<std::int64_t>& ids) const {
    Variable x = tokens(ids);
    for (const Block& block : blocks) x = block(x, cos, sin);
    return tt::flatten(tt::linear(norm(x), tokens.weight), 0, 1);
  }
};

inline Llama make(const tt::StateDict& weights) { return Llama(Sizes(weights)); }

}  // namespace llama
