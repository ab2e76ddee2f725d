// Trains a U-Net of two levels to turn one image into another.
#include "harness.hpp"

namespace {

using namespace tt::nn;

Sequential<float> two_convolutions(std::int64_t inputs, std::int64_t outputs) {
  return Sequential<float>(Conv2d<float>(inputs, outputs, 3, {.padding = 1}),
                           GroupNorm<float>(8, outputs), SiLU<float>(),
                           Conv2d<float>(outputs, outputs, 3, {.padding = 1}),
                           GroupNorm<float>(8, outputs), SiLU<float>());
}

struct Unet : Module<float> {
  Sequential<float> enter, below, leave;

  explicit Unet(std::int64_t width)
      : enter(register_module("enter", two_convolutions(3, width))),
        below(register_module(
            "below",
            Sequential<float>(MaxPool2d<float>(2), two_convolutions(width, 2 * width),
                              ConvTranspose2d<float>(2 * width, width, 2, {.stride = 2})))),
        leave(register_module("leave", Sequential<float>(two_convolutions(2 * width, width),
                                                         Conv2d<float>(width, 3, 1)))) {}

  tt::Variable<float> operator()(const tt::Variable<float>& x) const {
    const tt::Variable<float> skip = enter(x);
    return leave(tt::cat({below(skip), skip}, 1));
  }
};

}  // namespace

int main(int argc, char** argv) {
  return bench::serve<float, float>(argc, argv, [](const tt::StateDict& weights) {
    return Unet(weights.shape("enter.0.weight")[0]);
  });
}
