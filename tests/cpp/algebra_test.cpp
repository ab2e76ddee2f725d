// Products, norms, linear algebra and FFT: what PyTorch's samples leave out, and the errors.
#include <cmath>
#include <cstdint>
#include <numbers>
#include <tinytensor.hpp>
#include <type_traits>
#include <vector>

#include "expect.hpp"

namespace {

namespace tt = tinytensor;
namespace linalg = tt::linalg;
namespace fft = tt::fft;
using Matrix = tt::Tensor<double>;

bool agree(const Matrix& a, const Matrix& b) {
  return a.shape() == b.shape() && tt::norm(a - b).item() <= 1e-12 * tt::norm(b).item();
}

Matrix identity(std::int64_t n) {
  return tt::cast<double>(tt::unsqueeze(tt::arange(n), 1) == tt::arange(n));
}

Matrix turned(const Matrix& a) { return tt::transpose(a, 0, 1); }

bool is_orthonormal(const Matrix& q) { return agree(tt::mm(turned(q), q), identity(q.size(1))); }

/// A general matrix, then those on which iterations stall: of low rank, with equal values, zero.
std::vector<Matrix> hard_matrices(std::int64_t m, std::int64_t n) {
  tt::Generator generator(1);
  const auto normal = [&](const tt::Shape& shape) { return tt::randn<double>(shape, generator); };
  const Matrix graded = normal({m, n}) * tt::exp(-tt::arange<double>(n));
  return {normal({m, n}),
          tt::mm(normal({m, 2}), normal({2, n})),
          graded,
          tt::slice(tt::slice(identity(m + n), 0, 0, m), 1, 0, n),
          tt::ones<double>({m, n}),
          tt::zeros<double>({m, n})};
}

}  // namespace

TEST_CASE("einsum takes diagonals, ellipses, an implicit output and mixed operands") {
  const tt::Tensor<float> cube = tt::reshape(tt::arange<float>(8), {2, 2, 2});
  const tt::Variable<float> v = learnt({2}, {1, 10});
  expect_values(tt::einsum("iii->i", {cube}), {2}, {0, 7});
  expect_values(tt::einsum("iji", {cube}), {2}, {5, 9});
  expect_values(tt::einsum("...ii", cube), {2}, {3, 11});
  expect_values(tt::einsum("bA,A", {tt::select(cube, 0, 0), v}), {2}, {10, 32});
  expect_values(tt::einsum("bA", tt::select(cube, 0, 0)), {2, 2}, {0, 2, 1, 3});
  expect_values(tt::einsum("i, ijk, j, k ->", v, cube, v, v), {}, {8470});
  expect_values(tt::einsum("i,i", {tt::ones({1}), v}), {}, {11});
  expect_values(tt::einsum("ij,jk", {tt::ones({1, 0}), tt::ones({0, 2})}), {1, 2}, {0, 0});
  STATIC_CHECK(std::is_same_v<decltype(tt::einsum("i", {cube, cube})), tt::Tensor<float>>);
}

TEST_CASE("Products name what does not fit") {
  const tt::Tensor<float> a = tt::ones({2, 3});
  CHECK_REFUSES(tt::einsum("ij,jk", {a}), "has 2 operands, but 1 were given");
  CHECK_REFUSES(tt::einsum("ijk", {a}), "names 3 dimensions, but operand 0 is [2, 3]");
  CHECK_REFUSES(tt::einsum("ij,jk", {a, a}), "j has size 2 in operand 1");
  CHECK_REFUSES(tt::einsum("ii", {a}), "repeats i");
  CHECK_REFUSES(tt::einsum("i..", {a}), "only letters");
  CHECK_REFUSES(tt::einsum("ij->k", {a}), "which no operand has");
  CHECK_REFUSES(tt::einsum("ij->ii", {a}), "has i twice");
  CHECK_REFUSES(tt::tensordot(a, a, 1), "differ in size");
  CHECK_REFUSES(tt::mm(a, a), "mm: the inner sizes");
  CHECK_REFUSES(tt::bmm(tt::ones({1, 2, 2}), tt::ones({3, 2, 2})), "the batches");
  CHECK_REFUSES(tt::addmm(tt::ones({4, 1, 1}), a, tt::ones({3, 2})), "does not broadcast");
  CHECK_REFUSES(tt::bilinear(a, a, tt::ones({4, 3, 2})), "bilinear: weight");
}

TEST_CASE("The products that need no matmul take integers") {
  const tt::Tensor<std::int64_t> a({3}, {1, 2, 3});
  const tt::Tensor<std::int64_t> b({3}, {0, 1, 0});
  expect_values(tt::dot(a, a), {}, {14});
  expect_values(tt::cross(a, b), {3}, {-3, 0, 1});
  expect_values(tt::kron(b, a), {9}, {0, 0, 0, 1, 2, 3, 0, 0, 0});
}

TEST_CASE("Products, norms and determinants are methods too") {
  const tt::Variable<float> a = learnt({2, 2}, {-4, 3, 0, 2});
  expect_values(a.addmm(a, a.inverse(), {.beta = 0}).det(), {}, {1});
  expect_values(a.norm({}, {1}, true), {2, 1}, {5, 2});
  expect_values(a.mm(a).norm(1), {}, {26});
}

TEST_CASE("A distance of zero has a gradient of zero") {
  const tt::Variable<float> x = learnt({1, 2}, {3, 4});
  const tt::Tensor<float> same = x.value();
  const auto by_product = tt::cdist(same, x, {.compute_mode = "use_mm_for_euclid_dist"});
  (tt::dist(x, same) + tt::dist(x, same, 3) + tt::cdist(x, same) + by_product).backward();
  expect_values(x.grad(), {1, 2}, {0, 0});
  CHECK(tt::norm(x, {}, 1).item() == 5);
  CHECK(tt::norm(x, 0).item() == 2);
  CHECK_REFUSES(tt::norm(tt::ones({0}), INFINITY), "has no value for the empty vectors");
  CHECK_REFUSES(tt::norm(x, "max"), "must be \"fro\", \"nuc\" or a number");
}

TEST_CASE("A matrix that cannot be factored is named") {
  const Matrix batch({2, 2, 2}, {2, 1, 1, 2, 1, 2, 2, 4});
  CHECK_REFUSES(linalg::inv(batch), "inv: matrix 1 of the batch is singular");
  CHECK_REFUSES(linalg::solve(batch, tt::ones<double>({2})), "solve: matrix 1 of the batch");
  CHECK_REFUSES(linalg::cholesky(batch), "matrix 1 of the batch is not positive definite");
  CHECK_REFUSES(linalg::svd(batch / 0), "svd: matrix 0 of the batch holds inf");
  CHECK_REFUSES(linalg::det(tt::ones({2, 3})), "must be square");
  CHECK_REFUSES(linalg::solve(batch, tt::ones<double>({3})), "needs 2 rows");
  CHECK_REFUSES(linalg::solve_triangular(batch, batch, {}), "say which triangle");
  expect_values(linalg::det(batch), {2}, {3, 0});
  expect_values(linalg::slogdet(batch).sign, {2}, {1, 0});
}

TEST_CASE("Systems are solved from either side, with broadcasting") {
  const Matrix a = hard_matrices(37, 37)[0];
  const Matrix b = tt::reshape(hard_matrices(6, 37)[0], {2, 3, 37});
  CHECK(agree(tt::matmul(linalg::solve(a, b, {.left = false}), a), b));
  CHECK(agree(tt::mm(a, linalg::inv(a)), identity(37)));
}

TEST_CASE("Factors are orthonormal and multiply back, whatever the rank") {
  for (const tt::Pair size : {tt::Pair{33, 33}, {41, 18}, {7, 30}}) {
    for (const Matrix& a : hard_matrices(size.height, size.width)) {
      const auto [q, r] = linalg::qr(a, "complete");
      CHECK((is_orthonormal(q) && agree(tt::mm(q, tt::triu(r)), a)));
      const auto [u, s, vh] = linalg::svd(a);
      CHECK((is_orthonormal(u) && is_orthonormal(vh)));
      CHECK(agree(tt::mm(tt::slice(u, 1, 0, s.numel()) * s, tt::slice(vh, 0, 0, s.numel())), a));
      const Matrix symmetric = tt::mm(a, turned(a));
      const auto [values, v] = linalg::eigh(symmetric);
      CHECK((is_orthonormal(v) && agree(tt::mm(v * values, turned(v)), symmetric)));
    }
  }
}

TEST_CASE("Equal eigenvalues and singular values still have a gradient") {
  const tt::Variable<double> a(identity(3), true);
  const auto pairs = linalg::eigh(a);
  (tt::sum(pairs.eigenvalues) + tt::sum(linalg::svd(a).S)).backward();
  CHECK(agree(a.grad(), 2 * identity(3)));
}

TEST_CASE("The FFT of every length is the sum that defines it") {
  for (std::int64_t n = 1; n <= 80; ++n) {
    const Matrix x = hard_matrices(n, 2)[0];
    const Matrix k = tt::arange<double>(n);
    const Matrix angles = tt::outer(k, k) * (2 * std::numbers::pi / static_cast<double>(n));
    const Matrix times_minus_i = tt::flip(x, 1) * Matrix({2}, {1, -1});
    const Matrix spectrum = tt::mm(tt::cos(angles), x) + tt::mm(tt::sin(angles), times_minus_i);
    CHECK(agree(fft::fft(x), spectrum));
    CHECK(agree(fft::ifft(spectrum), x));
    CHECK(agree(fft::irfft(fft::rfft(x, {.dim = 0}), {.n = n, .dim = 0}), x));
  }
}

// A direct sum would take 10^10 steps.
TEST_CASE("The FFT of a large prime length finds a pure tone") {
  constexpr std::int64_t n = 100003;
  const Matrix tone = tt::cos(tt::arange<double>(n) * (2 * std::numbers::pi * 5 / n));
  const Matrix peak = tt::zeros<double>({n / 2 + 1, 2});
  peak.mutable_data()[2 * 5] = n / 2.0;
  CHECK(agree(fft::rfft(tone), peak));
}

TEST_CASE("A real tensor is not taken for a complex one, nor the reverse") {
  CHECK_REFUSES(fft::fft(tt::ones({8})), "for a real one use fft::as_complex, or rfft");
  CHECK_REFUSES(fft::fftshift(tt::ones({8, 2})), "would swap its real and imaginary parts");
  CHECK_REFUSES(fft::rfft(tt::ones({8}), {.n = 0}), "must be positive");
  CHECK_REFUSES(fft::rfft(tt::ones({8}), {.norm = "unit"}), "norm is \"unit\"");
}

TEST_CASE("stft centres a short window in its frame") {
  expect_values(tt::hann_window(4), {4}, {0, 0.5, 1, 0.5});
  expect_values(tt::hann_window(1, false), {1}, {1});
  CHECK(tt::hann_window(5, false).at({2}) == 1);
  // The frames are [0, 1, 2, 0] and [0, 3, 4, 0], and each spectrum is halved.
  const tt::StftOptions<float> options{
      .hop_length = 2, .win_length = 2, .center = false, .normalized = true};
  expect_values(tt::stft(tt::arange<float>(6), 4, options), {3, 2, 2},
                {1.5, 0, 3.5, 0, -1, -0.5, -2, -1.5, 0.5, 0, 0.5, 0});
  CHECK_REFUSES(tt::stft(tt::ones({9}), 4, {.window = tt::hann_window(3)}), "the window is [3]");
}
