// Learns to write down a telephone number from the noisy sound of its touch tones. The model is
// told which keys were pressed, but never when: the CTC loss finds that out.
#include "speech.hpp"

#include <array>
#include <cstdint>
#include <iostream>
#include <numbers>
#include <string>
#include <string_view>
#include <tinytensor.hpp>
#include <vector>

#include "command_line.hpp"

namespace tt = tinytensor;
namespace nn = tt::nn;
using Sound = tt::Tensor<float>;
using Integers = tt::Tensor<std::int64_t>;

namespace {

/// Class 0 is the blank, and the others are the keys, row by row.
constexpr std::string_view classes = "_123456789*0#";

std::int64_t between(int low, int high) { return tt::randint(low, high + 1, {}).item(); }

/// A key sounds the tone of its row and that of its column, and then there is a pause.
Sound press(std::int64_t key) {
  constexpr std::array row{697, 770, 852, 941};
  constexpr std::array column{1209, 1336, 1477};
  constexpr double samples_per_second = 4000;
  const Sound phase = tt::arange(between(96, 192)) * (2 * std::numbers::pi / samples_per_second);
  const Sound tone = (phase * row[(key - 1) / 3]).sin() + (phase * column[(key - 1) % 3]).sin();
  return tt::pad(tone, {0, between(96, 160)});
}

struct Batch {
  Sound audio;
  Integers lengths;
  std::vector<Integers> keys;
  std::vector<std::int64_t> key_counts;
};

/// Dials `count` numbers of 3 to 7 keys.
Batch dial(int count) {
  Batch batch;
  std::vector<Sound> clips;
  std::vector<std::int64_t> lengths;
  for (int i = 0; i < count; ++i) {
    const Integers keys = tt::randint(1, classes.size(), {between(3, 7)});
    std::vector<Sound> tones;
    for (const std::int64_t key : keys.to_vector()) tones.push_back(press(key));
    clips.push_back(tt::normal(tt::cat(tones), 0.5));
    lengths.push_back(clips.back().size(0));
    batch.keys.push_back(keys);
    batch.key_counts.push_back(keys.size(0));
  }
  batch.audio = nn::utils::rnn::pad_sequence(clips, {.batch_first = true});
  batch.lengths = Integers({count}, lengths);
  return batch;
}

std::string spell(const Integers& keys) {
  std::string text;
  for (const std::int64_t key : keys.to_vector()) text += classes[key];
  return text;
}

void run(const CommandLine& line) {
  tt::manual_seed(line.number("--seed", 0));
  const speech::Recogniser model(48, classes.size());
  const nn::CTCLoss criterion({.blank = speech::blank});
  tt::optim::AdamW optimizer(model.parameters(), {.lr = 1e-2});
  tt::optim::ExponentialLR schedule(optimizer, {.gamma = 0.99});

  for (int step = 1, steps = line.number("--steps", 150); step <= steps; ++step) {
    const Batch batch = dial(16);
    const auto [log_probs, frames] = model(batch.audio, batch.lengths);
    const auto loss = criterion(log_probs, tt::cat(batch.keys), frames, batch.key_counts);
    optimizer.zero_grad();
    loss.backward();
    nn::utils::clip_grad_norm_(model.parameters(), 1.0);
    if (step == steps && line.has("--check")) tt::generate_test(loss, optimizer);
    optimizer.step();
    schedule.step();
    if (step % 50 == 0) std::cout << "step " << step << ": loss " << loss.item() << std::endl;
  }

  model.eval();
  const tt::NoGradGuard no_grad;
  const Batch test = dial(100);
  const speech::Heard heard = model(test.audio, test.lengths);
  int right = 0;
  for (int i = 0; i < 100; ++i) {
    const std::string dialled = spell(test.keys[i]), written = spell(heard.decode(i));
    if (i < 4) std::cout << "dialled " << dialled << ", heard " << written << '\n';
    if (written == dialled) ++right;
  }
  std::cout << right << " of 100 new numbers are right\n";
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(argc, argv, "speech [--steps N] [--seed N] [--check]", run);
}
