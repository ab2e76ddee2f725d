// Bool and integer operands promote as in PyTorch, and class templates default to float.
#include <cstdint>
#include <type_traits>

#include "expect.hpp"

namespace tt = tinytensor;
namespace nn = tt::nn;

namespace {

/// As `expect_values`, and the element type is `T`.
template <class T, class X>
void expect(const X& got, const std::vector<T>& values) {
  STATIC_CHECK(std::is_same_v<typename X::value_type, T>);
  CHECK(got.to_vector() == values);
}

template <class X>
constexpr bool in_float(const X& /*object*/) {
  return std::is_same_v<typename X::value_type, float>;
}

template <class A, class B>
concept Adds = requires(A a, B b) {
  a + b;
};

}  // namespace

TEST_CASE("the lower of bool, int64 and a floating-point type is cast to the higher") {
  const tt::Tensor<double> x({3}, {-1, 0.5, 2});
  const auto ids = tt::arange(3);
  const auto mask = x > 0;
  expect<double>(x * mask, {0, 0.5, 2});
  expect<double>(ids + x, {-1, 1.5, 4});
  expect<double>(x - ids, {-1, -0.5, 0});
  expect<double>(ids / x, {0, 2, 1});
  expect<double>(tt::maximum(ids, x), {0, 1, 2});
  expect<double>(tt::pow(x, ids), {1, 0.5, 4});
  expect<double>(tt::where(mask, ids, x), {-1, 1, 2});
  expect<std::int64_t>(ids * mask + mask, {0, 2, 3});
  expect<std::int64_t>(tt::sum(mask), {2});
  expect<bool>(ids > x, {true, true, false});
  expect<bool>(mask * (ids < 2), {false, true, false});
  expect<bool>(mask + (ids < 2), {true, true, true});
  STATIC_CHECK(Adds<tt::Tensor<float>, tt::Variable<bool>>);
  STATIC_CHECK(!Adds<tt::Tensor<float>, tt::Tensor<double>>);
}

TEST_CASE("a number of a higher kind gives int64 or float, and a quotient is float") {
  const auto ids = tt::arange(3);
  const auto mask = ids > 0;
  expect<float>(ids / 2, {0, 0.5, 1});
  expect<float>(ids * 0.5, {0, 0.5, 1});
  expect<float>(1.5 - ids, {1.5, 0.5, -0.5});
  expect<float>(mask.sum() / ids.max(), {1});
  expect<float>(tt::pow(4.0, ids), {1, 4, 16});
  expect<float>((ids * ids).sqrt(), {0, 1, 2});
  expect<float>(tt::where(mask, ids, 0.5), {0.5, 1, 2});
  expect<float>(tt::where(mask, 1, -0.5), {-0.5, 1, 1});
  expect<std::int64_t>(tt::where(mask, 1, -1), {-1, 1, 1});
  expect<std::int64_t>(2 * mask, {0, 2, 2});
  expect<bool>(ids < 0.5, {true, false, false});
  expect<bool>(0.5 == ids, {false, false, false});
  expect<bool>(mask == 0, {true, false, false});
  expect<bool>(mask != 2, {true, true, true});
}

TEST_CASE("a gradient passes a promoted operand by") {
  const auto x = learnt({3}, {-1, 2, 3});
  (x * (x > 0) * tt::arange(3)).sum().backward();
  expect<float>(x.grad(), {0, 1, 2});
}

TEST_CASE("a class template is float unless its arguments say otherwise") {
  const tt::Tensor x = tt::randn({2, 3});
  const tt::Tensor undefined;
  const tt::Variable w(x, true);
  const tt::Variable y = nn::Linear(3, 4)(x);
  CHECK((in_float(undefined) && in_float(w) && in_float(y) && in_float(tt::Tensor({2}, {1, 2}))));
  const nn::Sequential model(nn::Linear(3, 4, {.bias = false}), nn::ReLU(), nn::Dropout(0.1),
                             nn::LayerNorm({4}), nn::GELU(), nn::Softmax(1), nn::Flatten());
  CHECK(in_float(model));
  CHECK((in_float(nn::Conv2d(1, 1, 3, {.padding = 1})) && in_float(nn::Conv1d(1, 1, 3))));
  CHECK((in_float(nn::ConvTranspose2d(1, 1, 3)) && in_float(nn::Embedding(5, 2))));
  CHECK((in_float(nn::MaxPool2d(2)) && in_float(nn::AvgPool2d(2))));
  CHECK((in_float(nn::AdaptiveAvgPool2d(1)) && in_float(nn::ZeroPad2d(1))));
  CHECK((in_float(nn::BatchNorm2d(2)) && in_float(nn::GroupNorm(1, 2))));
  CHECK((in_float(nn::RMSNorm({2})) && in_float(nn::MultiheadAttention(4, 2))));
  CHECK((in_float(nn::LSTM(1, 2)) && in_float(nn::GRU(1, 2)) && in_float(nn::PReLU())));
  CHECK((in_float(nn::LeakyReLU(0.1)) && in_float(nn::Identity())));

  const tt::Variable precise(tt::randn<double>({2}), true);
  const tt::Variable same = precise;
  STATIC_CHECK(std::is_same_v<decltype(same), const tt::Variable<double>>);
  const nn::Linear<double> layer(1, 1);
  tt::optim::AdamW optimizer(layer.parameters(), {.lr = 0.1});
  STATIC_CHECK(std::is_same_v<decltype(optimizer), tt::optim::AdamW<double>>);
  const tt::optim::StepLR schedule(optimizer, {.step_size = 2});
  STATIC_CHECK(std::is_same_v<decltype(schedule), const tt::optim::StepLR<double>>);
  STATIC_CHECK(std::is_same_v<decltype(nn::Sequential(layer)), nn::Sequential<double>>);
}

TEST_CASE("advice on mistakes leaves a user's overloads for each type unambiguous") {
  static_assert(!std::is_convertible_v<tt::Tensor<float>, tt::Variable<double>>);
  struct Width {
    static int of(const tt::Variable<float>& /*x*/) { return 4; }
    static int of(const tt::Variable<double>& /*x*/) { return 8; }
  };
  CHECK(Width::of(tt::ones({})) == 4);
  CHECK(Width::of(tt::ones<double>({})) == 8);
}
