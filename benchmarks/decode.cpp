// Decodes with SmolLM2-135M on request, a token at a time, so that decode.py can time it.
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <string>
#include <tinytensor.hpp>
#include <vector>

#include "../examples/smollm2.hpp"
#include "bandwidth.hpp"

namespace {

using Tokens = std::vector<std::int64_t>;

constexpr Config config{49152, 576, 1536, 30, 9, 3, 64, 1e-5, 1e5, true};
constexpr std::int64_t longest = 256;

template <class T>
struct CachedAttention : nn::Module<T> {
  static constexpr std::int64_t width = config.hidden_size;
  static constexpr std::int64_t key_width = config.num_key_value_heads * config.head_dim;

  nn::Linear<T> q_proj = this->register_module("q_proj", projection<T>(width, width));
  nn::Linear<T> k_proj = this->register_module("k_proj", projection<T>(width, key_width));
  nn::Linear<T> v_proj = this->register_module("v_proj", projection<T>(width, key_width));
  nn::Linear<T> o_proj = this->register_module("o_proj", projection<T>(width, width));
  tt::Tensor<T> keys = tt::zeros<T>({1, config.num_key_value_heads, longest, config.head_dim});
  tt::Tensor<T> values = tt::zeros_like(keys);

  /// `x` is the one token at `position`.
  tt::Variable<T> operator()(const tt::Variable<T>& x, const Rotary<T>& rotary,
                             std::int64_t position) const {
    const auto heads = [&](const tt::Variable<T>& projected) {
      return tt::reshape(projected, {1, -1, 1, config.head_dim});
    };
    const auto remember = [&](const tt::Tensor<T>& cache, const tt::Variable<T>& newest) {
      tt::narrow(cache, 2, position, 1).copy_(newest.value());
      return tt::narrow(cache, 2, 0, position + 1);
    };
    const tt::Variable<T> query = rotary(heads(q_proj(x)));
    const tt::Variable<T> mixed =
        tt::scaled_dot_product_attention(query, remember(keys, rotary(heads(k_proj(x)))),
                                         remember(values, heads(v_proj(x))), {.enable_gqa = true});
    return o_proj(tt::reshape(mixed, {1, 1, -1}));
  }
};

template <class T>
struct CachedLayer : nn::Module<T> {
  CachedAttention<T> self_attn = this->register_module("self_attn", CachedAttention<T>());
  GatedMlp<T> mlp =
      this->register_module("mlp", GatedMlp<T>(config.hidden_size, config.intermediate_size));
  nn::RMSNorm<T> first_norm = this->register_module("input_layernorm", rms_norm<T>(config));
  nn::RMSNorm<T> second_norm =
      this->register_module("post_attention_layernorm", rms_norm<T>(config));

  tt::Variable<T> operator()(tt::Variable<T> x, const Rotary<T>& rotary,
                             std::int64_t position) const {
    x = x + self_attn(first_norm(x), rotary, position);
    return x + mlp(second_norm(x));
  }
};

template <class T>
struct CachedDecoder : nn::Module<T> {
  nn::Embedding<T> embed_tokens = this->register_module(
      "embed_tokens", nn::Embedding<T>(config.vocab_size, config.hidden_size));
  nn::ModuleList<CachedLayer<T>> layers =
      this->register_module("layers", nn::ModuleList<CachedLayer<T>>(config.num_hidden_layers));
  nn::RMSNorm<T> norm = this->register_module("norm", rms_norm<T>(config));
  Rotary<T> angles{config, longest};

  /// The likeliest token after this one.
  std::int64_t operator()(std::int64_t token, std::int64_t position) const {
    Rotary<T> rotary = angles;
    rotary.cos = angles.cos[position];
    rotary.sin = angles.sin[position];
    tt::Variable<T> x = embed_tokens(tt::full<std::int64_t>({1, 1}, token));
    for (const CachedLayer<T>& layer : layers) x = layer(x, rotary, position);
    return tt::argmax(tt::linear(norm(x), embed_tokens.weight)).item();
  }
};

template <class T>
struct Model : nn::Module<T> {
  CachedDecoder<T> model = this->register_module("model", CachedDecoder<T>());
};

/// A request is a number of threads, a number of steps, the length of a text, and its tokens. The
/// answer is the bandwidth in bytes a second, the seconds that the last so many tokens took, and
/// the token that was predicted after each of those.
template <class T>
void serve(const std::string& weights) {
  const tt::NoGradGuard no_grad;
  Model<T> all;
  tt::load_model(all, weights);
  const bench::Bandwidth bandwidth;
  int threads = 0;
  for (std::int64_t steps = 0, length = 0; std::cin >> threads >> steps >> length;) {
    tt::set_num_threads(threads);
    const double bytes_a_second = bandwidth.measure(threads);
    Tokens predicted;
    Tokens text(static_cast<std::size_t>(length));
    for (std::int64_t& token : text) std::cin >> token;
    auto start = std::chrono::steady_clock::now();
    for (std::int64_t position = 0; position < length; ++position) {
      if (position == length - steps) start = std::chrono::steady_clock::now();
      const std::int64_t next = all.model(text[static_cast<std::size_t>(position)], position);
      if (position >= length - steps) predicted.push_back(next);
    }
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    std::cout << bytes_a_second << ' ' << seconds.count();
    for (const std::int64_t token : predicted) std::cout << ' ' << token;
    std::cout << std::endl;
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string type = argc == 3 ? argv[1] : "";
  if (type == "float32") return serve<float>(argv[2]), 0;
  if (type == "bfloat16") return serve<tt::bfloat16>(argv[2]), 0;
  if (type == "float16") return serve<tt::half>(argv[2]), 0;
  std::cerr << "usage: " << argv[0] << " float32|bfloat16|float16 WEIGHTS (or use ./run bench)\n";
  return 2;
}
