// An argument means what it says: what could mean two things does not compile, and a number that an
// integer tensor cannot hold is refused.
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>

#include "expect.hpp"

namespace tt = tinytensor;

namespace {

using Reals = tt::Tensor<float>;
using Wholes = tt::Tensor<std::int64_t>;

// Whether a call compiles with `x` of that type. `mask` is a tensor of bools, and `at` of indices.
#define COMPILES(Type, ...)                                                    \
  []<class X>(X*) {                                                            \
    return requires(X x, tt::Tensor<bool> mask, Wholes at) { (__VA_ARGS__); }; \
  }(static_cast<std::add_pointer_t<Type>>(nullptr))
// The first call does not compile, and the second, which says what was meant, does.
#define ONLY_THE_SECOND(Type, refused, meant) \
  static_assert(!COMPILES(Type, refused) && COMPILES(Type, meant))

}  // namespace

TEST_CASE("empty braces are never a dimension, a count or false") {
  ONLY_THE_SECOND(Reals, (tt::topk(x, 1, {})), (tt::topk(x, 1, 0)));
  ONLY_THE_SECOND(Reals, (tt::topk(x, {})), (tt::topk(x, 1)));
  ONLY_THE_SECOND(Reals, (tt::topk(x, 1, -1, {})), (tt::topk(x, 1, -1, true)));
  ONLY_THE_SECOND(Reals, (tt::softmax(x, {})), (tt::softmax(x, -1)));
  ONLY_THE_SECOND(Reals, (tt::log_softmax(x, {})), (tt::log_softmax(x, {1})));
  ONLY_THE_SECOND(Reals, (tt::cumsum(x, {})), (tt::cumsum(x, std::size_t{1})));
  ONLY_THE_SECOND(Reals, (tt::max(x, {})), (tt::amax(x, {})));
  ONLY_THE_SECOND(Reals, (tt::min(x, {}, true)), (tt::argmin(x, {}, true)));
  ONLY_THE_SECOND(Reals, (tt::flatten(x, 1, {})), (tt::flatten(x, 1)));
  ONLY_THE_SECOND(Reals, (tt::squeeze(x, {})), (tt::squeeze(x, {0})));
  ONLY_THE_SECOND(Reals, (tt::unsqueeze(x, {})), (tt::unsqueeze(x, 0)));
  ONLY_THE_SECOND(Reals, (tt::transpose(x, {}, 1)), (tt::transpose(x, 0, 1)));
  ONLY_THE_SECOND(Reals, (tt::narrow(x, 0, 1, {})), (tt::slice(x, 0, 1, {})));
  ONLY_THE_SECOND(Reals, (tt::select(x, 0, {})), (tt::select(x, 0, 0)));
  ONLY_THE_SECOND(Reals, (tt::gather(x, {}, at)), (tt::gather(x, 0, at)));
  ONLY_THE_SECOND(Reals, (tt::index_select(x, {}, at)), (tt::index_select(x, 0, at)));
  ONLY_THE_SECOND(Reals, (tt::cat({x, x}, {})), (tt::cat({x, x}, 1)));
  ONLY_THE_SECOND(Reals, (tt::chunk(x, 2, {})), (tt::chunk(x, 2, 1)));
  ONLY_THE_SECOND(Reals, (tt::dropout(x, {})), (tt::dropout(x, {.p = 0.1})));
  ONLY_THE_SECOND(Reals, (tt::dropout(x, 0.1, {})), (tt::dropout(x, 0.1, false)));
  ONLY_THE_SECOND(Reals, (tt::adaptive_avg_pool2d(x, {})), (tt::adaptive_avg_pool2d(x, 1)));
  ONLY_THE_SECOND(Reals, (tt::adaptive_avg_pool2d(x, {{}, 3})),
                  (tt::adaptive_avg_pool2d(x, {2, 3})));
}

TEST_CASE("a dimension and a flag cannot stand for each other") {
  ONLY_THE_SECOND(Reals, (tt::sum(x, 0, 1)), (tt::sum(x, {0, 1})));
  ONLY_THE_SECOND(Reals, (tt::argmax(x, true)), (tt::argmax(x, std::optional<int>(1), true)));
  ONLY_THE_SECOND(Reals, (tt::max(x, true)), (tt::max(x, 1, true)));
  ONLY_THE_SECOND(Reals, (tt::softmax(x, 0.5)), (tt::softmax(x, x.dim() - 1)));
}

TEST_CASE("a list of numbers is never taken for options") {
  ONLY_THE_SECOND(Reals, (tt::avg_pool2d(x, {8, 1})), (tt::avg_pool2d(x, {.kernel_size = {8, 1}})));
  ONLY_THE_SECOND(Reals, (tt::max_pool2d(x, {8, 1})), (tt::max_pool2d(x, 8)));
  ONLY_THE_SECOND(Reals, (tt::conv2d(x, x, {1, 1})), (tt::conv2d(x, x, {.padding = {1, 1}})));
  ONLY_THE_SECOND(Reals, (tt::conv2d(x, x, x, {2, 2})), (tt::conv2d(x, x, x, {})));
  ONLY_THE_SECOND(Reals, (tt::conv1d(x, x, {1, 1})), (tt::conv1d(x, x, {.padding = "same"})));
  ONLY_THE_SECOND(Reals, (tt::conv_transpose2d(x, x, {2, 2})),
                  (tt::conv_transpose2d(x, x, {.stride = 2})));
  ONLY_THE_SECOND(Reals, (tt::var(x, {}, {0, 1})), (tt::var(x, {}, {.correction = 0})));
  ONLY_THE_SECOND(Reals, (tt::scaled_dot_product_attention(x, x, x, {true})),
                  (tt::scaled_dot_product_attention(x, x, x, {.is_causal = true})));
  ONLY_THE_SECOND(Reals, (tt::nn::Conv2d<typename X::value_type>(1, 1, 3, {2, 2})),
                  (tt::nn::Conv2d<typename X::value_type>(1, 1, {3, 1}, {.stride = 2})));
  ONLY_THE_SECOND(Reals, (tt::nn::AvgPool2d<typename X::value_type>({8, 1})),
                  (tt::nn::AvgPool2d<typename X::value_type>({.kernel_size = {8, 1}})));

  const Reals column = tt::reshape(tt::arange<float>(8), {1, 8, 1});
  expect_values(tt::avg_pool2d(column, {.kernel_size = {8, 1}}), {1, 1, 1}, {3.5});
}

TEST_CASE("a fraction is never truncated to suit an integer tensor") {
  ONLY_THE_SECOND(Wholes, (tt::clamp(x, 0.5)), (tt::clamp(tt::cast<float>(x), 0.5)));
  ONLY_THE_SECOND(Wholes, (tt::clamp(x, 0, INFINITY)), (tt::clamp(x, 0, {})));
  ONLY_THE_SECOND(Wholes, (tt::clamp(x, {}, std::optional(0.5))),
                  (tt::clamp(x, std::nullopt, std::optional(1))));
  ONLY_THE_SECOND(Wholes, (tt::masked_fill(x, mask, -INFINITY)), (tt::masked_fill(x, mask, -1)));
  ONLY_THE_SECOND(Wholes, (tt::fill_(x, 0.5)), (tt::fill_(x, 1)));
  ONLY_THE_SECOND(Wholes, (tt::pow(x, 2)), (tt::pow(x, 0.5)));

  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
  const Wholes x = tt::arange(3);
  expect_values(tt::clamp(x, 1, most), {3}, {1, 1, 2});
  expect_values(tt::clamp(x + (most - 2), {}, most - 1), {3}, {most - 2, most - 1, most - 1});
  expect_values(tt::clamp(tt::cast<float>(x), 0.5, INFINITY), {3}, {0.5, 1, 2});
}

TEST_CASE("a number that int64 cannot hold is refused") {
  const Wholes x = tt::arange(3);
  CHECK_REFUSES(tt::full<std::int64_t>({2}, INFINITY), "full: an int64 tensor cannot hold inf");
  CHECK_REFUSES(tt::full<std::int64_t>({2}, 0x1p63), "cannot hold");
  CHECK_REFUSES(tt::full_like(x, 0.5), "full_like: an int64 tensor cannot hold 0.5");
  CHECK_REFUSES(tt::pad(x, {1, 0}, {.value = NAN}), "pad: an int64 tensor cannot hold nan");
  CHECK_REFUSES(tt::arange<std::int64_t>(0, 2, 0.5), "arange: an int64 tensor cannot hold 0.5");
  CHECK_REFUSES(tt::clamp(x, 0, SIZE_MAX), "clamp: an int64 tensor cannot hold");
  CHECK_REFUSES(x < SIZE_MAX, "cannot hold 18446744073709551615");
  CHECK_REFUSES(tt::fill_(x, SIZE_MAX), "cannot hold");
  expect_values(tt::full<std::int64_t>({1}, 1e6), {1}, {1'000'000});
  expect_values(tt::pad(x, {1, 0}, {.value = -100}), {4}, {-100, 0, 1, 2});
}
