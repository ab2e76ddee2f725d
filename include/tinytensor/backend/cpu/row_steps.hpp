// The steps on dense rows from which the kernels of linear algebra are built.
//
// Eigen's decompositions are not used. Every header-only program would have to parse them, nvcc
// cannot, and the linker would mix the versions that different -march flags make (see target.hpp).
#pragma once

#include <algorithm>
#include <cmath>

#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/backend/linalg.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {
namespace row_steps {

// Loops that do four elements at a time are the ones that compilers vectorise at -O2.

template <class T>
T dot(const T* x, const T* y, Index n) {
  T sums[4] = {};
  Index i = 0;
  for (; i + 4 <= n; i += 4) {
    for (Index lane = 0; lane < 4; ++lane) sums[lane] += x[i + lane] * y[i + lane];
  }
  for (; i < n; ++i) sums[0] += x[i] * y[i];
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

/// `y -= factor * x`.
template <class T>
void subtract(T* __restrict y, T factor, const T* __restrict x, Index n) {
  Index i = 0;
  for (; i + 4 <= n; i += 4) {
    for (Index lane = 0; lane < 4; ++lane) y[i + lane] -= factor * x[i + lane];
  }
  for (; i < n; ++i) y[i] -= factor * x[i];
}

template <class T>
void divide(T* x, T divisor, Index n) {
  for (Index i = 0; i < n; ++i) x[i] /= divisor;
}

/// `x, y = c x + s y, c y - s x`.
template <class T>
void rotate(T* __restrict x, T* __restrict y, T c, T s, Index n) {
  const auto turn = [&](Index i) {
    const T before = x[i];
    x[i] = c * before + s * y[i];
    y[i] = c * y[i] - s * before;
  };
  Index i = 0;
  for (; i + 4 <= n; i += 4) {
    for (Index lane = 0; lane < 4; ++lane) turn(i + lane);
  }
  for (; i < n; ++i) turn(i);
}

/// A power of two close to the largest magnitude. Dividing by it keeps squares within range.
template <class T>
T magnitude(const T* x, Index n) {
  T largest = 0;
  for (Index i = 0; i < n; ++i) largest = std::max(largest, std::abs(x[i]));
  return largest == 0 || std::isinf(largest) ? 1 : std::ldexp(T{1}, std::ilogb(largest));
}

template <class T>
T length(const T* x, Index n) {
  const T scale = magnitude(x, n);
  T sum = 0;
  for (Index i = 0; i < n; ++i) sum += (x[i] / scale) * (x[i] / scale);
  return scale * std::sqrt(sum);
}

/// Sets the first `count` rows of an identity matrix.
template <class T>
void identity(T* a, Index count, Index n) {
  std::fill_n(a, count * n, T{0});
  for (Index i = 0; i < count; ++i) a[i * n + i] = 1;
}

/// Finds the Householder reflection `I - tau v v^T` that leaves `x` only its first element, and
/// returns tau. That element goes to `x[0]`, and the rest of v, whose own first is 1, behind it.
template <class T>
T make_reflection(T* x, Index n) {
  const T rest = length(x + 1, n - 1);
  if (rest == 0) return 0;
  const T first = x[0];
  x[0] = -std::copysign(std::hypot(first, rest), first);
  divide(x + 1, first - x[0], n - 1);
  return (x[0] - first) / x[0];
}

/// Applies that reflection to `y`.
template <class T>
void reflect(T* y, const T* v, T tau, Index n) {
  if (tau == 0) return;
  const T along = tau * (y[0] + dot(y + 1, v + 1, n - 1));
  y[0] -= along;
  subtract(y + 1, along, v + 1, n - 1);
}

}  // namespace row_steps

/// Calls `body(index)` for each matrix, on any thread.
template <class T, class Body>
void for_each_matrix(const Matrices<T>& a, const Body& body) {
  const Index cost = 4 * a.rows * a.rows * a.columns + 100;
  parallel_for(a.count, cost, [&](Index begin, Index end) {
    for (Index matrix = begin; matrix < end; ++matrix) body(matrix);
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
