// The 20-layer residual network for CIFAR, with batch norm and 1 x 1 shortcuts.
#pragma once

#include <tinytensor.hpp>

namespace resnet20 {

namespace tt = tinytensor;
using namespace tt::nn;

inline Sequential<float> conv_norm(int inputs, int outputs, int size, int stride) {
  return Sequential<float>(
      Conv2d<float>(inputs, outputs, size, {.stride = stride, .padding = size / 2, .bias = false}),
      BatchNorm2d<float>(outputs));
}

/// Halves the image where it doubles the width.
struct Residual : Module<float> {
  Sequential<float> first, second, shortcut;

  Residual(int inputs, int outputs)
      : first(register_module("first", conv_norm(inputs, outputs, 3, outputs / inputs))),
        second(register_module("second", conv_norm(outputs, outputs, 3, 1))) {
    if (outputs > inputs) shortcut = register_module("shortcut", conv_norm(inputs, outputs, 1, 2));
  }

  tt::Variable<float> operator()(const tt::Variable<float>& x) const {
    return tt::relu(second(tt::relu(first(x))) + shortcut(x));
  }
};

/// `a` is the width of the first stage.
inline Sequential<float> make(int a) {
  const int b = 2 * a;
  const int c = 4 * a;
  return Sequential<float>(conv_norm(3, a, 3, 1), ReLU<float>(),            //
                           Residual(a, a), Residual(a, a), Residual(a, a),  //
                           Residual(a, b), Residual(b, b), Residual(b, b),  //
                           Residual(b, c), Residual(c, c), Residual(c, c),  //
                           AdaptiveAvgPool2d<float>(1), Flatten<float>(), Linear<float>(c, 10));
}

}  // namespace resnet20
