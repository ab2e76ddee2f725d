// Trains the model of gpt.hpp.
#include "gpt.hpp"

#include "harness.hpp"

int main(int argc, char** argv) {
  return bench::serve<std::int64_t>(argc, argv, [](const tt::StateDict& weights) {
    return gpt::Gpt(weights.shape("positions")[1]);
  });
}
