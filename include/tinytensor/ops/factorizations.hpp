// The factorisations into orthogonal matrices: QR, symmetric eigenvalues and the SVD.
#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "tinytensor/autograd/apply.hpp"
#include "tinytensor/ops/join.hpp"
#include "tinytensor/ops/matrix_operand.hpp"
#include "tinytensor/ops/slice.hpp"

namespace tinytensor {
namespace detail {

/// Gives Q^T and R side by side, so that one factorisation serves both.
struct QrFactors {
  static constexpr OpType type = OpType::qr;
  bool complete;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& a) const;
  static void reads(Reads& op);
  template <Floating T>
  void backward(Backward<T>& op) const;
};

// Values and vectors are ops of their own. Where two values are equal, the vectors' rule divides by
// zero, and that must not spoil a gradient that only the values have.

/// eigvalsh, and eigh, which gives only the vectors.
struct Eigenpairs {
  OpType type;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& a) const;
  void reads(Reads& op) const;
  template <Floating T>
  void backward(Backward<T>& op) const;
};

/// svdvals, and svd, which gives only U^T and Vh, side by side.
struct SingularTriples {
  OpType type;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& a) const;
  void reads(Reads& op) const;
  template <Floating T>
  void backward(Backward<T>& op) const;
};

/// Through the SVD's rule, the gradient would be NaN wherever two singular values are equal.
struct PseudoInverse {
  static constexpr OpType type = OpType::pinv;
  double atol;
  double rtol;

  [[nodiscard]] std::string torch() const;
  template <Floating T>
  Tensor<T> forward(const Tensor<T>& a) const;
  static void reads(Reads& op);
  template <Floating T>
  static void backward(Backward<T>& op);
};

/// Two factors that an op gives side by side, with the left one transposed.
template <Operand X>
struct TwoFactors {
  X left;
  X right;

  /// `rows` is the number of the left factor's rows.
  TwoFactors(const X& both, Index rows)
      : left(adjoint_of(slice(both, -1, 0, rows))), right(slice(both, -1, rows)) {}
};

/// Adds orthonormal columns until the matrices are square. No gradient flows through those.
template <Operand X>
X completed_basis(const X& columns) {
  const Index rows = columns.size(-2);
  if (columns.size(-1) == rows) return columns;
  const TwoFactors factors(apply(QrFactors{true}, value_of(columns)), rows);
  return cat({columns, X(slice(factors.left, -1, columns.size(-1)))}, -1);
}

/// The symmetric matrices, with the triangle that `uplo` names as their lower one.
template <Operand X>
X lower_triangle_first(std::string_view op, const X& a, std::string_view uplo) {
  check_square(op, a);
  check(uplo == "L" || uplo == "U", op, ": UPLO is \"", uplo, R"(", but must be "L" or "U")");
  return uplo == "L" ? a : adjoint_of(a);
}

}  // namespace detail

namespace linalg {

/// What `qr` returns.
template <Operand X>
struct QrResult {
  /// Orthonormal columns.
  X Q;
  /// Upper triangular.
  X R;
};

/// Factors [..., m, n] as `Q R`. With `k = min(m, n)`, "reduced" gives [..., m, k] and [..., k, n].
/// "complete" gives a square `Q`, which has no gradient if `m > n`.
template <FloatingOperand X>
QrResult<X> qr(const X& a, std::string_view mode = "reduced") {
  detail::check_matrices("qr", a);
  detail::check(mode == "reduced" || mode == "complete", "qr: mode is \"", mode,
                R"(", but must be "reduced" or "complete")");
  const detail::QrFactors op{mode == "complete" && a.size(-2) > a.size(-1)};
  const detail::TwoFactors factors(detail::apply(op, a), a.size(-2));
  return {factors.left, factors.right};
}

/// The eigenvalues of each symmetric matrix, in rising order. `uplo` is the triangle that is read.
template <FloatingOperand X>
X eigvalsh(const X& a, std::string_view uplo = "L") {
  return detail::apply(detail::Eigenpairs{OpType::eigvalsh},
                       detail::lower_triangle_first("eigvalsh", a, uplo));
}

/// What `eigh` returns.
template <Operand X>
struct EighResult {
  /// In rising order.
  X eigenvalues;
  /// Orthonormal columns. Their signs are arbitrary, and may differ from PyTorch's.
  X eigenvectors;
};

/// `eigvalsh`, and the eigenvectors. Where two eigenvalues are equal, those have no gradient.
template <FloatingOperand X>
EighResult<X> eigh(const X& a, std::string_view uplo = "L") {
  const X lower = detail::lower_triangle_first("eigh", a, uplo);
  const X vectors = detail::apply(detail::Eigenpairs{OpType::eigh}, lower);
  return {eigvalsh(lower), vectors};
}

/// The singular values of each matrix, in falling order.
template <FloatingOperand X>
X svdvals(const X& a) {
  detail::check_matrices("svdvals", a);
  return detail::apply(detail::SingularTriples{OpType::svdvals}, a);
}

/// The options of `svd`.
struct SvdOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// Makes `U` and `Vh` square. Otherwise they have a vector for each singular value.
  bool full_matrices = true;
};

/// What `svd` returns. The signs of the vectors are arbitrary, and may differ from PyTorch's.
template <Operand X>
struct SvdResult {
  /// The left singular vectors, as columns.
  X U;
  /// The singular values, in falling order.
  X S;
  /// The right singular vectors, as rows.
  X Vh;
};

/// Factors each matrix as `U diag(S) Vh`. Where two of `S` are equal, the vectors have no gradient.
template <FloatingOperand X>
SvdResult<X> svd(const X& a, const SvdOptions& options = {}) {
  detail::check_matrices("svd", a);
  const detail::TwoFactors factors(detail::apply(detail::SingularTriples{OpType::svd}, a),
                                   a.size(-2));
  if (!options.full_matrices) return {factors.left, svdvals(a), factors.right};
  return {detail::completed_basis(factors.left), svdvals(a),
          detail::adjoint_of(detail::completed_basis(detail::adjoint_of(factors.right)))};
}

/// The options of `pinv`. A singular value counts as zero unless it is above both limits.
struct PinvOptions {
  /// The other fields are given by name.
  ByName by_name{};
  /// The absolute limit.
  double atol = 0;
  /// The limit relative to the largest. By default it is the type's epsilon times the longer side,
  /// or 0 if `atol` is positive.
  std::optional<double> rtol{};
};

/// The Moore-Penrose inverse of each matrix. `matmul(pinv(a), b)` is a least-squares solution.
template <FloatingOperand X>
X pinv(const X& a, const PinvOptions& options = {}) {
  detail::check_matrices("pinv", a);
  const double usual = std::numeric_limits<ElementOf<X>>::epsilon() *
                       static_cast<double>(std::max(a.size(-2), a.size(-1)));
  const double rtol = options.rtol.value_or(options.atol > 0 ? 0 : usual);
  return detail::apply(detail::PseudoInverse{options.atol, rtol}, a);
}

}  // namespace linalg
}  // namespace tinytensor

#ifndef TINYTENSOR_COMPILED
#include "tinytensor/ops/factorizations.ipp"
#endif
