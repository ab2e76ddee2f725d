// Defines what factorizations.hpp declares.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>

#include "tinytensor/autograd/op_code.hpp"
#include "tinytensor/core/spelling.hpp"
#include "tinytensor/ops/arithmetic.hpp"
#include "tinytensor/ops/factorizations.hpp"
#include "tinytensor/ops/masking.hpp"
#include "tinytensor/ops/matmul.hpp"
#include "tinytensor/ops/pad.hpp"
#include "tinytensor/ops/solve.hpp"
#include "tinytensor/ops/support/matrices.hpp"

namespace tinytensor::detail {

/// In PyTorch, the signs that the kernels give the columns `v`. See `kernel::conventional_sign`.
inline constexpr std::string_view conventional_signs =
    "(v / torch.ones_like(v).cumsum(-2).sqrt()).sum(-2, keepdim=True).sign()";

/// An iteration cannot converge on an infinity or a NaN.
template <class T>
void refuse_non_finite(OpType op, const Tensor<T>& dense) {
  for (Index i = 0; i < dense.numel(); ++i) {
    if (std::isfinite(dense.data()[i])) continue;
    fail(to_string(op), ": ", matrix_label(dense, i / (dense.size(-2) * dense.size(-1))), " holds ",
         dense.data()[i]);
  }
}

/// `a - a^T`.
template <class T>
Variable<T> skew_part(const Variable<T>& a) {
  return a - adjoint_of(a);
}

/// `values[j] - values[i]` at [i, j], with ones on the diagonal so that it can be divided by.
template <class T>
Variable<T> gaps_between(const Variable<T>& values) {
  return unsqueeze(values, -2) - unsqueeze(values, -1) + identity_matrix<T>(values.size(-1));
}

TINYTENSOR_DEFINE_COLD std::string QrFactors::torch() const {
  return text("(lambda q, r: torch.cat([q.mT, r], dim=-1))(*torch.linalg.qr({0}",
              complete ? R"(, mode="complete"))" : ")", ')');
}

template <Floating T>
Tensor<T> QrFactors::forward(const Tensor<T>& a) const {
  const Index rows = a.size(-2);
  const Index kept = complete ? rows : std::min(rows, a.size(-1));
  const auto r = working_copy(adjoint_of(a));
  using Wide = ElementOf<decltype(r)>;
  const Tensor<Wide> q = empty<Wide>(joined(batch_of(a), {kept, rows}));
  launch(Device::cpu(), kernel::Qr<Wide>{matrices_of(r), matrices_of(q)});
  return cast<T>(cat({q, adjoint_of(slice(r, -1, 0, kept))}, -1));
}

TINYTENSOR_DEFINE void QrFactors::reads(Reads& op) { op.output(); }

template <Floating T>
void QrFactors::backward(Backward<T>& op) const {
  const Index m = op.shape(0)[-2];
  const Index n = op.shape(0)[-1];
  check(!complete, R"(qr: with more rows than columns, mode "complete" has no gradient)");
  const auto [q, r] = TwoFactors(op.output(), m);
  const auto [grad_q, grad_r] = TwoFactors(op.grad, m);
  const Variable<T> b = matmul(grad_r, adjoint_of(r)) - matmul(adjoint_of(q), grad_q);
  const Variable<T> times_r = m >= n ? matmul(q, triu(b) + adjoint_of(triu(b, 1))) + grad_q
                                     : matmul(q, tril(-skew_part(b)));
  const Variable<T> square_part = linalg::solve_triangular(adjoint_of(slice(r, -1, 0, m)), times_r,
                                                           {.upper = false, .left = false});
  op.give(0, m >= n ? square_part : pad(square_part, {0, n - m}) + matmul(q, grad_r));
}

TINYTENSOR_DEFINE_COLD std::string Eigenpairs::torch() const {
  if (type == OpType::eigvalsh) return "torch.linalg.eigvalsh({0})";
  return text("(lambda v: v * ", conventional_signs, ")(torch.linalg.eigh({0}).eigenvectors)");
}

template <Floating T>
Tensor<T> Eigenpairs::forward(const Tensor<T>& a) const {
  const auto lower = working_copy(tril(a));
  refuse_non_finite(type, lower);
  using Wide = ElementOf<decltype(lower)>;
  const Tensor<Wide> values = empty<Wide>(part(a.shape(), 0, a.dim() - 1));
  const Tensor<Wide> vectors = type == OpType::eigh ? empty<Wide>(a.shape()) : Tensor<Wide>();
  launch(Device::cpu(),
         kernel::SymmetricEigen<Wide>{matrices_of(lower), values.mutable_data(),
                                      vectors.defined() ? vectors.mutable_data() : nullptr});
  return cast<T>(vectors.defined() ? adjoint_of(vectors) : values);
}

TINYTENSOR_DEFINE void Eigenpairs::reads(Reads& op) const {
  op.input(0);
  if (type == OpType::eigh) op.output();
}

// The gradient is symmetric, as if both triangles had been read.
template <Floating T>
void Eigenpairs::backward(Backward<T>& op) const {
  if (type == OpType::eigvalsh) {
    const Variable<T> v = apply(Eigenpairs{OpType::eigh}, op.input(0));
    return op.give(0, matmul(v * unsqueeze(op.grad, -2), adjoint_of(v)));
  }
  const Variable<T> v = op.output();
  const Variable<T> turn = skew_part(matmul(adjoint_of(v), op.grad)) * 0.5;
  const Variable<T> middle = turn / gaps_between(linalg::eigvalsh(op.input(0)));
  op.give(0, matmul(v, matmul(middle, adjoint_of(v))));
}

/// The reduced SVD in double. The vectors are rows, and undefined unless they are asked for.
template <class Wide>
struct WideSvd {
  Tensor<Wide> left;
  Tensor<Wide> values;
  Tensor<Wide> right;
};

template <class T>
auto wide_svd(OpType op, const Tensor<T>& a) {
  const bool tall = a.size(-2) > a.size(-1);
  const auto longer = working_copy(tall ? adjoint_of(a) : a);
  refuse_non_finite(op, longer);
  using Wide = ElementOf<decltype(longer)>;
  const Shape shape = part(longer.shape(), 0, a.dim() - 1);
  const Tensor<Wide> values = empty<Wide>(shape);
  const Tensor<Wide> shorter =
      op == OpType::svdvals ? Tensor<Wide>() : empty<Wide>(joined(shape, {shape[-1]}));
  launch(Device::cpu(), kernel::Svd<Wide>{matrices_of(longer), values.mutable_data(),
                                          shorter.defined() ? shorter.mutable_data() : nullptr});
  return tall ? WideSvd<Wide>{longer, values, shorter} : WideSvd<Wide>{shorter, values, longer};
}

TINYTENSOR_DEFINE_COLD std::string SingularTriples::torch() const {
  if (type == OpType::svdvals) return "torch.linalg.svdvals({0})";
  // The shorter vector of each pair decides their sign.
  return text("(lambda u, s, vh: torch.cat([u.mT, vh], dim=-1) * (lambda v: ", conventional_signs,
              ")(vh.mT if u.size(-2) > vh.size(-1) else u).mT)",
              "(*torch.linalg.svd({0}, full_matrices=False))");
}

template <Floating T>
Tensor<T> SingularTriples::forward(const Tensor<T>& a) const {
  const auto found = wide_svd(type, a);
  return cast<T>(type == OpType::svdvals ? found.values : cat({found.left, found.right}, -1));
}

TINYTENSOR_DEFINE void SingularTriples::reads(Reads& op) const {
  op.input(0);
  if (type == OpType::svd) op.output();
}

template <Floating T>
void SingularTriples::backward(Backward<T>& op) const {
  const Index m = op.shape(0)[-2];
  const Index n = op.shape(0)[-1];
  if (type == OpType::svdvals) {
    const auto [u, vh] = TwoFactors(apply(SingularTriples{OpType::svd}, op.input(0)), m);
    return op.give(0, matmul(u * unsqueeze(op.grad, -2), vh));
  }
  const auto [u, vh] = TwoFactors(op.output(), m);
  const auto [grad_u, grad_vh] = TwoFactors(op.grad, m);
  const Variable<T> s = linalg::svdvals(op.input(0));
  const Variable<T> by_column = unsqueeze(s, -2);
  const Variable<T> by_row = unsqueeze(s, -1);
  const Variable<T> turns = skew_part(matmul(adjoint_of(u), grad_u)) * by_column +
                            by_row * skew_part(matmul(vh, adjoint_of(grad_vh)));
  // This divides by the gaps between the squares, which themselves could overflow.
  const Variable<T> middle =
      turns / gaps_between(s) / (by_column + by_row + identity_matrix<T>(s.size(-1)));
  // The longer vectors can also turn out of the space that they span.
  if (m > n) {
    const Variable<T> outward = grad_u / by_column;
    return op.give(0, matmul(matmul(u, middle - matmul(adjoint_of(u), outward)) + outward, vh));
  }
  if (m == n) return op.give(0, matmul(u, matmul(middle, vh)));
  const Variable<T> outward = grad_vh / by_row;
  op.give(0, matmul(u, matmul(middle - matmul(outward, adjoint_of(vh)), vh) + outward));
}

TINYTENSOR_DEFINE_COLD std::string PseudoInverse::torch() const {
  return text("torch.linalg.pinv({0}, atol=", literal(atol), ", rtol=", literal(rtol), ')');
}

template <Floating T>
Tensor<T> PseudoInverse::forward(const Tensor<T>& a) const {
  const auto found = wide_svd(type, a);
  const Index count = found.values.size(-1);
  for (Index first = 0; first < found.values.numel(); first += count) {
    auto* const values = found.values.mutable_data() + first;
    const double limit = std::max(rtol * values[0], atol);
    for (Index i = 0; i < count; ++i) values[i] = values[i] > limit ? 1 / values[i] : 0;
  }
  return cast<T>(matmul(adjoint_of(found.right), unsqueeze(found.values, -1) * found.left));
}

TINYTENSOR_DEFINE void PseudoInverse::reads(Reads& op) {
  op.input(0);
  op.output();
}

// With P for the result, this is -P^T G P^T + (I - A P) G^T P P^T + P^T P G^T (I - P A). A tall
// matrix is transposed first, so that the square products are the small ones.
template <Floating T>
void PseudoInverse::backward(Backward<T>& op) {
  const bool tall = op.shape(0)[-2] > op.shape(0)[-1];
  const auto wide = [&](const Variable<T>& x) { return tall ? adjoint_of(x) : x; };
  const Variable<T> a = wide(op.input(0));
  const Variable<T> p = wide(op.output());
  const Variable<T> turned_grad = adjoint_of(wide(op.grad));
  const Variable<T> k = matmul(turned_grad, p);
  const Variable<T> across = matmul(k, adjoint_of(p));
  op.give(0, wide(across - adjoint_of(matmul(p, k)) - matmul(matmul(a, p), across) +
                  matmul(matmul(adjoint_of(p), p), turned_grad - matmul(k, a))));
}

TINYTENSOR_COMPILE_OP(QrFactors);
TINYTENSOR_COMPILE_OP(Eigenpairs);
TINYTENSOR_COMPILE_OP(SingularTriples);
TINYTENSOR_COMPILE_OP(PseudoInverse);

}  // namespace tinytensor::detail
