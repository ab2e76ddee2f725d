// Another part of the program, in either mode: a shared library, or an object file.
#include "plugin.hpp"

#include <tinytensor.hpp>

namespace tt = tinytensor;

namespace {

bool builds_a_graph() {
  const tt::Variable<float> x(tt::ones({2}), /*requires_grad=*/true);
  return (x + x).requires_grad();
}

float draw() { return tt::rand({}).item(); }

void fail() { static_cast<void>(tt::ones({2}).item()); }

int threads() { return tt::get_num_threads(); }

tt::Variable<float> square(const tt::Variable<float>& x) { return x * x; }

tt::Tensor<float> product(const tt::Tensor<float>& a, const tt::Tensor<float>& b) {
  return tt::matmul(a, b);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const Plugin plugin_functions{
    &builds_a_graph, &draw, &fail, &threads, &square, &product};

const Plugin& plugin() { return plugin_functions; }
