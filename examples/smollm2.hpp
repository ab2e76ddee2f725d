// SmolLM2, which is a Llama, under the names of its published weights and with LoRA adapters.
#pragma once

#include <cstdint>
#include <tinytensor.hpp>

namespace tt = tinytensor;
namespace nn = tt::nn;
using Variable = tt::Variable<float>;

/// The model's settings, under the names that config.json gives them.
struct Config {
  std::int64_t vocab_size, hidden_size, intermediate_size, num_hidden_layers;
  std::int64_t num_attention_heads, num_key_value_heads, head_dim;
  double rms_norm_eps, rope_theta;
  bool tie_word_embeddings;
};

constexpr std::int64_t lora_rank = 8;
constexpr double lora_scale = 2;

inline nn::Linear<float> projection(std::int64_t in, std::int64_t out) {
  return {in, out, {.bias = false}};
}

/// A frozen projection plus a learnt one of low rank, which starts at zero.
struct LoraLinear : nn::Module<float> {
  Variable weight;
  nn::Linear<float> lora_a, lora_b;

  LoraLinear(std::int64_t in, std::int64_t out)
      : weight(register_parameter("weight", tt::zeros({out, in}))),
        lora_a(register_module("lora_A", projection(in, lora_rank))),
        lora_b(register_module("lora_B", projection(lora_rank, out))) {
    nn::init::zeros_(lora_b.weight);
  }

  Variable operator()(const Variable& x) const {
    const Variable frozen = tt::linear(x, weight);
    return frozen + lora_b(lora_a(x)) * lora_scale;
  }
};

/// Turns each pair of features, one from each half of a head, by an angle that grows with position.
struct Rotary {
  Variable cos, sin;

  Rotary(const Config& config, std::int64_t length) {
    const auto exponents = tt::arange<float>(0, config.head_dim, 2) / config.head_dim;
    const auto frequencies = 1 / tt::pow(config.rope_theta, exponents);
    const auto half = tt::unsqueeze(tt::arange<float>(length), 1) * frequencies;
    const auto angles = tt::cat({half, half}, -1);
    cos = Variable(tt::cos(angles)).named("cos");
    sin = Variable(tt::sin(angles)).named("sin");
  }

  /// `x` is [batch, heads, length, head_dim].
  Variable operator()(const Variable& x) const {
    const Variable straight = x * cos;
    const auto halves = tt::chunk(x, 2, -1);
    return straight + tt::cat({-halves[1], halves[0]}, -1) * sin;
  }
};

struct Attention : nn::Module<float> {
  LoraLinear q_proj;
  nn::Linear<float> k_proj;
  LoraLinear v_proj;
  nn::Linear<float> o_proj;
  std::int64_t head_dim;

  Attention(std::int64_t width, std::int64_t heads, std::int64_t key_heads, std::int64_t head_dim)
      : q_proj(register_module("q_proj", LoraLinear(width, heads * head_dim))),
        k_proj(register_module("k_proj", projection(width, key_heads * head_dim))),
        v_proj(register_module("v_proj", LoraLinear(width, key_heads * head_dim))),
        o_proj(register_module("o_proj", projection(heads * head_dim, width))),
        head_dim(head_dim) {}

  Variable operator()(const Variable& x, const Rotary& rotary) const {
    const auto heads = [&](const Variable& projected) {
      return tt::transpose(tt::reshape(projected, {x.size(0), x.size(1), -1, head_dim}), 1, 2);
    };
    const Variable query = rotary(heads(q_proj(x)));
    const Variable key = rotary(heads(k_proj(x)));
    const Variable value = heads(v_proj(x));
    const Variable mixed = tt::scaled_dot_product_attention(
        query, key, value, {.is_causal = true, .enable_gqa = true});
    return o_proj(tt::flatten(tt::transpose(mixed, 1, 2), 2));
  }
};

struct GatedMlp : nn::Module<float> {
  nn::Linear<float> gate_proj, up_proj, down_proj;

  GatedMlp(std::int64_t width, std::int64_t inner)
      : gate_proj(register_module("gate_proj", projection(width, inner))),
        up_proj(register_module("up_proj", projection(width, inner))),
        down_proj(register_module("down_proj", projection(inner, width))) {}

  Variable operator()(const Variable& x) const {
    const Variable gate = tt::silu(gate_proj(x));
    return down_proj(gate * up_proj(x));
  }
};

inline nn::RMSNorm<float> rms_norm(const Config& config) {
  return nn::RMSNorm<float>(config.hidden_size, {.eps = config.rms_norm_eps});
}

struct Layer : nn::Module<float> {
  Attention self_attn;
  GatedMlp mlp;
  nn::RMSNorm<float> input_layernorm, post_attention_layernorm;

  explicit Layer(const Config& config)
      : self_attn(
            register_module("self_attn", Attention(config.hidden_size, config.num_attention_heads,
                                                   config.num_key_value_heads, config.head_dim))),
        mlp(register_module("mlp", GatedMlp(config.hidden_size, config.intermediate_size))),
        input_layernorm(register_module("input_layernorm", rms_norm(config))),
        post_attention_layernorm(register_module("post_attention_layernorm", rms_norm(config))) {}

  Variable operator()(Variable x, const Rotary& rotary) const {
    x = x + self_attn(input_layernorm(x), rotary);
    return x + mlp(post_attention_layernorm(x));
  }
};

struct Decoder : nn::Module<float> {
  Config config;
  nn::Embedding<float> embed_tokens =
      register_module("embed_tokens", nn::Embedding<float>(config.vocab_size, config.hidden_size));
  nn::ModuleList<Layer> layers =
      register_module("layers", nn::ModuleList<Layer>(config.num_hidden_layers, config));
  nn::RMSNorm<float> norm = register_module("norm", rms_norm(config));

  explicit Decoder(const Config& config) : config(config) {}

  Variable operator()(const tt::Tensor<std::int64_t>& tokens) const {
    // `tinytensor-check diff` hands a named input to the argument of PyTorch's module of that name.
    const auto input_ids = tt::Variable<std::int64_t>(tokens).named("input_ids");
    const Rotary rotary(config, tokens.size(1));
    Variable x = tt::embedding(input_ids, embed_tokens.weight);
    for (const Layer& layer : layers) x = layer(x, rotary);
    return norm(x);
  }
};

struct SmolLm2 : nn::Module<float> {
  Decoder model;
  Variable head = model.embed_tokens.weight;

  explicit SmolLm2(const Config& config) : model(register_module("model", Decoder(config))) {
    if (config.tie_word_embeddings) return;
    head = register_module("lm_head", projection(config.hidden_size, config.vocab_size)).weight;
  }

  Variable operator()(const tt::Tensor<std::int64_t>& tokens) const {
    return tt::linear(model(tokens), head).named("logits");
  }
};
