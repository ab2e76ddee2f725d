// The training of speech.py, line by line. The model is the example's.
#include "../../examples/speech.hpp"

#include <cstdint>
#include <string>
#include <tinytensor.hpp>
#include <vector>

#include "run.hpp"

int main() {
  const speech::Recogniser model(5, 7);
  Run run(model);
  std::vector<tt::Tensor<float>> clips;
  for (const int length : {200, 390, 130}) {
    clips.push_back(run.data("clip" + std::to_string(clips.size()), tt::randn({length})));
  }
  const auto labels = run.data("labels", tt::randint(1, 7, {4, 6}));

  const nn::CTCLoss criterion({.blank = speech::blank, .zero_infinity = true});
  tt::optim::AdamW optimizer(model.parameters(), {.lr = 1e-2});
  tt::optim::ExponentialLR scheduler(optimizer, {.gamma = 0.8});
  const tt::Variable audio = nn::utils::rnn::pad_sequence(clips, {.batch_first = true});
  const tt::Variable lengths = tt::tensor({clips[0].size(0), clips[1].size(0), clips[2].size(0)});

  std::vector<tt::Tensor<float>> losses;
  for (int step = 0; step < 4; ++step) {
    const auto [log_probs, frames] = model(audio.named("audio"), lengths.named("lengths"));
    const auto loss = criterion(log_probs, labels[step], frames, tt::tensor({2, 3, 1}));
    optimizer.zero_grad();
    loss.backward();
    nn::utils::clip_grad_norm_(model.parameters(), 1.0);
    if (step == 3) tt::generate_test(loss, optimizer, {.probes = false});
    optimizer.step();
    scheduler.step();
    losses.push_back(loss.value());
  }

  model.eval();
  const tt::NoGradGuard no_grad;
  const speech::Heard heard = model(audio, lengths);
  run.finish({{"window", model.window.value()},
              {"losses", tt::stack(losses)},
              {"log_probs", heard.log_probs.value()},
              {"frames", heard.lengths.value()},
              {"decoded", tt::cat({heard.decode(0), heard.decode(1), heard.decode(2)})}});
}
