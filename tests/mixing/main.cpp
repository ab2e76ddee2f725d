// Calls both copies of part.cpp, and prints whether each thing that they share holds.
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <tinytensor.hpp>
#include <vector>

namespace tt = tinytensor;

namespace plain {
tt::Tensor<float> multiply(const tt::Tensor<float>& a, const tt::Tensor<float>& b);
int threads();
}  // namespace plain

namespace wide {
tt::Tensor<float> multiply(const tt::Tensor<float>& a, const tt::Tensor<float>& b);
int threads();
}  // namespace wide

std::vector<float> square_with_eigen(const std::vector<float>& elements, std::int64_t size);

int main() {
  constexpr std::size_t size = 151;
  // Small whole numbers, whose products are exact in any order.
  std::vector<float> elements(size * size);
  for (std::size_t i = 0; i < elements.size(); ++i) elements[i] = static_cast<float>(i % 13) - 6;
  std::vector<float> square(size * size);
  for (std::size_t i = 0; i < square.size(); ++i) {
    for (std::size_t k = 0; k < size; ++k) {
      square[i] += elements[i / size * size + k] * elements[k * size + i % size];
    }
  }
  const auto matrix = tt::from_blob(elements.data(), {size, size});
  const auto random = tt::randn({size, size});
  tt::set_num_threads(3);
  std::cout << "threads " << plain::threads() << ' ' << wide::threads() << "\nplain "
            << (plain::multiply(matrix, matrix).to_vector() == square) << "\nwide "
            << (wide::multiply(matrix, matrix).to_vector() == square) << "\neigen "
            << (square_with_eigen(elements, size) == square) << "\nsame bits "
            << (plain::multiply(random, random).to_vector() ==
                wide::multiply(random, random).to_vector())
            << '\n';
}
