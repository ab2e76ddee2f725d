// GPT-2, under the names of its published weights.
#pragma once

#include <cstdint>
#include <tinytensor.hpp>

namespace tt = tinytensor;
namespace nn = tt::nn;
using Variable = tt::Variable<float>;

constexpr std::int64_t head_width = 64;
constexpr double dropout_rate = 0.1;

/// A linear layer that keeps its weight as [in, out], as GPT-2's files do.
struct Projection : nn::Module<float> {
  Variable weight, bias;

  Projection(std::int64_t in, std::int64_t out)
      : weight(register_parameter("weight", tt::zeros({in, out}))),
        bias(register_parameter("bias", tt::zeros({out}))) {}

  Variable operator()(const Variable& x) const {
    return tt::linear(x, tt::transpose(weight, 0, 1), bias);
  }
};

struct Attention : nn::Module<float> {
  Projection c_attn, c_proj;

  explicit Attention(std::int64_t width)
      : c_attn(register_module("c_attn", Projection(width, 3 * width))),
        c_proj(register_module("c_proj", Projection(width, width))) {}

  Variable operator()(const Variable& x) const {
    const Variable packed = tt::reshape(c_attn(x), {x.size(0), x.size(1), 3, -1, head_width});
    const auto heads = [&](int i) { return tt::transpose(tt::select(packed, 2, i), 1, 2); };
    const Variable mixed = tt::scaled_dot_product_attention(
        heads(0), heads(1), heads(2),
        {.dropout_p = is_training() ? dropout_rate : 0, .is_causal = true});
    return c_proj(tt::flatten(tt::transpose(mixed, 1, 2), 2));
  }
};

struct Block : nn::Module<float> {
  nn::LayerNorm<float> ln_1;
  Attention attn;
  nn::LayerNorm<float> ln_2;
  nn::Sequential<float> mlp = register_module("mlp", nn::Sequential<float>());
  nn::Dropout<float> drop = register_module("drop", nn::Dropout<float>(dropout_rate));

  explicit Block(std::int64_t width)
      : ln_1(register_module("ln_1", nn::LayerNorm<float>(width))),
        attn(register_module("attn", Attention(width))),
        ln_2(register_module("ln_2", nn::LayerNorm<float>(width))) {
    mlp.push_back("c_fc", Projection(width, 4 * width));
    mlp.push_back("act", nn::GELU<float>({.approximate = "tanh"}));
    mlp.push_back("c_proj", Projection(4 * width, width));
  }

  Variable operator()(Variable x) const {
    x = x + drop(attn(ln_1(x)));
    return x + drop(mlp(ln_2(x)));
  }
};

struct Gpt2 : nn::Module<float> {
  nn::Embedding<float> wte, wpe;
  nn::Dropout<float> drop = register_module("drop", nn::Dropout<float>(dropout_rate));
  nn::ModuleList<Block> h;
  nn::LayerNorm<float> ln_f;

  Gpt2(std::int64_t vocabulary, std::int64_t context, std::int64_t width, std::int64_t layers)
      : wte(register_module("wte", nn::Embedding<float>(vocabulary, width))),
        wpe(register_module("wpe", nn::Embedding<float>(context, width))),
        h(register_module("h", nn::ModuleList<Block>(layers, width))),
        ln_f(register_module("ln_f", nn::LayerNorm<float>(width))) {}

  Variable operator()(const tt::Tensor<std::int64_t>& tokens) const {
    Variable x = drop(wte(tokens) + wpe(tt::arange(tokens.size(1)).to(tokens.device())));
    for (const Block& block : h) x = block(x);
    // The output layer shares the embedding's weights.
    return tt::linear(ln_f(x), wte.weight).named("logits");
  }
};
