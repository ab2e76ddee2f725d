// Asks for a GPU where there is none, and goes on with the CPU.
#include <iostream>
#include <tinytensor/tensor/factories.hpp>

namespace tt = tinytensor;

int main() {
  try {
    tt::ones({2}, tt::Device::cuda());
  } catch (const tt::Error& error) {
    std::cout << error.what() << '\n';
  }
  std::cout << tt::cuda::device_count() << ' ' << tt::ones({}).item() << '\n';
}
