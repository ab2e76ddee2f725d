// ResNet-18, as timm defines it.
#pragma once

#include <string>
#include <tinytensor.hpp>
#include <vector>

namespace tt = tinytensor;
namespace nn = tt::nn;
using Variable = tt::Variable<float>;

inline nn::Conv2d<float> convolution(int in, int out, int kernel, int stride) {
  return {in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false}};
}

struct BasicBlock : nn::Module<float> {
  nn::Conv2d<float> conv1;
  nn::BatchNorm2d<float> bn1;
  nn::Conv2d<float> conv2;
  nn::BatchNorm2d<float> bn2;
  nn::Sequential<float> downsample = register_module("downsample", nn::Sequential<float>());

  BasicBlock(int in, int out, int stride)
      : conv1(register_module("conv1", convolution(in, out, 3, stride))),
        bn1(register_module("bn1", nn::BatchNorm2d<float>(out))),
        conv2(register_module("conv2", convolution(out, out, 3, 1))),
        bn2(register_module("bn2", nn::BatchNorm2d<float>(out))) {
    if (stride == 1 && in == out) return;
    downsample.push_back(convolution(in, out, 1, stride));
    downsample.push_back(nn::BatchNorm2d<float>(out));
  }

  Variable operator()(const Variable& x) const {
    const Variable residual = bn2(conv2(tt::relu(bn1(conv1(x)))));
    return tt::relu(residual + downsample(x));
  }
};

inline nn::Sequential<float> stage(int in, int out, int stride) {
  return nn::Sequential<float>{BasicBlock(in, out, stride), BasicBlock(out, out, 1)};
}

/// The layers have timm's names, so the weights load with no renaming.
inline nn::Sequential<float> resnet(const std::vector<nn::Sequential<float>>& stages,
                                    const nn::Linear<float>& classifier) {
  nn::Sequential<float> model;
  model.push_back("conv1", convolution(3, 64, 7, 2));
  model.push_back("bn1", nn::BatchNorm2d<float>(64));
  model.push_back("act1", nn::ReLU<float>());
  model.push_back("maxpool", nn::MaxPool2d<float>({.kernel_size = 3, .stride = 2, .padding = 1}));
  for (std::size_t i = 0; i < stages.size(); ++i) {
    model.push_back("layer" + std::to_string(i + 1), stages[i]);
  }
  model.push_back("pool", nn::AdaptiveAvgPool2d<float>(1));
  model.push_back("flatten", nn::Flatten<float>());
  model.push_back("fc", classifier);
  return model;
}

inline nn::Sequential<float> resnet18(const nn::Linear<float>& classifier) {
  return resnet({stage(64, 64, 1), stage(64, 128, 2), stage(128, 256, 2), stage(256, 512, 2)},
                classifier);
}
