// Trains a network like MobileNetV3: inverted residuals around depthwise convolutions.
#include <array>

#include "harness.hpp"

namespace {

using namespace tt::nn;

Sequential<float> conv_norm(int inputs, int outputs, int size = 1, int stride = 1, int groups = 1) {
  return Sequential<float>(
      Conv2d<float>(inputs, outputs, size,
                    {.stride = stride, .padding = size / 2, .groups = groups, .bias = false}),
      BatchNorm2d<float>(outputs));
}

/// The width is in eighths of the stem's.
struct Stage {
  int eighths, expansion, size, stride;
};
constexpr std::array<Stage, 8> stages{{{8, 1, 3, 1},
                                       {12, 4, 3, 2},
                                       {12, 3, 3, 1},
                                       {20, 3, 5, 2},
                                       {20, 3, 5, 1},
                                       {40, 6, 3, 2},
                                       {40, 3, 3, 1},
                                       {56, 6, 5, 1}}};

struct InvertedResidual : Module<float> {
  Sequential<float> layers;
  bool keeps_shape;

  InvertedResidual(int inputs, int inner, int outputs, const Stage& stage)
      : layers(register_module(
            "layers", Sequential<float>(conv_norm(inputs, inner), SiLU<float>(),
                                        conv_norm(inner, inner, stage.size, stage.stride, inner),
                                        SiLU<float>(), conv_norm(inner, outputs)))),
        keeps_shape(inputs == outputs && stage.stride == 1) {}

  tt::Variable<float> operator()(const tt::Variable<float>& x) const {
    return keeps_shape ? x + layers(x) : layers(x);
  }
};

Sequential<float> mobile(const tt::StateDict& weights) {
  const int stem = static_cast<int>(weights.shape("0.0.weight")[0]);
  Sequential<float> blocks;
  int width = stem;
  for (const Stage& stage : stages) {
    const int outputs = stem * stage.eighths / 8;
    blocks.push_back(InvertedResidual(width, width * stage.expansion, outputs, stage));
    width = outputs;
  }
  return Sequential<float>(conv_norm(3, stem, 3, 2), SiLU<float>(), blocks,
                           conv_norm(width, 4 * width), SiLU<float>(), AdaptiveAvgPool2d<float>(1),
                           Flatten<float>(), Linear<float>(4 * width, 10));
}

}  // namespace

int main(int argc, char** argv) { return bench::serve(argc, argv, mobile); }
