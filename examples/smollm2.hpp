// SmolLM2, which is a Llama, under the names of its published weights and with LoRA adapters.
// `T` is float or bfloat16.
#pragma once

#include <cstdint>
#include <tinytensor.hpp>

namespace tt = tinytensor;
namespace nn = tt::nn;

/// The model's settings, under the names that config.json gives them.
struct Config {
  std::int64_t vocab_size, hidden_size, intermediate_size, num_hidden_layers;
  std::int64_t num_attention_heads, num_key_value_heads, head_dim;
  double rms_norm_eps, rope_theta;
  bool tie_word_embeddings;
};

constexpr std::int64_t lora_rank = 8;
constexpr double lora_scale = 2;

template <class T>
nn::Linear<T> projection(std::int64_t in, std::int64_t out) {
  return {in, out, {.bias = false}};
}

/// A frozen projection plus a learnt one of low rank, which starts at zero.
template <class T>
struct LoraLinear : nn::Module<T> {
  tt::Variable<T> weight;
  nn::Linear<T> lora_a, lora_b;

  LoraLinear(std::int64_t in, std::int64_t out)
      : weight(this->register_parameter("weight", tt::zeros<T>({out, in}))),
        lora_a(this->register_module("lora_A", projection<T>(in, lora_rank))),
        lora_b(this->register_module("lora_B", projection<T>(lora_rank, out))) {
    nn::init::zeros_(lora_b.weight);
  }

  tt::Variable<T> operator()(const tt::Variable<T>& x) const {
    const tt::Variable<T> frozen = tt::linear(x, weight);
    return frozen + lora_b(lora_a(x)) * lora_scale;
  }
};

/// Turns each pair of features, one from each half of a head, by an angle that grows with position.
template <class T>
struct Rotary {
  tt::Variable<T> cos, sin;

  Rotary(const Config& config, std::int64_t length) {
    const auto exponents = tt::arange<float>(0, config.head_dim, 2) / config.head_dim;
    const auto frequencies = 1 / tt::pow(config.rope_theta, exponents);
    const auto half = tt::unsqueeze(tt::arange<float>(length), 1) * frequencies;
    const auto angles = tt::cat({half, half}, -1);
    cos = tt::Variable<T>(tt::cast<T>(tt::cos(angles))).named("cos");
    sin = tt::Variable<T>(tt::cast<T>(tt::sin(angles))).named("sin");
  }

  /// `x` is [batch, heads, length, head_dim].
  tt::Variable<T> operator()(const tt::Variable<T>& x) const {
    const tt::Variable<T> straight = x * cos;
    const auto halves = tt::chunk(x, 2, -1);
    return straight + tt::cat({-halves[1], halves[0]}, -1) * sin;
  }
};

template <class T>
struct Attention : nn::Module<T> {
  LoraLinear<T> q_proj;
  nn::Linear<T> k_proj;
  LoraLinear<T> v_proj;
  nn::Linear<T> o_proj;
  std::int64_t head_dim;

  Attention(std::int64_t width, std::int64_t heads, std::int64_t key_heads, std::int64_t head_dim)
      : q_proj(this->register_module("q_proj", LoraLinear<T>(width, heads * head_dim))),
        k_proj(this->register_module("k_proj", projection<T>(width, key_heads * head_dim))),
        v_proj(this->register_module("v_proj", LoraLinear<T>(width, key_heads * head_dim))),
        o_proj(this->register_module("o_proj", projection<T>(heads * head_dim, width))),
        head_dim(head_dim) {}

  tt::Variable<T> operator()(const tt::Variable<T>& x, const Rotary<T>& rotary) const {
    const auto heads = [&](const tt::Variable<T>& projected) {
      return tt::transpose(tt::reshape(projected, {x.size(0), x.size(1), -1, head_dim}), 1, 2);
    };
    const tt::Variable<T> query = rotary(heads(q_proj(x)));
    const tt::Variable<T> key = rotary(heads(k_proj(x)));
    const tt::Variable<T> value = heads(v_proj(x));
    const tt::Variable<T> mixed = tt::scaled_dot_product_attention(
        query, key, value, {.is_causal = true, .enable_gqa = true});
    return o_proj(tt::flatten(tt::transpose(mixed, 1, 2), 2));
  }
};

template <class T>
struct GatedMlp : nn::Module<T> {
  nn::Linear<T> gate_proj, up_proj, down_proj;

  GatedMlp(std::int64_t width, std::int64_t inner)
      : gate_proj(this->register_module("gate_proj", projection<T>(width, inner))),
        up_proj(this->register_module("up_proj", projection<T>(width, inner))),
        down_proj(this->register_module("down_proj", projection<T>(inner, width))) {}

  tt::Variable<T> operator()(const tt::Variable<T>& x) const {
    const tt::Variable<T> gate = tt::silu(gate_proj(x));
    return down_proj(gate * up_proj(x));
  }
};

template <class T>
nn::RMSNorm<T> rms_norm(const Config& config) {
  return nn::RMSNorm<T>(config.hidden_size, {.eps = config.rms_norm_eps});
}

template <class T>
struct Layer : nn::Module<T> {
  Attention<T> self_attn;
  GatedMlp<T> mlp;
  nn::RMSNorm<T> input_layernorm, post_attention_layernorm;

  explicit Layer(const Config& config)
      : self_attn(this->register_module("self_attn",
                                        Attention<T>(config.hidden_size, config.num_attention_heads,
                                                     config.num_key_value_heads, config.head_dim))),
        mlp(this->register_module("mlp",
                                  GatedMlp<T>(config.hidden_size, config.intermediate_size))),
        input_layernorm(this->register_module("input_layernorm", rms_norm<T>(config))),
        post_attention_layernorm(
            this->register_module("post_attention_layernorm", rms_norm<T>(config))) {}

  tt::Variable<T> operator()(tt::Variable<T> x, const Rotary<T>& rotary) const {
    x = x + self_attn(input_layernorm(x), rotary);
    return x + mlp(post_attention_layernorm(x));
  }
};

template <class T>
struct Decoder : nn::Module<T> {
  Config config;
  nn::Embedding<T> embed_tokens = this->register_module(
      "embed_tokens", nn::Embedding<T>(config.vocab_size, config.hidden_size));
  nn::ModuleList<Layer<T>> layers =
      this->register_module("layers", nn::ModuleList<Layer<T>>(config.num_hidden_layers, config));
  nn::RMSNorm<T> norm = this->register_module("norm", rms_norm<T>(config));

  explicit Decoder(const Config& config) : config(config) {}

  tt::Variable<T> operator()(const tt::Tensor<std::int64_t>& tokens) const {
    // `tinytensor-check diff` hands a named input to the argument of PyTorch's module of that name.
    const auto input_ids = tt::Variable<std::int64_t>(tokens).named("input_ids");
    const Rotary<T> rotary(config, tokens.size(1));
    tt::Variable<T> x = tt::embedding(input_ids, embed_tokens.weight);
    for (const Layer<T>& layer : layers) x = layer(x, rotary);
    return norm(x);
  }
};

template <class T>
struct SmolLm2 : nn::Module<T> {
  Decoder<T> model;
  tt::Variable<T> head = model.embed_tokens.weight;

  explicit SmolLm2(const Config& config)
      : model(this->register_module("model", Decoder<T>(config))) {
    if (config.tie_word_embeddings) return;
    head = this->register_module("lm_head", projection<T>(config.hidden_size, config.vocab_size))
               .weight;
  }

  tt::Variable<T> operator()(const tt::Tensor<std::int64_t>& tokens) const {
    return tt::linear(model(tokens), head).named("logits");
  }
};
