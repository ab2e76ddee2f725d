// Compiled twice for one program, with different flags and with PART naming each copy.
#include <Eigen/Core>
#include <cstdint>
#include <tinytensor.hpp>
#include <vector>

namespace tt = tinytensor;

namespace PART {

tt::Tensor<float> multiply(const tt::Tensor<float>& a, const tt::Tensor<float>& b) {
  return tt::matmul(a, b);
}

int threads() { return tt::get_num_threads(); }

}  // namespace PART

#ifdef USES_EIGEN
/// A user's own product, which instantiates the routines of Eigen that the library also needs.
std::vector<float> square_with_eigen(const std::vector<float>& elements, std::int64_t size) {
  const Eigen::MatrixXf matrix = Eigen::Map<const Eigen::MatrixXf>(elements.data(), size, size);
  const Eigen::MatrixXf square = matrix * matrix;
  return {square.data(), square.data() + square.size()};
}
#endif
