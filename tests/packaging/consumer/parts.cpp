// Uses the optional targets. It prints the error of loading a model that is not there.
#include <iostream>
#include <tinytensor/distributed.hpp>
#include <tinytensor/onnx.hpp>

namespace tt = tinytensor;

int main(int argc, char** /*argv*/) try {
  const auto model = tt::onnx::load("absent.onnx");
  if (argc > 1) {
    const tt::distributed::World world;
    const tt::distributed::DataParallel<float> parallel(world, model);
  }
  return 1;
} catch (const tt::Error& error) {
  std::cout << error.what() << '\n';
}
