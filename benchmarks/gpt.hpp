// A small transformer: four pre-norm blocks with causal attention.
#pragma once

#include <cstdint>
#include <tinytensor.hpp>

namespace gpt {

namespace tt = tinytensor;
using namespace tt::nn;

inline constexpr int vocabulary = 256;
inline constexpr int length = 64;
inline constexpr int heads = 4;

struct Block : Module<float> {
  explicit Block(std::int64_t size) : width(size) {}

  std::int64_t width;
  LayerNorm<float> norm = register_module("norm", LayerNorm<float>(width));
  Linear<float> qkv = register_module("qkv", Linear<float>(width, 3 * width));
  Linear<float> project = register_module("project", Linear<float>(width, width));
  Sequential<float> mlp = register_module(
      "mlp", Sequential<float>(LayerNorm<float>(width), Linear<float>(width, 4 * width),
                               GELU<float>(), Linear<float>(4 * width, width)));

  tt::Variable<float> operator()(const tt::Variable<float>& x) const {
    const auto parts = tt::permute(tt::reshape(qkv(norm(x)), {-1, length, 3, heads, width / heads}),
                                   {2, 0, 3, 1, 4});
    const auto attended =
        tt::scaled_dot_product_attention(tt::select(parts, 0, 0), tt::select(parts, 0, 1),
                                         tt::select(parts, 0, 2), {.is_causal = true});
    const auto y = x + project(tt::reshape(tt::transpose(attended, 1, 2), x.shape()));
    return y + mlp(y);
  }
};

struct Gpt : Module<float> {
  explicit Gpt(std::int64_t size) : width(size) {}

  std::int64_t width;
  Embedding<float> tokens = register_module("tokens", Embedding<float>(vocabulary, width));
  tt::Variable<float> positions = register_parameter("positions", tt::randn({length, width}));
  Sequential<float> layers = register_module(
      "layers", Sequential<float>(Block(width), Block(width), Block(width), Block(width),
                                  LayerNorm<float>(width), Linear<float>(width, vocabulary)));

  tt::Variable<float> operator()(const tt::Tensor<std::int64_t>& ids) const {
    return tt::flatten(layers(tokens(ids) + positions), 0, 1);
  }
};

}  // namespace gpt
