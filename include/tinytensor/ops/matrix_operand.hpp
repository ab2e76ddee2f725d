// What the public functions of linear algebra share.
#pragma once

#include <string_view>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/view.hpp"

namespace tinytensor::detail {

template <Operand X>
void check_on_cpu(std::string_view op, const X& x) {
  check(x.defined(), op, ": the input is undefined");
  check(x.device().is_cpu(), op, ": it runs only on the CPU, but its input is on ", x.device(),
        "; move that with to(x, Device::cpu()), which keeps the gradient");
}

template <Operand X>
void check_matrices(std::string_view op, const X& a) {
  check_on_cpu(op, a);
  check(a.dim() >= 2, op, ": input ", a.shape(), " must be a matrix, or a batch of them");
}

template <Operand X>
void check_square(std::string_view op, const X& a) {
  check_matrices(op, a);
  check(a.size(-2) == a.size(-1), op, ": the matrices of ", a.shape(), " must be square");
}

template <Operand X>
X adjoint_of(const X& a) {
  return transpose(a, -2, -1);
}

/// A matrix of size `n` with ones on its diagonal.
template <class T>
Tensor<T> identity_matrix(Index n) {
  Tensor<T> identity = zeros<T>({n, n});
  for (Index i = 0; i < n; ++i) identity.mutable_data()[i * n + i] = 1;
  return identity;
}

}  // namespace tinytensor::detail
