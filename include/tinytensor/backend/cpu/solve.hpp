// LU and Cholesky factors on the CPU, and the solution of triangular systems.
#pragma once

#include <algorithm>
#include <cmath>

#include "tinytensor/backend/cpu/row_steps.hpp"
#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/backend/linalg.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

template <class T>
void run(const Lu<T>& job) {
  const Index n = job.a.rows;
  for_each_matrix(job.a, [&](Index matrix) {
    const auto row = [&](Index i) { return job.a.row(matrix, i); };
    for (Index k = 0; k < n; ++k) {
      Index pivot = k;
      for (Index i = k + 1; i < n; ++i) {
        if (std::abs(row(i)[k]) > std::abs(row(pivot)[k]) || std::isnan(row(i)[k])) pivot = i;
      }
      job.pivots[matrix * n + k] = pivot;
      if (pivot != k) std::swap_ranges(row(k), row(k) + n, row(pivot));
      for (Index i = k + 1; i < n && row(k)[k] != 0; ++i) {
        row(i)[k] /= row(k)[k];
        row_steps::subtract(row(i) + k + 1, row(i)[k], row(k) + k + 1, n - k - 1);
      }
    }
  });
}

/// Solves for `width` columns at once, row by row, from the end of the triangle that has one term.
template <class T>
void substitute(const T* a, T* b, Index n, Index width, bool upper, bool unit) {
  for (Index step = 0; step < n; ++step) {
    const Index i = upper ? n - 1 - step : step;
    const Index first = upper ? i + 1 : 0;
    if (width == 1) {
      b[i] -= row_steps::dot(a + i * n + first, b + first, step);
    } else {
      for (Index j = first; j < first + step; ++j) {
        row_steps::subtract(b + i * width, a[i * n + j], b + j * width, width);
      }
    }
    if (!unit) row_steps::divide(b + i * width, a[i * n + i], width);
  }
}

template <class T>
void run(const Substitute<T>& job) {
  using Form = typename Substitute<T>::Form;
  const Index n = job.b.rows;
  const Index width = job.b.columns;
  for_each_matrix(job.b, [&](Index matrix) {
    const T* const a = job.a + job.which[matrix] * n * n;
    T* const b = job.b.row(matrix);
    if (job.form != Form::lu) return substitute(a, b, n, width, job.form == Form::upper, job.unit);
    for (Index i = 0; i < n; ++i) {
      const Index pivot = job.pivots[job.which[matrix] * n + i];
      if (pivot != i) std::swap_ranges(b + i * width, b + (i + 1) * width, b + pivot * width);
    }
    substitute(a, b, n, width, /*upper=*/false, /*unit=*/true);
    substitute(a, b, n, width, /*upper=*/true, /*unit=*/false);
  });
}

template <class T>
void run(const Cholesky<T>& job) {
  const Index n = job.a.rows;
  for_each_matrix(job.a, [&](Index matrix) {
    for (Index i = 0; i < n; ++i) {
      T* const row = job.a.row(matrix, i);
      for (Index j = 0; j <= i; ++j) {
        const T* const above = job.a.row(matrix, j);
        const T rest = row[j] - row_steps::dot(row, above, j);
        row[j] = j == i ? std::sqrt(rest) : rest / above[j];
      }
      std::fill(row + i + 1, row + n, T{0});
    }
  });
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
