// ResNet-50 as timm defines it, a workload for a GPU.
#include "../examples/resnet18.hpp"
#include "harness.hpp"

namespace {

struct Bottleneck : nn::Module<float> {
  Bottleneck(int in, int width, int stride)
      : conv1(register_module("conv1", convolution(in, width, 1, 1))),
        bn1(register_module("bn1", nn::BatchNorm2d<float>(width))),
        conv2(register_module("conv2", convolution(width, width, 3, stride))),
        bn2(register_module("bn2", nn::BatchNorm2d<float>(width))),
        conv3(register_module("conv3", convolution(width, 4 * width, 1, 1))),
        bn3(register_module("bn3", nn::BatchNorm2d<float>(4 * width))) {
    if (in == 4 * width) return;
    downsample.push_back(convolution(in, 4 * width, 1, stride));
    downsample.push_back(nn::BatchNorm2d<float>(4 * width));
  }

  Variable operator()(const Variable& x) const {
    const Variable narrow = tt::relu(bn2(conv2(tt::relu(bn1(conv1(x))))));
    return tt::relu(bn3(conv3(narrow)) + downsample(x));
  }

  nn::Conv2d<float> conv1;
  nn::BatchNorm2d<float> bn1;
  nn::Conv2d<float> conv2;
  nn::BatchNorm2d<float> bn2;
  nn::Conv2d<float> conv3;
  nn::BatchNorm2d<float> bn3;
  nn::Sequential<float> downsample = register_module("downsample", nn::Sequential<float>());
};

nn::Sequential<float> bottlenecks(int count, int in, int width, int stride) {
  nn::Sequential<float> blocks;
  blocks.push_back(Bottleneck(in, width, stride));
  for (int i = 1; i < count; ++i) blocks.push_back(Bottleneck(4 * width, width, 1));
  return blocks;
}

}  // namespace

int main(int argc, char** argv) {
  tt::cuda::set_allow_tf32(std::getenv("BENCH_TF32") != nullptr);
  return bench::serve(argc, argv, [](const tt::StateDict& /*weights*/) {
    return resnet({bottlenecks(3, 64, 64, 1), bottlenecks(4, 256, 128, 2),
                   bottlenecks(6, 512, 256, 2), bottlenecks(3, 1024, 512, 2)},
                  nn::Linear<float>(2048, 1000));
  });
}
