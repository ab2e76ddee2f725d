// The attention kernels agree with the formula written out in other ops, also over several blocks.
#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "expect.hpp"
#include "settings.hpp"

namespace tt = tinytensor;

namespace {

using Variable = tt::Variable<double>;
using tt::detail::Isa;

constexpr double infinity = std::numeric_limits<double>::infinity();

Variable random_leaf(const tt::Shape& shape) { return {tt::randn<double>(shape), true}; }

Variable weights_of(const Variable& query, const Variable& key, const Variable& bias) {
  const double scale = 1 / std::sqrt(static_cast<double>(query.size(-1)));
  return tt::softmax(tt::matmul(query, tt::transpose(key, -2, -1)) * scale + bias, -1);
}

Variable bias_of(const tt::Tensor<bool>& allowed) {
  return tt::where(allowed, tt::zeros<double>({}), -infinity);
}

/// The two agree, and so do their gradients.
void expect_same(const Variable& got, const Variable& wanted, const std::vector<Variable>& inputs) {
  REQUIRE(got.shape() == wanted.shape());
  CHECK(tt::amax(tt::abs(got - wanted)).item() < 1e-12);
  const auto upstream = tt::randn<double>(got.shape());
  for (const Variable& input : inputs) {
    const auto gradient = [&](const Variable& out) {
      return tt::grad(tt::sum(out * upstream), input)[0];
    };
    CHECK(tt::amax(tt::abs(gradient(got) - gradient(wanted))).item() < 1e-11);
  }
}

}  // namespace

TEST_CASE("Causal attention is right for any numbers of queries and keys") {
  const Settings settings;
  tt::detail::active_isa() =
      std::min(tt::detail::widest_isa(), GENERATE(Isa::portable, Isa::avx512));
  tt::set_num_threads(3);
  using Lengths = std::pair<std::int64_t, std::int64_t>;
  const auto [queries, keys] = GENERATE(Lengths{1, 9}, Lengths{97, 97}, Lengths{205, 70},
                                        Lengths{110, 270}, Lengths{1, 260});
  CAPTURE(queries, keys);
  const Variable query = random_leaf({2, queries, 5});
  const Variable key = random_leaf({2, keys, 5});
  const Variable value = random_leaf({2, keys, 3});
  const auto allowed = tt::unsqueeze(tt::arange(queries), 1) >= tt::arange(keys);
  expect_same(tt::scaled_dot_product_attention(query, key, value, {.is_causal = true}),
              tt::matmul(weights_of(query, key, bias_of(allowed)), value), {query, key, value});
}

TEST_CASE("Attention takes masks and broadcast heads over several blocks of queries") {
  // The gradient reads the weights of a few keys, and computes those of many again.
  const std::int64_t keys = GENERATE(21, 261);
  const Variable query = random_leaf({2, 1, 200, 4});
  const Variable key = random_leaf({2, keys, 4});
  const Variable value = random_leaf({keys, 3});
  const auto attend = [&](const auto& mask) {
    return tt::scaled_dot_product_attention(query, key, value, mask);
  };
  const Variable bias = random_leaf({200, keys});
  expect_same(attend(bias), tt::matmul(weights_of(query, key, bias), value),
              {query, key, value, bias});
  const Variable by_columns = random_leaf({2, keys, 200});
  const Variable strided = tt::transpose(by_columns, 1, 2);
  expect_same(attend(strided), tt::matmul(weights_of(query, key, strided), value), {by_columns});
  const auto allowed = (tt::randn({2, 1, 200, keys}) > 0) | (tt::arange(keys) == 7);
  expect_same(attend(allowed), tt::matmul(weights_of(query, key, bias_of(allowed)), value),
              {query, key, value});
}

TEST_CASE("Attention's gradient drops the weights that its result dropped") {
  const std::int64_t length = GENERATE(100, 260);
  const Variable query = random_leaf({2, length, 4});
  const Variable key = random_leaf({2, length, 4});
  const Variable value = random_leaf({2, length, 3});
  const auto attend = [&](const Variable& values) {
    tt::manual_seed(1);
    return tt::scaled_dot_product_attention(query, key, values,
                                            {.dropout_p = 0.25, .is_causal = true});
  };
  // With the identity for values, the result is the weights, and shows which were kept.
  const auto rows = tt::unsqueeze(tt::arange(length), 1);
  const auto kept = attend(tt::cast<double>(rows == tt::arange(length))).value() != 0;
  const Variable weights = weights_of(query, key, bias_of(rows >= tt::arange(length)));
  expect_same(attend(value), tt::matmul(weights * tt::cast<double>(kept) / 0.75, value),
              {query, key, value});
}
