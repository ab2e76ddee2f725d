// What the oracle does not try of the element-wise ops: integers, methods, edges and bad input.
#include <cmath>
#include <cstdint>
#include <numbers>

#include "expect.hpp"

namespace tt = tinytensor;

TEST_CASE("Rounding and remainders of integers stay exact") {
  constexpr std::int64_t large = (std::int64_t{1} << 60) + 1;
  const tt::Tensor<std::int64_t> n({3}, {-7, 0, large});
  expect_values(n.floor(), {3}, {-7, 0, large});
  CHECK(n.round().data() != n.data());
  expect_values(n.sign(), {3}, {-1, 0, 1});
  expect_values(n % 4, {3}, {1, 0, 1});
  expect_values(n % -4, {3}, {-3, 0, -3});
  expect_values(n.fmod(4), {3}, {-3, 0, 1});
  expect_values(n.floor_divide(4), {3}, {-2, 0, large / 4});
  CHECK_REFUSES(n % 0, "divided by zero");
}

TEST_CASE("Functions of real numbers make floats of integers") {
  const auto n = tt::tensor({1, 8});
  expect_values(n.log2(), {2}, {0.0F, 3.0F});
  expect_values(n.reciprocal(), {2}, {1.0F, 0.125F});
  expect_values(n.true_divide(2), {2}, {0.5F, 4.0F});
  expect_values(n % 2.5, {2}, {1.0F, 0.5F});
  expect_values(n.isfinite(), {2}, {true, true});
}

TEST_CASE("Element-wise methods take their options in braces") {
  const auto x = tt::tensor({0.25, -1.5, NAN});
  expect_values(x.nan_to_num({.nan = 2.5}).round(), {3}, {0, -2, 2});
  expect_values(x.nan_to_num(14).round({.decimals = -1}), {3}, {0, 0, 10});
  CHECK(x.allclose(x + 0.01, {.atol = 0.1, .equal_nan = true}));
  CHECK(!x.allclose(x));
  CHECK(!x.equal(x));
}

TEST_CASE("polygamma has the known values at one half, on both sides of zero") {
  const auto halves = tt::tensor<double>({0.5, -0.5});
  const double at_half = std::pow(std::numbers::pi, 4);
  // A step down adds 3! / x^4.
  const auto wanted = tt::tensor<double>({at_half, at_half + 96});
  CHECK(tt::allclose(tt::polygamma(3, halves), wanted, {.rtol = 1e-14, .atol = 0}));
  CHECK_REFUSES(tt::polygamma(-1, halves), "n -1 must be");
}

TEST_CASE("binary_cross_entropy is finite at 0 and 1, and has a second derivative") {
  const auto ends = learnt({2}, {0, 1});
  const auto terms = tt::binary_cross_entropy(ends, tt::ones({2}), {.reduction = "none"});
  expect_values(terms, {2}, {100, 0});
  terms.sum().backward();
  expect_values(ends.grad(), {2}, {-1 / 1e-12F, 0});

  const auto p = learnt({1}, {0.5});
  const auto loss = tt::binary_cross_entropy(p, tt::full({1}, 0.25));
  // t / p^2 + (1 - t) / (1 - p)^2
  CHECK(tt::grad(tt::grad(loss, p, {.create_graph = true})[0], p)[0].item() == 4);
}

TEST_CASE("A variance below eps counts as eps, and keeps its gradient") {
  const auto var = learnt({1}, {0.25});
  const auto loss = tt::gaussian_nll_loss(tt::full({1}, 2), tt::zeros({1}), var, {.eps = 1});
  CHECK(loss.item() == 2);
  loss.backward();
  CHECK(var.grad().item() == -1.5);
}

TEST_CASE("Activations and losses name what is wrong with their arguments") {
  const auto x = tt::full({2, 3}, 0.5);
  CHECK_REFUSES(tt::glu(x), "must have an even size");
  CHECK_REFUSES(tt::celu(x, 0), "alpha cannot be 0");
  CHECK_REFUSES(tt::smooth_l1_loss(x, x, {.beta = -1}), "beta -1 cannot be negative");
  CHECK_REFUSES(tt::binary_cross_entropy(x * 3, x), "use binary_cross_entropy_with_logits");
  CHECK_REFUSES(tt::binary_cross_entropy(x, -x), "the target must be between 0 and 1");
  CHECK_REFUSES(tt::gaussian_nll_loss(x, x, -x), "var is negative");
}
