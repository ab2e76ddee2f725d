// Loads SmolLM2, or another Llama, and fine-tunes LoRA adapters on token ids. docs/examples.md says
// how to get the files.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <iterator>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tinytensor.hpp>
#include <vector>

#include "command_line.hpp"
#include "language.hpp"
#include "smollm2.hpp"

namespace {

/// Looks single values up in a config.json, at whatever depth they stand.
class Settings {
 public:
  explicit Settings(const std::string& path) : path_(path) {
    std::ifstream file(path);
    if (!file) throw std::runtime_error("cannot read " + path);
    json_.assign(std::istreambuf_iterator<char>(file), {});
  }

  /// The value as it is written, without quotes; `otherwise` if it is absent or null.
  [[nodiscard]] std::string word(const std::string& key, const std::string& otherwise) const {
    const std::size_t at = json_.find('"' + key + '"');
    if (at == std::string::npos) return otherwise;
    const std::size_t start = json_.find_first_not_of("\": \t\r\n", at + key.size() + 1);
    const std::string found = json_.substr(start, json_.find_first_of("\",} \r\n", start) - start);
    return found == "null" ? otherwise : found;
  }

  /// A positive number. Without an `otherwise`, the file must have it.
  template <class Number>
  [[nodiscard]] Number number(const std::string& key, Number otherwise = 0) const {
    std::istringstream in(word(key, ""));
    Number value = otherwise;
    if (!in.str().empty()) in >> value;
    if (value > 0) return value;
    throw std::runtime_error(path_ + " must give a positive " + key);
  }

  /// Refuses a model that differs from SmolLM2 in more than its sizes.
  void require(const std::string& key, const std::string& wanted) const {
    if (word(key, wanted) == wanted) return;
    throw std::runtime_error(path_ + ": this example needs " + key + " to be " + wanted);
  }

 private:
  std::string path_, json_;
};

Config read_config(const std::string& path) {
  const Settings settings(path);
  settings.require("model_type", "llama");
  settings.require("hidden_act", "silu");
  settings.require("rope_scaling", "null");
  settings.require("rope_type", "default");
  const auto width = settings.number<std::int64_t>("hidden_size");
  const auto heads = settings.number<std::int64_t>("num_attention_heads");
  return {.vocab_size = settings.number<std::int64_t>("vocab_size"),
          .hidden_size = width,
          .intermediate_size = settings.number<std::int64_t>("intermediate_size"),
          .num_hidden_layers = settings.number<std::int64_t>("num_hidden_layers"),
          .num_attention_heads = heads,
          .num_key_value_heads = settings.number("num_key_value_heads", heads),
          .head_dim = settings.number("head_dim", width / heads),
          .rms_norm_eps = settings.number("rms_norm_eps", 1e-6),
          .rope_theta = settings.number("rope_theta", 1e4),
          .tie_word_embeddings = settings.word("tie_word_embeddings", "false") == "true"};
}

bool is_adapter(const std::string& name) { return name.find(".lora_") != std::string::npos; }

/// The published model, frozen, with adapters that learn.
template <class T>
SmolLm2<T> load(const std::string& folder) {
  SmolLm2<T> model(read_config(folder + "/config.json"));
  const std::string path = folder + "/model.safetensors";
  const auto left = tt::load_model(model, path, {.strict = false});
  for (const std::string& name : left.missing_keys) {
    if (!is_adapter(name)) throw std::runtime_error(std::string(path).append(" lacks " + name));
  }
  if (!left.unexpected_keys.empty()) {
    throw std::runtime_error(path + " has " + left.unexpected_keys[0] + ", which SmolLM2 lacks");
  }
  for (const auto& [name, parameter] : model.named_parameters()) {
    parameter.requires_grad_(is_adapter(name));
  }
  return model;
}

template <class T>
void save_logits(const std::string& path, const SmolLm2<T>& model, const Tokens& text,
                 std::int64_t length) {
  const tt::NoGradGuard no_grad;
  const Tokens prompt(text.begin(),
                      text.begin() + std::min<std::int64_t>(length, std::ssize(text)));
  const auto logits = model(tt::Tensor<std::int64_t>({1, std::ssize(prompt)}, prompt));
  tt::save_safetensors(path, {{"logits", logits.value()}});
}

void run(const CommandLine& line) {
  tt::manual_seed(0);
  const Tokens text = read_tokens(line.file(1));
  const std::int64_t length = line.number("--length", 256);
  if (line.has("--bfloat16")) {
    if (!line.has("--logits") || line.number("--steps", 0) > 0 || line.has("--save") ||
        line.has("--check")) {
      throw std::runtime_error("--bfloat16 only computes --logits: optimizers take float weights");
    }
    return save_logits(line.text("--logits"), load<tt::bfloat16>(line.file(0)), text, length);
  }
  const SmolLm2<float> model = load<float>(line.file(0));

  tt::StateDict adapters;
  std::vector<tt::Variable<float>> learning;
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (!is_adapter(name)) continue;
    adapters.set(name, parameter.value());
    learning.push_back(parameter);
  }
  tt::optim::AdamW<float> optimizer(learning, {.lr = line.number("--lr", 1e-3)});
  for (int step = 1, steps = line.number("--steps", 20); step <= steps; ++step) {
    optimizer.zero_grad();
    const auto loss = next_token_loss(model, text, line.number("--batch", 1), length);
    loss.backward();
    // The last step, since in the first every lora_B is zero, and so is every lora_A's gradient.
    if (step == steps && line.has("--check")) tt::generate_test(loss, optimizer);
    optimizer.step();
    std::cerr << "step " << step << ": loss " << loss.item() << '\n';
  }
  if (line.has("--save")) tt::save_safetensors(line.text("--save"), adapters);
  if (line.has("--logits")) save_logits(line.text("--logits"), model, text, length);
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(argc, argv,
                     "smollm2_lora FOLDER TOKENS [--steps N] [--batch N] [--length N] [--lr RATE] "
                     "[--check] [--logits FILE] [--save FILE] [--bfloat16]",
                     run);
}
