// Another part of the program, in either mode: a shared library, or an object file.
#include "plugin.hpp"

#include <tinytensor.hpp>

namespace tt = tinytensor;

bool plugin_builds_a_graph() {
  const tt::Variable<float> x(tt::ones({2}), /*requires_grad=*/true);
  return (x + x).requires_grad();
}

float plugin_draw() { return tt::rand({}).item(); }

void plugin_fail() { static_cast<void>(tt::ones({2}).item()); }

int plugin_threads() { return tt::get_num_threads(); }

tt::Variable<float> plugin_square(const tt::Variable<float>& x) { return x * x; }

tt::Tensor<float> plugin_product(const tt::Tensor<float>& a, const tt::Tensor<float>& b) {
  return tt::matmul(a, b);
}
