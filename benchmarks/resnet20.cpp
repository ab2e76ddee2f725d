// Trains the model of resnet20.hpp.
#include "resnet20.hpp"

#include "harness.hpp"

int main(int argc, char** argv) {
  return bench::serve(argc, argv, [](const tt::StateDict& weights) {
    return resnet20::make(static_cast<int>(weights.shape("0.0.weight")[0]));
  });
}
