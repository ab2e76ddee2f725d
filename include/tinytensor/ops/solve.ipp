// Defines what solve.hpp declares.
#pragma once

#include <cmath>
#include <string>
#include <string_view>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/masking.hpp"
#include "tinytensor/ops/reduce.hpp"
#include "tinytensor/ops/solve.hpp"
#include "tinytensor/ops/support/broadcast.hpp"
#include "tinytensor/ops/support/matrices.hpp"

namespace tinytensor::detail {

/// Solves for `b` with the row-major `a`, and broadcasts their batches.
template <class Wide, class T>
Tensor<T> substituted(const Tensor<Wide>& a, const Tensor<T>& b,
                      typename kernel::Substitute<Wide>::Form form, bool unit,
                      const Index* pivots = nullptr) {
  // A probe may give the op sizes that its public function has not checked.
  check_system("solve", a, b, true);
  const Shape batch = broadcast_shapes("solve", batch_of(a), batch_of(b));
  const Tensor<Wide> x = working_copy(expand(b, joined(batch, {b.size(-2), b.size(-1)})));
  const Tensor<Index> numbers = reshape(arange(batch_of(a).numel()), batch_of(a));
  const Tensor<Index> which = row_major(expand(numbers, batch));
  launch(Device::cpu(),
         kernel::Substitute<Wide>{matrices_of(x), a.data(), which.data(), form, unit, pivots});
  return cast<T>(x);
}

/// The LU factors of square matrices, as `kernel::Lu` leaves them.
template <class Wide>
struct LuFactors {
  Tensor<Wide> packed;
  Tensor<Index> pivots;

  explicit LuFactors(const Tensor<Wide>& copy)
      : packed(copy), pivots(empty<Index>(part(copy.shape(), 0, copy.dim() - 1))) {
    launch(Device::cpu(), kernel::Lu<Wide>{matrices_of(packed), pivots.mutable_data()});
  }

  [[nodiscard]] Index count() const { return batch_of(packed).numel(); }
  [[nodiscard]] Index size() const { return packed.size(-1); }

  /// An element of U's diagonal, negated if its step exchanged two rows.
  [[nodiscard]] Wide signed_pivot(Index matrix, Index i) const {
    const Index row = matrix * size() + i;
    const Wide pivot = packed.data()[row * size() + i];
    return pivots.data()[row] == i ? pivot : -pivot;
  }

  void refuse_singular(std::string_view op) const {
    for (Index matrix = 0; matrix < count(); ++matrix) {
      for (Index i = 0; i < size(); ++i) {
        if (signed_pivot(matrix, i) != 0) continue;
        fail(op, ": ", matrix_label(packed, matrix), " is singular: its column ", i,
             " is zero, or a combination of those before it");
      }
    }
  }

  template <class T>
  [[nodiscard]] Tensor<T> solve(const Tensor<T>& b) const {
    return substituted(packed, b, kernel::Substitute<Wide>::Form::lu, false, pivots.data());
  }
};

/// A system's rule reads the matrix, and for the matrix's own gradient the solution.
inline void read_system(Reads& op) {
  op.input(0);
  if (op.needs(0)) op.output();
}

template <Floating T>
Tensor<T> Solve::forward(const Tensor<T>& a, const Tensor<T>& b) {
  const LuFactors factors(working_copy(a));
  factors.refuse_singular("solve");
  return factors.solve(b);
}

TINYTENSOR_DEFINE void Solve::reads(Reads& op) { read_system(op); }

template <Floating T>
void Solve::backward(Backward<T>& op) {
  const Variable<T> of_b = apply(Solve{}, adjoint_of(op.input(0)), op.grad);
  if (op.needs(0)) give_summed(op, 0, -matmul(of_b, adjoint_of(op.output())));
  if (op.needs(1)) give_summed(op, 1, of_b);
}

TINYTENSOR_DEFINE_COLD std::string SolveTriangular::torch() const {
  return text("torch.linalg.solve_triangular({0}, {1}, upper=", literal(upper),
              keyword("unitriangular", unit, false), ')');
}

template <Floating T>
Tensor<T> SolveTriangular::forward(const Tensor<T>& a, const Tensor<T>& b) const {
  const auto triangles = row_major(cast<double>(a));
  using Form = typename kernel::Substitute<ElementOf<decltype(triangles)>>::Form;
  return substituted(triangles, b, upper ? Form::upper : Form::lower, unit);
}

TINYTENSOR_DEFINE void SolveTriangular::reads(Reads& op) { read_system(op); }

template <Floating T>
void SolveTriangular::backward(Backward<T>& op) const {
  const Variable<T> of_b = apply(SolveTriangular{!upper, unit}, adjoint_of(op.input(0)), op.grad);
  if (op.needs(0)) {
    const Variable<T> full = -matmul(of_b, adjoint_of(op.output()));
    give_summed(op, 0, upper ? triu(full, unit ? 1 : 0) : tril(full, unit ? -1 : 0));
  }
  if (op.needs(1)) give_summed(op, 1, of_b);
}

TINYTENSOR_DEFINE_COLD std::string Inverse::torch() const {
  return refuses_singular ? "torch.linalg.inv({0})" : "torch.linalg.inv_ex({0}).inverse";
}

template <Floating T>
Tensor<T> Inverse::forward(const Tensor<T>& a) const {
  const LuFactors factors(working_copy(a));
  if (refuses_singular) factors.refuse_singular("inv");
  return factors.solve(identity_matrix<T>(factors.size()));
}

TINYTENSOR_DEFINE void Inverse::reads(Reads& op) { op.output(); }

template <Floating T>
void Inverse::backward(Backward<T>& op) {
  const Variable<T> turned = adjoint_of(op.output());
  op.give(0, -matmul(turned, matmul(op.grad, turned)));
}

TINYTENSOR_DEFINE_COLD std::string Determinant::torch() const {
  return type == OpType::det ? "torch.linalg.det({0})"
                             : "torch.stack(torch.linalg.slogdet({0}), dim=-1)";
}

template <Floating T>
Tensor<T> Determinant::forward(const Tensor<T>& a) const {
  const LuFactors factors(working_copy(a));
  Tensor<T> result = empty<T>(type == OpType::det ? batch_of(a) : joined(batch_of(a), {2}));
  T* out = result.mutable_data();
  for (Index matrix = 0; matrix < factors.count(); ++matrix) {
    // The exponent is kept apart, so that no partial product leaves the range.
    double fraction = 1;
    int exponent = 0;
    for (Index i = 0; i < factors.size(); ++i) {
      int more = 0;
      fraction = std::frexp(fraction * factors.signed_pivot(matrix, i), &more);
      if (std::isfinite(fraction)) exponent += more;
    }
    if (type == OpType::det) {
      *out++ = static_cast<T>(std::ldexp(fraction, exponent));
    } else {
      *out++ = static_cast<T>(fraction > 0 ? 1 : fraction < 0 ? -1 : std::abs(fraction));
      *out++ = static_cast<T>(std::log(std::abs(fraction)) + exponent * std::log(2.0));
    }
  }
  return result;
}

TINYTENSOR_DEFINE void Determinant::reads(Reads& op) const {
  op.input(0);
  if (type == OpType::det) op.output();
}

template <Floating T>
void Determinant::backward(Backward<T>& op) const {
  const auto per_matrix = [](const Variable<T>& x) {
    return reshape(x, joined(x.shape(), {1, 1}));
  };
  const Variable<T> inverse = adjoint_of(apply(Inverse{false}, op.input(0)));
  if (type == OpType::slogdet) return op.give(0, per_matrix(select(op.grad, -1, 1)) * inverse);
  const Variable<T> grad = per_matrix(op.grad);
  const Variable<T> determinant = per_matrix(op.output());
  if (op.shape(0)[-1] == 1) return op.give(0, grad);
  // As in PyTorch, a singular matrix gets a gradient of zero.
  op.give(0, grad * determinant * where(determinant == 0, 0, inverse));
}

template <Floating T>
Tensor<T> CholeskyFactor::forward(const Tensor<T>& a) {
  const auto lower = working_copy(a);
  const auto matrices = matrices_of(lower);
  launch(Device::cpu(), kernel::Cholesky<ElementOf<decltype(lower)>>{matrices});
  for (Index matrix = 0; matrix < matrices.count; ++matrix) {
    for (Index i = 0; i < matrices.rows; ++i) {
      if (matrices.row(matrix, i)[i] > 0) continue;
      fail("cholesky: ", matrix_label(a, matrix), " is not positive definite: its leading ", i + 1,
           " x ", i + 1, " block is not, or holds a NaN");
    }
  }
  return cast<T>(lower);
}

TINYTENSOR_DEFINE void CholeskyFactor::reads(Reads& op) { op.output(); }

// The gradient is symmetric, as if both triangles had been read.
template <Floating T>
void CholeskyFactor::backward(Backward<T>& op) {
  const Variable<T> upper = adjoint_of(op.output());
  const Variable<T> lower_part = tril(matmul(upper, op.grad));
  const Variable<T> middle = (lower_part + adjoint_of(tril(lower_part, -1))) * 0.5;
  const SolveTriangular divide{.upper = true, .unit = false};
  op.give(0, apply(divide, upper, adjoint_of(apply(divide, upper, middle))));
}

TINYTENSOR_COMPILE_OP(Solve);
TINYTENSOR_COMPILE_OP(SolveTriangular);
TINYTENSOR_COMPILE_OP(Inverse);
TINYTENSOR_COMPILE_OP(Determinant);
TINYTENSOR_COMPILE_OP(CholeskyFactor);

}  // namespace tinytensor::detail
