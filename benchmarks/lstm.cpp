// Trains an LSTM of two layers to turn one sequence into another.
#include "harness.hpp"

namespace {

struct Recurrent : tt::nn::Module<float> {
  tt::nn::LSTM<float> lstm;

  Recurrent(std::int64_t inputs, std::int64_t width)
      : lstm(register_module(
            "lstm", tt::nn::LSTM<float>(inputs, width, {.num_layers = 2, .batch_first = true}))) {}

  tt::Variable<float> operator()(const tt::Variable<float>& x) const { return lstm(x).output; }
};

}  // namespace

int main(int argc, char** argv) {
  return bench::serve<float, float>(argc, argv, [](const tt::StateDict& weights) {
    return Recurrent(weights.shape("lstm.weight_ih_l0")[1], weights.shape("lstm.weight_hh_l0")[1]);
  });
}
