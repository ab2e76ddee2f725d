// The layers' ops on inputs that broke other libraries, in-place writes, random ops, grad and
// gradcheck. Their values at large are compared with PyTorch's by the Python tests.
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <tinytensor/autograd/rebuild.hpp>
#include <vector>

#include "expect.hpp"

namespace {

namespace tt = tinytensor;
using Floats = tt::Tensor<float>;
using Wholes = tt::Tensor<std::int64_t>;
using Precise = tt::Variable<double>;

template <class X>
void expect_near(const X& got, const std::vector<double>& wanted, double within = 1e-6) {
  const auto values = got.to_vector();
  REQUIRE(values.size() == wanted.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    CAPTURE(i, values[i], wanted[i]);
    CHECK(std::abs(values[i] - wanted[i]) <= within);
  }
}

TEST_CASE("batch norm's running variance is unbiased") {
  const Floats mean = tt::zeros({1});
  const Floats variance = tt::ones({1});
  tt::batch_norm(Floats({2, 1}, {0, 2}), mean, variance, {}, {}, {.training = true});
  expect_near(mean, {0.1});
  expect_near(variance, {1.1});
}

TEST_CASE("only a successful training call changes the running statistics") {
  const Floats mean = tt::zeros({1});
  const Floats variance = tt::ones({1});
  const auto x = learnt({2, 1}, {0, 2});
  const auto evaluated = tt::batch_norm(x, mean, variance);
  CHECK_REFUSES(tt::batch_norm(x, mean, variance, tt::ones({2}), {}, {.training = true}),
                "needs a weight of shape [1], not [2]");
  CHECK_REFUSES(tt::batch_norm(tt::ones({1, 1}), mean, variance, {}, {}, {.training = true}),
                "one value for each channel");
  expect_values(mean, {1}, {0});

  const auto trained = tt::batch_norm(x, mean, variance, {}, {}, {.training = true});
  const tt::detail::NodePtr& node = tt::detail::node_of(trained);
  std::vector<tt::detail::NodePtr> inputs;
  for (const tt::detail::Edge& edge : node->inputs) inputs.push_back(hold(*edge.node));
  const auto effects = node->replay(inputs)->effects();
  REQUIRE(effects.size() == 2);
  expect_near(tt::detail::typed<float>(effects[1].after), {1.1});
  expect_near(variance, {1.1});

  // The earlier graph still has the statistics that it used.
  tt::sum(evaluated).backward();
  expect_near(x.grad(), {0.999995, 0.999995});
}

TEST_CASE("no variance cancels under a large mean") {
  const Floats x({1, 4}, {40000, 40001, 40002, 40003});
  const std::vector<double> standard{-1.341635, -0.4472118, 0.4472118, 1.341635};
  expect_near(tt::layer_norm(x, {4}), standard);
  expect_near(tt::group_norm(x, 1), standard);
  expect_near(tt::var(x), {5.0 / 3});
  // Enough rows for several blocks.
  const Floats column = tt::repeat(tt::transpose(x, 0, 1), {256, 1});
  expect_near(tt::narrow(tt::batch_norm(column, {}, {}, {}, {}, {.training = true}), 0, 0, 4),
              standard);
}

TEST_CASE("every norm puts its epsilon under the root") {
  const Floats x({1, 2}, {0.001F, -0.001F});
  const std::vector<double> wanted{0.3015114, -0.3015114};
  expect_near(tt::rms_norm(tt::abs(x), {2}, {}, {.eps = 1e-5}), {0.3015114, 0.3015114});
  expect_near(tt::layer_norm(x, {2}), wanted);
  expect_near(tt::group_norm(x, 1), wanted);
  expect_near(tt::batch_norm(tt::transpose(x, 0, 1), {}, {}, {}, {}, {.training = true}), wanted);
}

TEST_CASE("a fully masked attention row gives zero, and so do its gradients") {
  const auto x = learnt({1, 1}, {1});
  const auto by_bool = tt::scaled_dot_product_attention(x, x, x, tt::zeros<bool>({1}));
  const auto by_number = tt::scaled_dot_product_attention(
      x, x, x, tt::full({1}, -std::numeric_limits<float>::infinity()));
  expect_values(by_bool, {1, 1}, {0});
  expect_values(by_number, {1, 1}, {0});
  (by_bool + by_number).backward();
  expect_values(x.grad(), {1, 1}, {0});
}

TEST_CASE("attention's result is row-major, however its heads lie") {
  const auto heads = tt::transpose(tt::ones({2, 5, 3, 4}), 1, 2);
  CHECK(tt::scaled_dot_product_attention(heads, heads, heads).is_contiguous());
}

TEST_CASE("a transposed convolution does not swap stride and dilation") {
  const auto x = learnt({1, 1, 2, 2}, {1, 1, 1, 1});
  const auto weight = learnt({1, 1, 2, 2}, {1, 2, 3, 4});
  const auto y = tt::conv_transpose2d(x, weight, {.stride = 2});
  expect_values(y, {1, 1, 4, 4}, {1, 2, 1, 2, 3, 4, 3, 4, 1, 2, 1, 2, 3, 4, 3, 4});
  tt::sum(y).backward();
  expect_values(x.grad(), {1, 1, 2, 2}, {10, 10, 10, 10});
  expect_values(weight.grad(), {1, 1, 2, 2}, {4, 4, 4, 4});
}

TEST_CASE("layers keep channels-last memory") {
  const Floats x = tt::permute(tt::randn({2, 5, 6, 4}), {0, 3, 1, 2});
  for (const Floats& y :
       {tt::batch_norm(x, tt::zeros({4}), tt::ones({4})), tt::group_norm(x, 2, tt::ones({4})),
        tt::avg_pool2d(x, {.kernel_size = 2}), tt::cat({x, x}, 1), tt::pad(x, {1, 1, 1, 1}),
        tt::pad(x, {1, 1, 1, 1}, {.mode = "reflect"}), tt::dropout(x), tt::flip(x, 3),
        tt::prelu(x, tt::ones({4}))}) {
    CHECK(tt::permute(y, {0, 2, 3, 1}).is_contiguous());
  }
}

TEST_CASE("the norms give the same bits on any number of threads") {
  tt::Generator generator(1);
  const Floats values = tt::randn({3000, 70}, generator);
  const auto run = [&](int threads) {
    tt::set_num_threads(threads);
    const tt::Variable<float> x(values, true);
    const tt::Variable<float> gain(tt::ones({70}), true);
    const auto y = tt::batch_norm(x, {}, {}, gain, gain, {.training = true});
    tt::layer_norm(y, {70}, gain, gain).backward(values);
    return tt::cat({tt::flatten(x.grad()), gain.grad()}).to_vector();
  };
  const int before = tt::get_num_threads();
  const bool same = run(1) == run(3);
  tt::set_num_threads(before);
  CHECK(same);
}

TEST_CASE("integers and masks have their ops too") {
  const Wholes x({4}, {7, -7, 6, -6});
  expect_values(tt::div(x, 2, {.rounding_mode = "floor"}), {4}, {3, -4, 3, -3});
  expect_values(tt::div(x, -2, {.rounding_mode = "floor"}), {4}, {-4, 3, -3, 3});
  expect_values(tt::div(x, -2, {.rounding_mode = "trunc"}), {4}, {-3, 3, -3, 3});
  expect_values(tt::div(x, -1, {.rounding_mode = "floor"}), {4}, {-7, 7, -6, 6});
  CHECK_REFUSES(tt::div(x, 0, {.rounding_mode = "floor"}), "divided by zero");
  CHECK_REFUSES(tt::add(x, x, {.alpha = 0.5}), "whole number");
  expect_values(tt::cumsum(x > 0, 0), {4}, {1, 1, 2, 2});
  expect_values(tt::tril(tt::ones<bool>({2, 2})), {2, 2}, {true, false, true, true});
  expect_values(tt::topk(Wholes({4}, {1, 5, 5, 1}), 3).indices, {3}, {1, 2, 0});
}

TEST_CASE("cumprod of integers wraps around") {
  expect_values(tt::cumprod(Wholes({2, 2}, {7, -7, 6, -6}), 0), {2, 2}, {7, -7, 42, 42});
  constexpr std::int64_t large = (std::int64_t{1} << 32) + 1;
  expect_values(tt::cumprod(Wholes({2}, {large, large}), 0), {2}, {large, 2 * large - 1});
  CHECK_REFUSES(tt::cumprod(Wholes({2}, {1, 2}), 1), "cumprod");
}

TEST_CASE("cumprod has a gradient at a zero, and none behind it") {
  const auto x = learnt({5}, {2, 0, 3, 0, 5});
  tt::sum(tt::cumprod(x, 0)).backward();
  expect_values(x.grad(), {5}, {1, 8, 0, 0, 0});

  // The product of the twos alone overflows even double.
  const tt::Variable<float> y(tt::cat({tt::zeros({2}), tt::ones({2000}) * 2}), true);
  tt::sum(tt::cumprod(y, 0)).backward();
  CHECK(tt::sum(tt::abs(y.grad())).item() == 1);
}

TEST_CASE("a list may mix Tensors and Variables") {
  const auto x = learnt({1}, {2});
  const auto joined = tt::cat({tt::ones({2}), x, x});
  expect_values(joined, {4}, {1, 1, 2, 2});
  tt::sum(joined).backward();
  expect_values(x.grad(), {1}, {2});
}

TEST_CASE("the layers' errors name the op, the shapes and the rule") {
  const Floats x = tt::ones({2, 3});
  CHECK_REFUSES(tt::layer_norm(x, {2}),
                "layer_norm: input [2, 3] must end in normalized_shape [2]");
  CHECK_REFUSES(tt::batch_norm(x, {}, {}), "running_mean and running_var");
  CHECK_REFUSES(tt::embedding(Wholes({1}, {2}), x), "embedding: index 2 is out of range");
  CHECK_REFUSES(tt::index_select(x, 1, Wholes({1}, {-1})), "index -1 is out of range");
  CHECK_REFUSES(tt::stack({x, tt::ones({3})}), "stack: tensor 1 has shape [3]");
  CHECK_REFUSES(tt::split(x, {1, 1}, 1), "the sizes add up to 2");
  CHECK_REFUSES(tt::dropout(x, 1.5), "between 0 and 1");
  CHECK_REFUSES(tt::topk(x, 4), "cannot take 4 elements");
  CHECK_REFUSES(tt::pad(x, {3, 0}, {.mode = "reflect"}), "too small for reflect padding");
  CHECK_REFUSES(tt::pad(x, {1}), "not a pair");
  CHECK_REFUSES(tt::conv1d(x, tt::ones({1, 2, 2}), {.padding = "full"}), R"("valid" or "same")");
  CHECK_REFUSES(tt::conv1d(x, tt::ones({1, 2, 2}), {.stride = 2, .padding = "same"}),
                "stride of 1");
  CHECK_REFUSES(tt::scaled_dot_product_attention(x, x, tt::ones({3, 3})), "must be as long");
  CHECK_REFUSES(tt::scaled_dot_product_attention(x, x, x, tt::ones({3, 2, 2})),
                "does not broadcast to the weights");
}

TEST_CASE("dropout repeats from a seed, drops its share, and keeps the mean") {
  tt::Generator first(7);
  tt::Generator second(7);
  const Floats x = tt::ones({10000});
  const std::uint64_t offset = tt::default_generator().offset();
  const Floats y = tt::dropout(x, {.p = 0.2}, first);
  CHECK(y.to_vector() == tt::dropout(x, 0.2, true, second).to_vector());
  CHECK(y.to_vector() != tt::dropout(x, 0.2, true, second).to_vector());
  CHECK(tt::default_generator().offset() == offset);
  CHECK(tt::max(y).item() == 1.25F);
  // Four standard deviations.
  expect_near(tt::sum(y == 0), {2000}, 160);
}

TEST_CASE("multinomial draws in proportion, and never a weight of zero before the others") {
  tt::Generator generator(3);
  const Floats weights({4}, {0, 1, 3, 0});
  const Wholes repeated = tt::multinomial(weights, 10000, true, generator);
  const Wholes distinct = tt::multinomial(tt::expand(weights, {10000, 4}), 2, false, generator);
  CHECK(tt::sum(tt::sum(distinct, 1) != 3).item() == 0);
  for (const Wholes& draws : {repeated, tt::select(distinct, 1, 0)}) {
    CHECK(tt::sum((draws == 1) | (draws == 2)).item() == 10000);
    expect_near(tt::sum(draws == 1), {2500}, 175);
  }
  expect_values(tt::multinomial(Floats({2, 2}, {1, 0, 0, 1}), 2, true), {2, 2}, {0, 0, 1, 1});
  CHECK_REFUSES(tt::multinomial(weights, 5), "without replacement");
  CHECK_REFUSES(tt::multinomial(weights, 0), "cannot draw 0");
  CHECK_REFUSES(tt::multinomial(weights - 1, 1), "not negative");
  CHECK_REFUSES(tt::multinomial(weights / 0, 1), "must be finite");
  CHECK_REFUSES(tt::multinomial(weights * 0, 1), "all zero");
}

TEST_CASE("in-place writes broadcast, allow overlap, and go through views") {
  const Floats x = tt::arange<float>(6);
  tt::copy_(tt::slice(x, 0, 1), tt::slice(x, 0, 0, 5));
  expect_values(x, {6}, {0, 0, 1, 2, 3, 4});
  tt::fill_(tt::slice(x, 0, {}, {}, 2), 9);
  expect_values(x, {6}, {9, 0, 9, 2, 9, 4});
  tt::lerp_(x, tt::ones({1}), 0.25);
  expect_values(x, {6}, {7, 0.25, 7, 1.75, 7, 3.25});
  tt::lerp_(x, tt::full({}, 1e-20), 1);
  CHECK(x.at({0}) == 1e-20F);

  std::vector<float> memory{1, 2, 3, 4};
  tt::copy_(tt::from_blob(memory.data(), {2, 2}), tt::from_blob(memory.data(), {2, 2}, {1, 2}));
  CHECK(memory == std::vector<float>{1, 3, 2, 4});
  CHECK_REFUSES(tt::copy_(x, tt::ones({2, 6})), "does not broadcast to target [6]");
  CHECK_REFUSES(tt::fill_(tt::expand(x, {2, 6}), 0), "share memory");
}

TEST_CASE("an in-place write never loses a gradient silently") {
  const auto w = learnt({1}, {2}).named("w");
  const auto loss = w * w;
  CHECK_REFUSES(tt::copy_(w, tt::ones({1})), R"("w" needs a gradient)");
  CHECK_REFUSES(tt::copy_(tt::ones({1}), w), R"("w" needs a gradient)");
  {
    const tt::NoGradGuard guard;
    tt::copy_(w, tt::ones({1}));
  }
  CHECK(w.item() == 1);
  CHECK_REFUSES(loss.backward(), R"("w" changed after it was used)");
}

TEST_CASE("grad reaches any node, to any order, and stores nothing") {
  const auto x = learnt({}, {2});
  const auto square = x * x;
  const auto y = square * x;
  const auto first = tt::grad(y, {x, square}, {.create_graph = true});
  CHECK(first[0].item() == 12);
  CHECK(first[1].item() == 2);
  const auto second = tt::grad(first[0], x, {.create_graph = true})[0];
  CHECK(second.item() == 12);
  CHECK(tt::grad(second, x)[0].item() == 6);
  CHECK(tt::grad({y, square}, x, {.grad_outputs = {tt::full({}, 2), tt::full({}, 10)}})[0].item() ==
        64);
  CHECK_FALSE(x.grad().defined());

  const auto other = learnt({2}, {1, 1});
  CHECK_FALSE(tt::grad(y, other, {.allow_unused = true})[0].defined());
  CHECK_REFUSES(tt::grad(y, other), "do not depend on input 0");
  CHECK_REFUSES(tt::grad(other * 2, other), "not a single element");
  CHECK_REFUSES(tt::grad(tt::grad(y, x)[0], x), "create_graph");
}

TEST_CASE("grad runs no rule that its inputs do not need") {
  const auto x = learnt({}, {2});
  const auto w = learnt({}, {3});
  const auto y = w * w + x;
  tt::fill_(w.value(), 0);
  CHECK(tt::grad(y, x)[0].item() == 1);
}

tt::CustomOp<double> doubling(double slope) {
  return {
      .name = "doubling",
      .torch = "2 * {0}",
      .forward = [](tt::Context<double>& context) { return context.input(0) * 2; },
      .backward = [slope](const tt::Context<double>& /*context*/,
                          const tt::Tensor<double>& grad) { return std::vector{grad * slope}; }};
}

TEST_CASE("gradcheck passes a right rule, and says where a wrong one is wrong") {
  const Precise x(tt::Tensor<double>({2, 2}, {1, -2, 3, 0.5}), true);
  CHECK(tt::gradcheck(doubling(2), x));
  CHECK(tt::gradcheck([](const Precise& a, const Precise& b) { return a * b * b; }, {x, x}));
  CHECK(tt::gradcheck([](const std::vector<Precise>& all) { return all[0] * all[1]; },
                      {x.value(), x}));
  CHECK_FALSE(x.grad().defined());

  CHECK_REFUSES(tt::gradcheck(doubling(2.5), x),
                "output element [0, 0] for element [0, 0] of input 0 is 2.5 by backward");
  CHECK_FALSE(tt::gradcheck(doubling(2.5), x, {.raise_exception = false}));
  CHECK_REFUSES(tt::gradcheck([](const Precise& a) { return a.detach(); }, x), "is 0 by backward");
  CHECK_REFUSES(tt::gradcheck(doubling(2), {x.value()}), "nothing to check");
  CHECK_REFUSES(tt::gradcheck(doubling(2), {x, x, x, x, x, x, x, x, x}), "called with 9 inputs");
}

TEST_CASE("a second derivative that a kernel lacks is an error") {
  const Precise x(tt::ones<double>({}), true);
  const Precise slope = tt::grad(doubling(2)(x) * x, x, {.create_graph = true})[0];
  CHECK_REFUSES(slope.backward(), "doubling: its second derivative is not supported");
}

}  // namespace
