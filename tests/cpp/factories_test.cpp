// Tensors from written numbers, and random draws that follow other tensors.
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "expect.hpp"

namespace tt = tinytensor;

namespace {

template <class T, class X>
constexpr bool is_tensor_of = std::is_same_v<X, tt::Tensor<T>>;

}  // namespace

TEST_CASE("tensor takes its shape from the braces, and its type from the numbers") {
  expect_values(tt::tensor(3), {}, {3});
  expect_values(tt::tensor({3}), {1}, {3});
  expect_values(tt::tensor({}), {0}, {});
  expect_values(tt::tensor({{1.0}, {2.0}}), {2, 1}, {1, 2});
  expect_values(tt::tensor({{1, 2.5}, {3, 4}}), {2, 2}, {1, 2.5, 3, 4});
  expect_values(tt::tensor({{{{1, 2}}, {{3, 4}}}}), {1, 2, 1, 2}, {1, 2, 3, 4});
  expect_values(tt::tensor(std::vector<int>{4, 5}), {2}, {4, 5});
  STATIC_CHECK(is_tensor_of<std::int64_t, decltype(tt::tensor({{{1, 2}, {3, 4}}}))>);
  STATIC_CHECK(is_tensor_of<bool, decltype(tt::tensor({true, false}))>);
  STATIC_CHECK(is_tensor_of<float, decltype(tt::tensor({1.0, 2.0}))>);
  STATIC_CHECK(is_tensor_of<float, decltype(tt::tensor({1, 2.5}))>);
  CHECK(tt::tensor<double>({1, 0.1}).at({1}) == 0.1);
  CHECK_REFUSES(tt::tensor({{1, 2}, {3}}), "an item of shape [1] follows one of shape [2]");
  CHECK_REFUSES(tt::tensor<std::int64_t>({1.5}), "cannot hold 1.5");
}

// Each bound is five standard errors of 10,000 draws.
TEST_CASE("bernoulli, normal and randint_like have their distributions") {
  tt::Generator generator(1);
  const auto p = tt::tensor({0.0, 0.2, 1.0}).expand({10000, 3});

  const auto share = tt::bernoulli(p, generator).mean(0);
  CHECK(share.at({0}) == 0);
  CHECK(std::abs(share.at({1}) - 0.2) < 0.02);
  CHECK(share.at({2}) == 1);

  const auto drawn = tt::normal(3, p, generator);
  CHECK(tt::allclose(drawn.mean(0), tt::full({3}, 3), {.atol = 0.05}));
  CHECK(tt::allclose(drawn.std(0), p.select(0, 0), {.rtol = 0.036}));
  CHECK(std::abs(tt::normal(-1, 2, {10000}, generator).std().item() - 2) < 0.071);

  const auto dice = tt::randint_like(p, 1, 7, generator);
  CHECK((dice.equal(dice.floor()) && dice.min().item() == 1 && dice.max().item() == 6));

  CHECK_REFUSES(tt::bernoulli(p * 2), "between 0 and 1");
  CHECK_REFUSES(tt::normal(p, -1), "std cannot be negative");
}
