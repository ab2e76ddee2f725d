// Loads GPT-2 or DistilGPT-2, fine-tunes it on token ids and samples from it. docs/examples.md says
// how to get the files.
#include <algorithm>
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <string>
#include <tinytensor.hpp>

#include "command_line.hpp"
#include "gpt2.hpp"
#include "language.hpp"

namespace {

/// Takes the model's sizes from the file.
Gpt2 load(const std::string& path) {
  tt::StateDict weights = tt::load_safetensors(path);
  if (!weights.contains("wte.weight")) weights = weights.under("transformer.");
  std::int64_t layers = 0;
  while (weights.contains("h." + std::to_string(layers) + ".ln_1.weight")) ++layers;
  const tt::Shape table = weights.shape("wte.weight");
  Gpt2 model(table[0], weights.shape("wpe.weight")[0], table[1], layers);
  // The published files also hold each block's causal mask, which is not needed.
  const auto missing = model.load_state_dict(weights, {.strict = false}).missing_keys;
  if (!missing.empty()) throw std::runtime_error(path + " lacks " + missing[0]);
  return model;
}

void run(const CommandLine& line) {
  tt::manual_seed(0);
  const Gpt2 model = load(line.file(0));
  const Tokens text = read_tokens(line.file(1));
  const std::int64_t length = line.number("--length", 32);

  tt::optim::AdamW<float> optimizer(model.parameters(), {.lr = line.number("--lr", 5e-5)});
  for (int step = 1, steps = line.number("--steps", 20); step <= steps; ++step) {
    optimizer.zero_grad();
    const auto loss = next_token_loss(model, text, line.number("--batch", 2), length);
    loss.backward();
    if (step == 1 && line.has("--check")) tt::generate_test(loss);
    nn::utils::clip_grad_norm_(model.parameters(), 1.0);
    optimizer.step();
    std::cerr << "step " << step << ": loss " << loss.item() << '\n';
  }
  if (line.has("--save")) tt::save_safetensors(line.text("--save"), model.state_dict());

  const tt::NoGradGuard no_grad;
  model.eval();
  const Tokens prompt(text.begin(),
                      text.begin() + std::min<std::int64_t>(length, std::ssize(text)));
  if (line.has("--logits")) {
    const auto logits = model(tt::Tensor<std::int64_t>({1, std::ssize(prompt)}, prompt));
    tt::save_safetensors(line.text("--logits"), {{"logits", logits.value()}});
  }
  const std::int64_t context = model.wpe.weight.size(0);
  for (const auto token : continue_text(model, prompt, line.number("--sample", 30), context)) {
    std::cout << token << ' ';
  }
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(argc, argv,
                     "gpt2 WEIGHTS TOKENS [--steps N] [--batch N] [--length N] [--lr RATE] "
                     "[--sample N] [--check] [--logits FILE] [--save FILE]",
                     run);
}
