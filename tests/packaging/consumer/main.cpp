// Prints what the plug-in sees of the program's tinytensor state. It takes a folder of MNIST files.
#include <cstdint>
#include <iostream>
#include <tinytensor.hpp>
#include <tinytensor/data.hpp>
#include <tinytensor/eigen.hpp>
#include <vector>

#include "plugin.hpp"

namespace tt = tinytensor;

std::int64_t count_labels(const char* folder);

namespace {

/// Whether both sides multiply matrices as a plain loop does. Small whole numbers add up exactly.
bool products_are_right() {
  constexpr std::int64_t size = 67;
  const auto a = tt::cast<float>(tt::randint(-9, 10, {size, size}));
  const auto b = tt::cast<float>(tt::randint(-9, 10, {size, size}));
  const std::vector<float> left = a.to_vector(), right = b.to_vector();
  std::vector<float> expected(size * size);
  for (std::int64_t i = 0; i < size * size; ++i) {
    for (std::int64_t k = 0; k < size; ++k) {
      expected[i] += left[i / size * size + k] * right[k * size + i % size];
    }
  }
  return tt::matmul(a, b).to_vector() == expected && plugin().product(a, b).to_vector() == expected;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  std::cout << "labels " << count_labels(argv[1]) << '\n';
  std::cout << "graph " << plugin().builds_a_graph() << '\n';
  {
    const tt::NoGradGuard guard;
    std::cout << "graph under the guard " << plugin().builds_a_graph() << '\n';
  }
  tt::manual_seed(7);
  const float ours = tt::rand({}).item();
  tt::manual_seed(7);
  std::cout << "same draw " << (plugin().draw() == ours) << '\n';
  tt::set_num_threads(5);
  std::cout << "threads " << plugin().threads() << '\n';

  // One graph, made on both sides. The derivative of 2 (x^2)^2 at 3 is 8 * 27.
  const tt::Variable<float> x(tt::full<float>({}, 3), /*requires_grad=*/true);
  const auto square = plugin().square(x);
  (plugin().square(square) + square * square).backward();
  std::cout << "gradient " << x.grad().item() << '\n';
  std::cout << "products " << products_are_right() << '\n';
  try {
    plugin().fail();
  } catch (const tt::Error&) {
    std::cout << "caught\n";
  }
  return 0;
}
