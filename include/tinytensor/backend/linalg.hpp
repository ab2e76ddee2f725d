// The kernels of linear algebra. They run on the CPU only, and in double whatever the op's type.
//
// Each works in place on `count` dense row-major matrices.
#pragma once

#include "tinytensor/core/shape.hpp"

namespace tinytensor::detail::kernel {

template <class T>
struct Matrices {
  T* data;
  Index count;
  Index rows;
  Index columns;

  /// Row `i` of one matrix.
  [[nodiscard]] T* row(Index matrix, Index i = 0) const {
    return data + (matrix * rows + i) * columns;
  }
};

/// Gaussian elimination with row exchanges. It leaves U on and above the diagonal, and L, whose
/// diagonal is 1, below it. Step `i` exchanged rows `i` and `pivots[i]`.
template <class T>
struct Lu {
  Matrices<T> a;
  Index* pivots;
};

/// Replaces each `b` by the solution of `a x = b`, where `a` is matrix `which[i]` for the i-th `b`.
template <class T>
struct Substitute {
  enum class Form : char { lower, upper, lu };

  Matrices<T> b;
  const T* a;
  const Index* which;
  Form form;
  /// Whether a lower or upper matrix is taken to have ones on its diagonal.
  bool unit;
  /// Those of `Lu`, for that form.
  const Index* pivots;
};

/// Replaces a symmetric matrix, of which it reads the lower triangle, by L with `a = L L^T`. If the
/// matrix is not positive definite, L has an element on its diagonal that is not positive.
template <class T>
struct Cholesky {
  Matrices<T> a;
};

/// Each row of `a` is a column of the matrix to be factored, and becomes that column of R. The rows
/// of `q` become the first columns of Q. Signs are those of LAPACK.
template <class T>
struct Qr {
  Matrices<T> a;
  Matrices<T> q;
};

/// The eigenvalues of a symmetric matrix, in rising order. It reads the lower triangle of `a`, and
/// destroys it. Unless `vectors` is null, each of its rows gets an eigenvector.
template <class T>
struct SymmetricEigen {
  Matrices<T> a;
  T* values;
  T* vectors;
};

/// The singular values of a matrix with no more rows than columns, in falling order. Unless `left`
/// is null, its rows become the left singular vectors, and those of `a` the right ones.
template <class T>
struct Svd {
  Matrices<T> a;
  T* values;
  T* left;
};

}  // namespace tinytensor::detail::kernel
