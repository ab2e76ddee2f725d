// The factorisations into orthogonal matrices on the CPU: QR, symmetric eigenvalues and the SVD.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "tinytensor/backend/cpu/row_steps.hpp"
#include "tinytensor/backend/cpu/scratch.hpp"
#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/backend/linalg.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// `Qr` for one matrix of `n` columns of `m` elements. `q` gets `wanted` columns.
template <class T>
void householder_qr(T* a, Index n, Index m, T* q, Index wanted) {
  const Index steps = std::min(m, n);
  const Scratch<T> scratch(steps);
  T* const tau = scratch.data();
  for (Index k = 0; k < steps; ++k) {
    T* const v = a + k * m + k;
    tau[k] = row_steps::make_reflection(v, m - k);
    for (Index j = k + 1; j < n; ++j) row_steps::reflect(a + j * m + k, v, tau[k], m - k);
  }
  row_steps::identity(q, wanted, m);
  for (Index k = steps - 1; k >= 0; --k) {
    T* const v = a + k * m + k;
    for (Index j = k; j < wanted; ++j) row_steps::reflect(q + j * m + k, v, tau[k], m - k);
    std::fill(v + 1, v + m - k, T{0});
  }
}

template <class T>
void run(const Qr<T>& job) {
  for_each_matrix(job.a, [&](Index matrix) {
    householder_qr(job.a.row(matrix), job.a.rows, job.a.columns, job.q.row(matrix), job.q.rows);
  });
}

/// Reflects a symmetric matrix from both sides until it is tridiagonal. Unless `q` is null, its
/// rows become the basis in which the matrix has that form.
template <class T>
void tridiagonalize(T* a, Index n, T* diagonal, T* beside, T* q) {
  const Scratch<T> scratch(n);
  T* const tau = scratch.data();
  for (Index k = 0; k + 1 < n; ++k) {
    const Index size = n - k - 1;
    T* const v = a + k * n + k + 1;
    tau[k] = row_steps::make_reflection(v, size);
    beside[k] = std::exchange(v[0], 1);
    // Both sides together subtract v w^T + w v^T from the rest.
    T* const w = diagonal;
    for (Index i = 0; i < size; ++i) w[i] = tau[k] * row_steps::dot(v + (i + 1) * n, v, size);
    row_steps::subtract(w, tau[k] / 2 * row_steps::dot(w, v, size), v, size);
    for (Index i = 0; i < size; ++i) {
      row_steps::subtract(v + (i + 1) * n, v[i], w, size);
      row_steps::subtract(v + (i + 1) * n, w[i], v, size);
    }
  }
  for (Index i = 0; i < n; ++i) diagonal[i] = a[i * n + i];
  if (q == nullptr) return;
  row_steps::identity(q, n, n);
  for (Index k = n - 1; k > 0; --k) {
    for (Index j = k; j < n; ++j) {
      row_steps::reflect(q + j * n + k, a + (k - 1) * n + k, tau[k - 1], n - k);
    }
  }
}

/// One QR step with Wilkinson's shift on rows `first` to `last` of a tridiagonal matrix. The first
/// rotation makes a bulge outside the band, and the others chase that down and out.
template <class T>
void shifted_qr_step(T* diagonal, T* beside, Index first, Index last, T* q, Index n) {
  const T half = (diagonal[last - 1] - diagonal[last]) / 2;
  const T corner = beside[last - 1];
  const T shift =
      diagonal[last] - corner * (corner / (half + std::copysign(std::hypot(half, corner), half)));
  T kept = diagonal[first] - shift;
  T bulge = beside[first];
  for (Index k = first; k < last && bulge != 0; ++k) {
    const T radius = std::hypot(kept, bulge);
    const T c = kept / radius;
    const T s = bulge / radius;
    if (k > first) beside[k - 1] = radius;
    const T turned = s * (diagonal[k + 1] - diagonal[k]) + 2 * c * beside[k];
    diagonal[k] += s * turned;
    diagonal[k + 1] -= s * turned;
    kept = beside[k] = c * turned - beside[k];
    if (k + 1 < last) {
      bulge = s * beside[k + 1];
      beside[k + 1] *= c;
    }
    if (q != nullptr) row_steps::rotate(q + k * n, q + (k + 1) * n, c, s, n);
  }
}

/// Makes a tridiagonal matrix diagonal. Its largest element is about 1.
template <class T>
void diagonalize(T* diagonal, T* beside, Index n, T* q) {
  constexpr T epsilon = std::numeric_limits<T>::epsilon();
  const auto coupled = [&](Index k) {
    const T neighbours = std::abs(diagonal[k]) + std::abs(diagonal[k + 1]);
    if (std::abs(beside[k]) <= epsilon / 2 * (neighbours + epsilon)) beside[k] = 0;
    return beside[k] != 0;
  };
  // An eigenvalue takes two or three steps. If the limit is ever reached, NaN says so.
  for (Index last = n - 1, steps = 0; last > 0;) {
    Index first = last;
    while (first > 0 && coupled(first - 1)) --first;
    if (first == last) {
      --last;
    } else if (++steps <= 30 * n) {
      shifted_qr_step(diagonal, beside, first, last, q, n);
    } else {
      return std::fill(diagonal, diagonal + n, std::numeric_limits<T>::quiet_NaN());
    }
  }
}

/// Sorts `n` values, and calls `exchange(i, j)` whenever two change places.
template <class T, class Exchange>
void selection_sort(T* values, Index n, bool rising, const Exchange& exchange) {
  for (Index i = 0; i < n; ++i) {
    Index best = i;
    for (Index j = i + 1; j < n; ++j) {
      if (rising ? values[j] < values[best] : values[j] > values[best]) best = j;
    }
    if (best == i) continue;
    std::swap(values[i], values[best]);
    exchange(i, best);
  }
}

/// A vector's sign is free, so we choose it: `sum(x[i] / sqrt(i + 1))` is not negative. With these
/// weights, a vector with a pattern, such as [1, -1] or [0, 1], is not at the boundary.
template <class T>
T conventional_sign(const T* x, Index n) {
  T sum = 0;
  for (Index i = 0; i < n; ++i) sum += x[i] / std::sqrt(static_cast<T>(i + 1));
  return sum < 0 ? -1 : 1;
}

template <class T>
void run(const SymmetricEigen<T>& job) {
  const Index n = job.a.rows;
  for_each_matrix(job.a, [&](Index matrix) {
    T* const a = job.a.row(matrix);
    T* const values = job.values + matrix * n;
    T* const q = job.vectors != nullptr ? job.vectors + matrix * n * n : nullptr;
    for (Index i = 0; i < n; ++i) {
      for (Index j = 0; j < i; ++j) a[j * n + i] = a[i * n + j];
    }
    const T scale = row_steps::magnitude(a, n * n);
    row_steps::divide(a, scale, n * n);
    const Scratch<T> beside(n);
    tridiagonalize(a, n, values, beside.data(), q);
    diagonalize(values, beside.data(), n, q);
    selection_sort(values, n, /*rising=*/true, [&](Index i, Index j) {
      if (q != nullptr) std::swap_ranges(q + i * n, q + (i + 1) * n, q + j * n);
    });
    for (Index i = 0; i < n; ++i) {
      values[i] *= scale;
      if (q != nullptr) row_steps::divide(q + i * n, conventional_sign(q + i * n, n), n);
    }
  });
}

/// One-sided Jacobi: rotates pairs of the `m` rows of `a` until all are orthogonal, and the rows of
/// `left`, unless that is null, in the same way. The largest element of `a` is about 1.
template <class T>
void orthogonalize(T* a, Index m, Index n, T* left) {
  constexpr T epsilon = std::numeric_limits<T>::epsilon();
  const T tolerance = epsilon * std::sqrt(static_cast<T>(n));
  const Scratch<T> scratch(m);
  T* const squares = scratch.data();
  const auto measure = [&](Index i) { squares[i] = row_steps::dot(a + i * n, a + i * n, n); };
  for (Index i = 0; i < m; ++i) measure(i);
  // About ten sweeps are needed. Rows that are only rounding errors could go on for many more.
  constexpr int most_sweeps = 60;
  constexpr T negligible = epsilon * epsilon * epsilon * epsilon;
  bool changed = true;
  for (int sweep = 0; changed && sweep < most_sweeps; ++sweep) {
    changed = false;
    for (Index i = 0; i < m; ++i) {
      for (Index j = i + 1; j < m; ++j) {
        if (std::min(squares[i], squares[j]) < negligible) continue;
        const T overlap = row_steps::dot(a + i * n, a + j * n, n);
        if (std::abs(overlap) <= tolerance * std::sqrt(squares[i] * squares[j])) continue;
        const T cotangent = (squares[i] - squares[j]) / (2 * overlap);
        const T tangent = 1 / (cotangent + std::copysign(std::hypot(cotangent, T{1}), cotangent));
        const T c = 1 / std::hypot(tangent, T{1});
        row_steps::rotate(a + i * n, a + j * n, c, c * tangent, n);
        if (left != nullptr) row_steps::rotate(left + i * m, left + j * m, c, c * tangent, m);
        measure(i);
        measure(j);
        changed = true;
      }
    }
  }
}

template <class T>
void run(const Svd<T>& job) {
  const Index m = job.a.rows;
  const Index n = job.a.columns;
  for_each_matrix(job.a, [&](Index matrix) {
    T* const a = job.a.row(matrix);
    T* const values = job.values + matrix * m;
    T* const left = job.left != nullptr ? job.left + matrix * m * m : nullptr;
    const T scale = row_steps::magnitude(a, m * n);
    row_steps::divide(a, scale, m * n);
    if (left != nullptr) row_steps::identity(left, m, m);
    orthogonalize(a, m, n, left);
    for (Index i = 0; i < m; ++i) values[i] = scale * row_steps::length(a + i * n, n);
    selection_sort(values, m, /*rising=*/false, [&](Index i, Index j) {
      std::swap_ranges(a + i * n, a + (i + 1) * n, a + j * n);
      if (left != nullptr) std::swap_ranges(left + i * m, left + (i + 1) * m, left + j * m);
    });
    if (left == nullptr) return;
    // Unlike a division by their lengths, QR also finds unit vectors for the rows that are zero.
    const Scratch<T> rows(m * n);
    std::copy_n(a, m * n, rows.data());
    householder_qr(rows.data(), m, n, a, m);
    for (Index i = 0; i < m; ++i) {
      const T sign = conventional_sign(left + i * m, m);
      row_steps::divide(left + i * m, sign, m);
      row_steps::divide(a + i * n, rows.data()[i * n + i] < 0 ? -sign : sign, n);
    }
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
