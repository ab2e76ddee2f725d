// Trains a small transformer on the bytes of any text file, and then writes text of its own.
// With --checkpoint it can be stopped at any moment, and goes on when it is started again.
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <tinytensor.hpp>

#include "command_line.hpp"
#include "language.hpp"

namespace nn = tt::nn;
namespace optim = tt::optim;
using Variable = tt::Variable<float>;

namespace {

constexpr std::int64_t context = 64;
constexpr std::int64_t width = 96;

struct Block : nn::Module<float> {
  nn::LayerNorm<float> norm = register_module("norm", nn::LayerNorm<float>(width));
  nn::MultiheadAttention<float> attention =
      register_module("attention", nn::MultiheadAttention<float>(width, 4, {.batch_first = true}));
  nn::Sequential<float> mlp = register_module(
      "mlp", nn::Sequential<float>{nn::LayerNorm<float>(width), nn::Linear<float>(width, 4 * width),
                                   nn::GELU<float>(), nn::Linear<float>(4 * width, width),
                                   nn::Dropout<float>(0.1)});

  Variable operator()(Variable x) const {
    const Variable h = norm(x);
    x = x + attention(h, h, h, {.need_weights = false, .is_causal = true}).output;
    return x + mlp(x);
  }
};

struct Transformer : nn::Module<float> {
  nn::Embedding<float> bytes = register_module("bytes", nn::Embedding<float>(256, width));
  Variable positions = register_parameter("positions", tt::randn({context, width}));
  nn::ModuleList<Block> blocks = register_module("blocks", nn::ModuleList<Block>(3));
  nn::LayerNorm<float> norm = register_module("norm", nn::LayerNorm<float>(width));
  nn::Linear<float> head = register_module("head", nn::Linear<float>(width, 256));

  Variable operator()(const tt::Tensor<std::int64_t>& text) const {
    Variable x = bytes(text) + tt::narrow(positions, 0, 0, text.size(1));
    for (const Block& block : blocks) x = block(x);
    return head(norm(x));
  }
};

Tokens read_bytes(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  Tokens text;
  for (int byte = file.get(); byte != EOF; byte = file.get()) text.push_back(byte);
  if (std::ssize(text) > context) return text;
  throw std::runtime_error("cannot read more than " + std::to_string(context) + " bytes of " +
                           path);
}

void run(const CommandLine& line) {
  tt::manual_seed(0);
  const Tokens text = read_bytes(line.file(0));
  const int steps = line.number("--steps", 1000);
  const int warm_up = 20;
  const Transformer model;
  std::cout << model << '\n';
  optim::AdamW<float> optimizer(model.parameters(), {.lr = 3e-3});
  optim::SequentialLR<float> schedule(
      optimizer,
      {optim::LinearLR<float>(optimizer, {.start_factor = 0.1, .total_iters = warm_up}),
       optim::CosineAnnealingLR<float>(optimizer, {.T_max = std::max(steps, 1), .eta_min = 1e-4})},
      {warm_up});
  const std::string checkpoint = line.has("--checkpoint") ? line.text("--checkpoint") : "";
  if (std::filesystem::exists(checkpoint)) {
    tt::load_checkpoint(checkpoint, model, optimizer, schedule);
    std::cout << "going on from step " << schedule.last_epoch() << '\n';
  }

  tt::debug::Monitor<float> monitor(optimizer);
  while (schedule.last_epoch() < steps) {
    optimizer.zero_grad();
    Variable loss;
    {
      const tt::AutocastGuard mixed_precision(line.has("--autocast"));
      loss = next_token_loss(model, text, line.number("--batch", 16), context);
    }
    loss.backward();
    nn::utils::clip_grad_norm_(model.parameters(), 1.0);
    const std::int64_t step = schedule.last_epoch() + 1;
    if (step == steps && line.has("--check")) tt::generate_test(loss, optimizer);
    monitor.step(loss);
    schedule.step();
    if (step % 50 != 0 && step != steps) continue;
    std::cout << "step " << step << ": loss " << loss.item() << std::endl;
    if (!checkpoint.empty()) tt::save_checkpoint(checkpoint, model, optimizer, schedule);
  }

  const Tokens prompt(text.begin(), text.begin() + 8);
  for (const auto byte : continue_text(model, prompt, line.number("--sample", 400), context)) {
    std::cout << static_cast<char>(byte);
  }
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(
      argc, argv,
      "char_transformer TEXT [--steps N] [--batch N] [--sample N] [--checkpoint FILE] "
      "[--autocast] [--check]",
      run);
}
