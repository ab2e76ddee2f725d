// The graph, the backward pass, custom ops, and what the basic ops do with hard or bad input.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <set>
#include <thread>

#include "expect.hpp"

namespace tt = tinytensor;
using Tensor = tt::Tensor<float>;
using Variable = tt::Variable<float>;

TEST_CASE("a broadcast gradient is summed back to its shape") {
  const Variable m = learnt({1, 1}, {3});
  tt::sum(Tensor({1, 2}, {1, 2}) * m).backward();
  expect_values(m.grad(), {1, 1}, {3});
}

TEST_CASE("every branch's gradient arrives") {
  const Variable x = learnt({}, {2});
  const Variable y = 3 * x;
  (2 * y + 5 * y).backward();
  CHECK(x.grad().item() == 21);
  x.zero_grad();
  (x * x * x).backward();
  CHECK(x.grad().item() == 12);
}

TEST_CASE("a graph 100,000 deep is walked and destroyed without recursion") {
  const Variable x = learnt({}, {1});
  {
    Variable y = x;
    for (int i = 0; i < 100'000; ++i) y = y + 1;
    y.backward();
    CHECK(y.item() == 100'001);
  }
  CHECK(x.grad().item() == 1);
}

TEST_CASE("gradients accumulate, and share no memory") {
  const Variable a = learnt({2}, {1, 2});
  const Variable b = learnt({2}, {3, 4});
  CHECK_FALSE(a.grad().defined());
  const Variable total = a + b;
  const Tensor seed({2}, {5, 6});
  total.backward(seed);
  CHECK(std::set{a.grad().data(), b.grad().data(), seed.data()}.size() == 3);
  tt::sum(total).backward();
  expect_values(a.grad(), {2}, {6, 7});
}

TEST_CASE("a gradient lies in memory as its leaf does") {
  const Variable weight(tt::randn({4, 3, 2, 2}), true);
  tt::sum(tt::conv2d(tt::randn({1, 3, 5, 5}), weight)).backward();
  CHECK(weight.grad().is_contiguous());
}

TEST_CASE("no-grad mode, detach and freezing cut the graph") {
  const Variable x = learnt({}, {2});
  {
    const tt::NoGradGuard guard;
    CHECK((x * 2).is_leaf());
    CHECK_REFUSES((x * 2).backward(), "nothing here needs a gradient");
  }
  CHECK((x * 2).op_type() == tt::OpType::mul);
  (x * x.detach()).backward();
  CHECK(x.grad().item() == 2);
  CHECK_FALSE((x.requires_grad_(false) * 2).requires_grad());
  static_assert(std::same_as<decltype(tt::exp(Tensor())), Tensor>);
  static_assert(std::same_as<decltype(Tensor() + x), Variable>);
}

TEST_CASE("a changed value is an error only if a rule needs it, and then no gradient is stored") {
  const Variable w = learnt({}, {2}).named("w");
  const Variable other = learnt({}, {3});
  const Variable sum = w + other;
  const Variable product = w * w + other;
  *w.value().mutable_data() = 5;
  CHECK_REFUSES(product.backward(), "\"w\" changed");
  CHECK_FALSE(other.grad().defined());
  CHECK(tt::is_grad_enabled());
  sum.backward();
  CHECK(w.grad().item() == 1);

  const Variable result = tt::exp(other);
  *result.value().mutable_data() = 0;
  CHECK_REFUSES(result.backward(), "the result of exp");
}

TEST_CASE("misuse of backward and grad is explained") {
  const Variable x = learnt({2}, {1, 2});
  CHECK_REFUSES((x * 2).backward(), "not a single element");
  CHECK_REFUSES((x * 2).backward(tt::ones({3})), "[3]");
  CHECK_REFUSES((x * 2).grad(), "not a leaf");
  CHECK_REFUSES(Variable() + x, "undefined");
  CHECK_REFUSES(tt::Variable<std::int64_t>(tt::arange(2), true), "int64");
}

TEST_CASE("separate graphs on separate threads give the same bits") {
  const auto run = [](std::vector<float>& out) {
    tt::Generator generator(3);
    const Variable w(tt::randn({96, 96}, generator), true);
    tt::sum(tt::tanh(tt::matmul(w, w))).backward();
    out = w.grad().to_vector();
  };
  std::vector<std::vector<float>> results(3);
  run(results[0]);
  const tt::NoGradGuard only_on_this_thread;
  std::thread one(run, std::ref(results[1]));
  std::thread two(run, std::ref(results[2]));
  one.join();
  two.join();
  CHECK((results[1] == results[0] && results[2] == results[0]));
}

TEST_CASE("graphs on separate threads may share a parameter") {
  const Variable w = learnt({}, {1});
  const auto run = [&] {
    for (int i = 0; i < 2000; ++i) (w * 3).backward();
  };
  std::thread other(run);
  run();
  other.join();
  CHECK(w.grad().item() == 12000);
}

TEST_CASE("softmax neither overflows nor underflows") {
  const auto large = tt::softmax(Tensor({2}, {89, 0}), 0).to_vector();
  CHECK((large[0] == 1 && large[1] >= 0 && large[1] < 1e-38));
  expect_values(tt::softmax(Tensor({2}, {-200, -200}), 0), {2}, {0.5, 0.5});
  expect_values(tt::log_softmax(Tensor({2}, {0, -200}), 0), {2}, {0, -200});
  CHECK(tt::cross_entropy(Tensor({1, 2}, {1000, 0}), tt::ones<std::int64_t>({1})).item() == 1000);
}

TEST_CASE("ties follow PyTorch") {
  const auto gradient = [](Variable (*op)(const Variable&)) {
    const Variable x(tt::ones({1, 2, 2}), true);
    op(x).backward();
    return x.grad().to_vector();
  };
  const std::vector<float> first{1, 0, 0, 0};
  const std::vector<float> shared(4, 0.25);
  CHECK(gradient([](const Variable& x) { return tt::max_pool2d(x, {.kernel_size = 2}); }) == first);
  CHECK(gradient([](const Variable& x) { return tt::max(tt::flatten(x), 0).values; }) == first);
  CHECK(gradient([](const Variable& x) { return tt::max(x); }) == shared);
  CHECK(gradient([](const Variable& x) { return tt::amax(x, {1, 2}); }) == shared);
  const auto [values, indices] = tt::max(learnt({2, 3}, {1, 7, 7, 9, 2, 9}), 1, true);
  expect_values(values, {2, 1}, {7, 9});
  expect_values(tt::Tensor<std::int64_t>(indices), {2, 1}, {1, 0});
}

TEST_CASE("a square weight is transposed") {
  expect_values(tt::linear(Tensor({2}, {1, 0}), Tensor({2, 2}, {1, 2, 3, 4})), {2}, {1, 3});
}

TEST_CASE("gelu is the exact one") {
  const auto y = tt::gelu(Tensor({2}, {1, -2.7F})).to_vector();
  CHECK(std::abs(y[0] - 0.8413447) < 2e-7);
  // PyTorch's float32 answer is itself 2.7e-7 from the true one; the tanh form is 4.7e-4 away.
  CHECK(std::abs(y[1] + 0.009360561) < 4e-7);
  CHECK(std::abs(y[1] + 1.35 * std::erfc(2.7 / std::sqrt(2))) < 1e-7);
}

TEST_CASE("gelu and its slope follow the normal distribution far into both tails") {
  const Variable x(tt::linspace(-16, 16, 3201), true);
  const Variable y = tt::gelu(x);
  tt::sum(y).backward();
  const auto inputs = x.to_vector(), values = y.to_vector(), slopes = x.grad().to_vector();
  double worst = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const double at = inputs[i];
    const double below = std::erfc(-at / std::numbers::sqrt2) / 2;
    const double density = std::exp(-at * at / 2) / std::sqrt(2 * std::numbers::pi);
    worst = std::max({worst, std::abs(values[i] - at * below) / std::max(std::abs(at), 1e-3),
                      std::abs(slopes[i] - below - at * density)});
  }
  CHECK(worst < 2 * std::numeric_limits<float>::epsilon());
  const auto far = tt::gelu(Tensor({3}, {-1e30F, 1e30F, NAN})).to_vector();
  CHECK((far[0] == 0 && far[1] == 1e30F && std::isnan(far[2])));
}

TEST_CASE("errors name the op, the shapes and the rule") {
  const Tensor x = tt::zeros({32, 784});
  const Tensor image = tt::zeros({1, 3, 4, 4});
  const Variable weight = Variable(tt::zeros({256, 400})).named("fc1.weight");
  CHECK_REFUSES(tt::linear(x, weight),
                "linear: input [32, 784] has 784 features, but weight \"fc1.weight\" [256, 400] "
                "expects 400");
  CHECK_REFUSES(x + tt::zeros({3}), "add: shapes [32, 784] and [3] do not broadcast");
  CHECK_REFUSES(tt::matmul(x, x), "784 columns, but [32, 784] has 32 rows");
  CHECK_REFUSES(tt::reshape(x, {5, -1}), "do not fit shape [5, -1]");
  CHECK_REFUSES(tt::permute(x, {0, 0}), "twice");
  CHECK_REFUSES(tt::sum(x, 2), "sum: dimension 2 is out of range for shape [32, 784]");
  CHECK_REFUSES(tt::select(x, 0, 32), "index 32 is out of range");
  CHECK_REFUSES(tt::max(tt::zeros({0})), "no element");
  CHECK_REFUSES(tt::gather(x, 0, tt::full<std::int64_t>({1, 1}, -1)), "gather: index -1");
  CHECK_REFUSES(tt::conv2d(image, tt::zeros({2, 4, 1, 1})), "3 channels");
  CHECK_REFUSES(tt::conv2d(image, tt::zeros({2, 3, 5, 5})), "does not fit");
  CHECK_REFUSES(tt::conv2d(image, tt::zeros({2, 3, 1, 1}), {.stride = 0}), "stride 0");
  CHECK_REFUSES(tt::max_pool2d(image, {.kernel_size = 2, .padding = 2}), "half of kernel size");
  CHECK_REFUSES(tt::cross_entropy(x, tt::full<std::int64_t>({32}, 784)), "label 784");
  CHECK_REFUSES(tt::nll_loss(x, tt::zeros<std::int64_t>({31})), "labels of shape [32], not [31]");
  CHECK_REFUSES(tt::mse_loss(tt::zeros({4, 1}), tt::zeros({4})), "same shape");
  CHECK_REFUSES(tt::mse_loss(x, x, {.reduction = "average"}), "\"average\"");
}

namespace {

tt::CustomOp<float> scale_op() {
  return {.name = "scale",
          .torch = "{0} * {1}",
          .forward =
              [](tt::Context<float>& context) {
                CHECK(context.input(0).is_contiguous());
                context.save(tt::cast<float>(context.input<std::int64_t>(1)));
                return context.input(0) * context.saved(0);
              },
          .backward =
              [](const tt::Context<float>& context, const Tensor& grad) {
                CHECK(grad.is_contiguous());
                return std::vector{grad * context.saved(0)};
              }};
}

}  // namespace

TEST_CASE("a custom op takes integer inputs and saved tensors, all contiguous") {
  const Variable x = learnt({2, 2}, {1, 2, 3, 4});
  const tt::Tensor<std::int64_t> factors({2}, {10, 100});
  const Variable y = scale_op()(tt::transpose(x, 0, 1), factors);
  expect_values(y, {2, 2}, {10, 300, 20, 400});
  tt::sum(y).backward();
  expect_values(x.grad(), {2, 2}, {10, 10, 100, 100});
  static_assert(std::same_as<decltype(scale_op()(x.value(), factors)), Tensor>);
}

TEST_CASE("a faulty custom op is named") {
  using Gradients = std::vector<Tensor>;
  const Variable x = learnt({2}, {1, 2});
  const auto factors = tt::arange(2);
  auto op = scale_op();
  const auto train = [&] { tt::sum(op(x, factors)).backward(); };

  op.backward = [](const auto&, const Tensor& grad) { return Gradients{grad, grad}; };
  CHECK_REFUSES(train(), "scale: backward returned 2 gradients");
  op.backward = [](const auto&, const Tensor&) { return Gradients{tt::zeros({3})}; };
  CHECK_REFUSES(train(), "backward of scale: the gradient for input 0 is [3]");
  op.backward = [](const auto& context, const Tensor&) { return Gradients{context.saved(1)}; };
  CHECK_REFUSES(train(), "scale: there is no saved tensor 1");
  op.backward = [](const auto&, const Tensor& grad) {
    *grad.mutable_data() = 7;
    return Gradients{grad};
  };
  CHECK_REFUSES(train(), "scale: the kernel wrote into the gradient");
  op.backward = nullptr;
  CHECK_REFUSES(train(), "there is no .backward");
  op.forward = [](tt::Context<float>& context) { return context.input(1); };
  CHECK_REFUSES(train(), "scale: input 1 holds int64, not float32");
  op.forward = [](tt::Context<float>& context) {
    static_cast<void>(context.input(0).mutable_data());
    return context.input(0);
  };
  CHECK_REFUSES(train(), "scale: the kernel wrote into input 0");
  expect_values(x, {2}, {1, 2});
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("a custom op may reuse its own buffers from call to call") {
  Tensor buffer = tt::empty({});
  const tt::CustomOp<float> square{
      .name = "square",
      .torch = "{0} * {0}",
      .forward =
          [&](tt::Context<float>& context) {
            const float x = context.input(0).item();
            *buffer.mutable_data() = x * x;
            context.save(buffer);
            return buffer;
          },
      .backward =
          [](const tt::Context<float>& context, const Tensor& grad) {
            return std::vector{grad * 2 * context.saved(0) / context.input(0)};
          }};
  const Variable x = learnt({}, {3});
  const Variable inner = square(x);
  square(inner).backward();
  CHECK(inner.item() == 9);
  CHECK(x.grad().item() == 108);
}

TEST_CASE("a float gradient can be differentiated through a part of the graph in double") {
  const Variable x = learnt({1, 2}, {1, 2});
  const tt::Tensor<double> weight({1, 2}, {3, -1});
  const auto y = tt::relu(tt::linear(tt::cast<double>(x), weight));
  const Variable first = tt::grad(tt::cast<float>(tt::sum(y * y)), x, {.create_graph = true})[0];
  expect_values(first.value(), {1, 2}, {6, -2});
  expect_values(tt::grad(tt::sum(first), x)[0].value(), {1, 2}, {12, -4});
}
