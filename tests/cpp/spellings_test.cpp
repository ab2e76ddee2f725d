// Spellings from everyday PyTorch scripts, on Tensors and on Variables.
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <vector>

#include "expect.hpp"

namespace tt = tinytensor;
using namespace tt::indexing;
using Floats = tt::Tensor<float>;
using Ids = tt::Tensor<std::int64_t>;
using Learnt = tt::Variable<float>;

namespace {

template <class Wanted, class X>
void expect_as(const X& got, const tt::Shape& shape,
               const std::vector<typename X::value_type>& values) {
  STATIC_CHECK(std::is_same_v<X, Wanted>);
  expect_values(got, shape, values);
}

/// `x` is [[1, 2, 3], [4, 5, 6]].
template <class X>
void check_questions(const X& x) {
  CHECK(x.size() == tt::Shape{2, 3});
  CHECK(x.t().stride(-1) == 3);
  CHECK(x.t().template tolist<2>() == std::vector<std::vector<float>>{{1, 4}, {2, 5}, {3, 6}});
  CHECK(x[1].tolist() == std::vector<float>{4, 5, 6});
  CHECK_REFUSES(x.tolist(), "tolist: shape [2, 3] needs tolist<2>()");
  CHECK(x.mean().template item<int>() == 3);
  const auto [top, bottom] = tt::unpack<2>(x);
  expect_as<X>(bottom - top, {3}, {3, 3, 3});
  CHECK_REFUSES(tt::unpack<3>(x), "unpack: ");
  expect_as<X>(x.clamp({.max = 2}), {2, 3}, {1, 2, 2, 2, 2, 2});
  expect_as<X>(tt::clamp(x, {.min = 4, .max = 5}), {2, 3}, {4, 4, 4, 4, 5, 5});
  expect_as<X>(tt::max(x, 7 - x), {2, 3}, {6, 5, 4, 4, 5, 6});
  expect_as<X>(x.min(7 - x), {2, 3}, {1, 2, 3, 3, 2, 1});
  expect_as<X>(x.topk(1, 1, true, true).values, {2, 1}, {3, 6});
  expect_as<X>(x.quantile(0.25, 1, false, {.interpolation = "higher"}), {2}, {2, 5});
  expect_as<Floats>(x.new_tensor({{1}, {2}}), {2, 1}, {1, 2});
  expect_as<Floats>(tt::arange(2).to(x), {2}, {0, 1});
  expect_as<Ids>(tt::full_like<std::int64_t>(x[0], 7), {3}, {7, 7, 7});
}

}  // namespace

TEST_CASE("a Tensor and a Variable answer the same questions") {
  const auto x = learnt({2, 3}, {1, 2, 3, 4, 5, 6});
  check_questions(x);
  check_questions(x.value());
}

TEST_CASE("cat and stack give the highest type in their list") {
  const auto x = learnt({2}, {0.5, 1.5});
  const Ids ids = tt::tensor({3, 4});
  const auto mask = tt::tensor({true, false});
  using Chosen = tt::Variable<std::int64_t>;
  expect_as<Floats>(tt::cat({ids, x.value(), mask}), {6}, {3, 4, 0.5, 1.5, 1, 0});
  expect_as<Ids>(tt::stack({mask, ids}, 1), {2, 2}, {1, 3, 0, 4});
  expect_as<Chosen>(tt::cat({ids, x.argmax(0, true)}), {3}, {3, 4, 1});
  expect_as<tt::Variable<bool>>(tt::cat({mask, x > 1}), {4}, {true, false, false, true});
  expect_as<tt::Variable<double>>(tt::cat({tt::ones<double>(1), x > 1}), {3}, {1, 0, 1});
  (tt::stack({x, ids}).prod(0)).sum().backward();
  expect_values(x.grad(), {2}, {3, 4});
}

TEST_CASE("products of integers are exact") {
  constexpr std::int64_t big = (std::int64_t{1} << 55) + 1;
  const Ids a({2, 2}, {big, 1, 2, 3});
  const Ids b({2, 3}, {1, 0, 2, 0, 1, -1});
  expect_values(tt::einsum("ij,jk", a, b), {2, 3}, {big, 1, 2 * big - 1, 2, 3, 1});
  expect_values(tt::einsum("bi,bi->b", {b, b}), {2}, {5, 2});
  expect_values(tt::einsum("ii", {a}), {}, {big + 3});
  expect_values(tt::inner(b[0], b[1]), {}, {-2});
  expect_as<Floats>(tt::outer(tt::arange(2), tt::tensor({0.5, 2.0})), {2, 2}, {0, 0, 0.5, 2});
}

TEST_CASE("a write casts a lower element type") {
  const auto done = tt::tensor({true, false});
  const Floats buffer = tt::zeros(3, 2);
  buffer[0] = done;
  buffer[1].copy_(tt::tensor({5, 6}));
  buffer[{2, tt::tensor({1})}] = tt::Variable(tt::tensor({7}));
  expect_values(buffer, {3, 2}, {1, 0, 5, 6, 0, 7});

  const auto mask = tt::zeros_like<bool>(buffer[0]);
  expect_values(mask.scatter(0, tt::tensor({1}), 1), {2}, {false, true});
  expect_values(done.masked_fill(done, 0), {2}, {false, false});
  expect_values(mask.index_fill(0, tt::tensor({0}), 2), {2}, {true, false});
  Ids ids = tt::tensor({5, -1});
  ids %= 3;
  expect_values(ids, {2}, {2, 2});
}

TEST_CASE("fresh zeros collect values that need a gradient") {
  const auto x = learnt({3}, {1, 2, 3});
  const Ids index = tt::tensor({1, 0, 1});
  const auto sums = tt::zeros(2).index_add_(0, index, x, {.alpha = 2});
  const auto tops = tt::ones(2).scatter_reduce_(0, index, -x, "amax", {.include_self = false});
  expect_as<Learnt>(sums, {2}, {4, 8});
  expect_as<Learnt>(tops, {2}, {-2, -1});
  (sums * tt::tensor({1, 10}) + tops).sum().backward();
  expect_values(x.grad(), {3}, {19, 1, 20});

  // A view is no fresh tensor: the write must reach its base, or throw.
  const Floats table = tt::zeros(2, 2);
  table[1].scatter_add_(0, index, x.detach());
  table[0].scatter_(0, index, x.value(), {.reduce = "add"});
  expect_values(table, {2, 2}, {2, 4, 2, 4});
  CHECK_REFUSES(table[0].scatter_add_(0, index, x), "would lose a gradient");
}

TEST_CASE("factories take a device, and sizes without braces") {
  const auto cpu = tt::Device::cpu();
  tt::Generator first(3);
  tt::Generator second(3);
  CHECK(tt::equal(tt::randn({2, 3}, cpu, first), tt::randn({2, 3}, second)));
  CHECK(tt::equal(tt::rand({4}, cpu, first), tt::rand({4}, second)));
  CHECK(tt::equal(tt::randint(2, 9, {5}, cpu, first), tt::randint(2, 9, {5}, second)));
  CHECK(tt::equal(tt::randint(9, {5}, cpu, first), tt::randint(0, 9, {5}, second)));
  CHECK(tt::equal(tt::randperm(9, cpu, first), tt::randperm(9, second)));
  CHECK(tt::equal(tt::randn_like<double>(tt::arange(3), first), tt::randn<double>({3}, second)));
  expect_as<Ids>(tt::arange(1, 6, 2, cpu), {3}, {1, 3, 5});
  expect_as<Floats>(tt::arange<float>(2, cpu), {2}, {0, 1});
  expect_as<Ids>(tt::ones<std::int64_t>(1, std::size_t{2}), {1, 2}, {1, 1});
  CHECK(tt::finfo(tt::zeros(1)).min == -0x1.fffffep127F);
  CHECK(tt::finfo<double>().eps == 0x1p-52);
  CHECK(tt::finfo<float>().tiny == 0x1p-126F);
}

TEST_CASE("an initialiser writes into a Tensor, and returns it") {
  const Floats weight = tt::zeros(2, 2);
  tt::nn::init::constant_(weight[1], 3);
  expect_values(weight, {2, 2}, {0, 0, 3, 3});
  const auto drawn = tt::nn::init::trunc_normal_(tt::zeros(50), {.a = 1, .b = 2});
  CHECK(((drawn >= 1) & (drawn <= 2)).all().item());
}

TEST_CASE("second names mean the same ops") {
  const Floats x = tt::tensor({1.0, 2.0, 4.0});
  expect_values(tt::greater(x, 2), {3}, {false, false, true});
  expect_values(tt::greater_equal(x, 2), {3}, {false, true, true});
  expect_values(tt::less(x, 2), {3}, {true, false, false});
  expect_values(tt::less_equal(x, 2), {3}, {true, true, false});
  expect_values(tt::not_equal(x, 2), {3}, {true, false, true});
  expect_values(tt::subtract(tt::multiply(x, x), tt::divide(4, x)), {3}, {-3, 2, 15});
  expect_values(tt::concat({x[None], x[None]}, 1), {1, 6}, {1, 2, 4, 1, 2, 4});
}

TEST_CASE("isin allows for NaN, infinity and an empty set") {
  constexpr float inf = std::numeric_limits<float>::infinity();
  const Floats x({4}, {3, NAN, inf, 2});
  expect_values(tt::isin(x, Floats({4}, {NAN, NAN, NAN, 3})), {4}, {true, false, false, false});
  expect_values(tt::isin(x, Floats({3}, {NAN, inf, 2})), {4}, {false, false, true, true});
  expect_values(tt::isin(tt::arange(2), tt::arange(0), {.invert = true}), {2}, {true, true});
}

TEST_CASE("gumbel_softmax draws each class with its probability") {
  tt::Generator generator(1);
  const auto logits = tt::tensor({0.1, 0.2, 0.7}).log().repeat(10'000, 1).requires_grad_();
  tt::Generator same = generator;
  const auto hard = tt::gumbel_softmax(logits, {.tau = 2, .hard = true}, generator);
  const auto soft = tt::gumbel_softmax(logits, {.tau = 2}, same);
  CHECK(tt::equal(hard.value(), tt::one_hot(soft.value().argmax(1), 3).to<float>()));
  // Four standard deviations of the mean of 10,000 draws are at most 0.02.
  CHECK((hard.mean(0) - tt::tensor({0.1, 0.2, 0.7})).abs().max().item() < 0.02);
  const auto slope = [&](const Learnt& y) { return tt::grad(y[{Slice(), 0}].sum(), logits)[0]; };
  CHECK(tt::equal(slope(hard), slope(soft)));
  const auto first = soft[{Slice(), 0}];
  CHECK(tt::allclose(slope(soft)[{Slice(), 0}], first * (1 - first) / 2, {.atol = 1e-6}));

  const Floats waits = tt::empty(10'000);
  waits.exponential_(4, generator);
  CHECK(std::abs(waits.mean().item() - 0.25) < 0.01);
  CHECK_REFUSES(waits.exponential_(0), "the rate 0 must be positive");
}

TEST_CASE("grad takes PyTorch's usual arguments") {
  const auto x = learnt({2}, {1, 2});
  const auto y = x.pow(3);
  const auto slope = tt::autograd::grad(
      y, x, {.grad_outputs = tt::ones_like(y), .retain_graph = true, .create_graph = true})[0];
  expect_values(tt::grad(slope, x, {.grad_outputs = x})[0], {2}, {6, 24});
}
