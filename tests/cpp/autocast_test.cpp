// What surrounds the ops under an AutocastGuard. test_autocast.py compares the ops with PyTorch.
#include <catch2/generators/catch_generators.hpp>
#include <sstream>
#include <string>
#include <thread>
#include <tinytensor/autograd/any_variable.hpp>
#include <vector>

#include "expect.hpp"
#include "scratch_folder.hpp"

namespace tt = tinytensor;
using Tensor = tt::Tensor<float>;
using Variable = tt::Variable<float>;

namespace {

// Between 256 and 512, bfloat16 has only the even numbers: 257 becomes 256, and 259 becomes 260.
const std::vector<float> odd{257, 259};
const std::vector<float> rounded{256, 260};

/// `x` as a product under autocast gives it.
template <class X>
X lowered(const X& x) {
  const tt::AutocastGuard guard;
  return tt::linear(x, tt::eye(x.size(-1)));
}

Variable narrow_constant() { return lowered(Variable(Tensor({2}, odd))); }

}  // namespace

TEST_CASE("autocast guards nest, and belong to their thread") {
  const Variable x = learnt({1, 2}, odd);
  const auto type = [&] { return tt::matmul(x, tt::eye(2)).storage_type(); };
  {
    const tt::AutocastGuard guard;
    {
      const tt::AutocastGuard off(false);
      CHECK(!tt::is_autocast_enabled());
      CHECK(type() == "float32");
    }
    CHECK(tt::is_autocast_enabled());
    CHECK(type() == "bfloat16");
    std::string elsewhere;
    std::thread([&] { elsewhere = type(); }).join();
    CHECK(elsewhere == "float32");
    CHECK(tt::matmul(tt::cast<double>(x), tt::eye<double>(2)).at({0, 0}) == 257);
    CHECK_REFUSES(tt::matmul(x, x), "columns");
    CHECK(tt::is_autocast_enabled());
  }
  CHECK(type() == "float32");
}

TEST_CASE("a value that autocast stores narrow is read as float") {
  const Variable y = lowered(learnt({2}, odd));
  expect_values(y.value(), {2}, rounded);
  CHECK(y.at({-1}) == 260);
  CHECK(y[0].item() == 256);
  CHECK(y.detach().storage_type() == "bfloat16");
  CHECK(tt::cast<float>(y).storage_type() == "float32");
  CHECK(tt::cast<double>(y).to_vector() == std::vector<double>{256, 260});
  CHECK(tt::cast<tt::half>(y).at({1}) == 260);
  expect_values(tt::AnyVariable(y).as<float>(), {2}, rounded);
  std::ostringstream out;
  out << y;
  CHECK_THAT(out.str(), Catch::Matchers::ContainsSubstring("260") &&
                            Catch::Matchers::ContainsSubstring("stored=bfloat16"));
}

TEST_CASE("outside the guard, a narrow value promotes as in PyTorch") {
  const Variable y = narrow_constant();
  expect_values(y + 1, {2}, {256, 260});
  expect_values(y + tt::ones({}), {2}, {256, 260});
  expect_values(y + tt::ones({2}), {2}, {257, 261});
  expect_values(y == 257, {2}, {true, false});
  CHECK((y * (y > 258)).storage_type() == "bfloat16");
  CHECK((tt::arange(2) + y).storage_type() == "bfloat16");
  expect_values(tt::cat({y, Variable(tt::full({1}, 257))}), {3}, {256, 260, 257});
  CHECK(tt::cat({y, y}).storage_type() == "bfloat16");
  expect_values(tt::type_as(Variable(Tensor({2}, odd)), y), {2}, rounded);
}

TEST_CASE("autocast rounds Tensors, and Variables without a graph") {
  expect_values(lowered(Tensor({2}, odd)), {2}, rounded);
  const tt::AutocastGuard guard;
  // Rounded operands give 256 - 260, and a rounded result 256 + 1.
  const Tensor column({2, 1}, {1, -1});
  CHECK(tt::matmul(Tensor({2}, odd), column).item() == -4);
  CHECK(tt::matmul(Tensor({2}, {256, -1}), column).item() == 256);
  CHECK(tt::addmm(tt::ones({1}), Tensor({1, 2}, {256, 0}), column).item() == 256);
  const tt::NoGradGuard no_grad;
  const Variable y = tt::relu(lowered(learnt({2}, odd)));
  CHECK((y.is_leaf() && y.storage_type() == "bfloat16"));
}

TEST_CASE("a write to a narrow value reaches it, or throws") {
  const bool in_graph = GENERATE(false, true);
  const tt::detail::GradModeGuard mode(in_graph);
  Variable y = narrow_constant();
  y += tt::full({2}, 4.5);
  expect_values(y, {2}, {260, 264});
  y[0] = 257;
  expect_values(y, {2}, {256, 264});
  y[y > 260] = tt::full({1}, 259);
  expect_values(y, {2}, {256, 260});
  CHECK(y.storage_type() == "bfloat16");

  const Variable view = tt::select(y, 0, 1);
  tt::fill_(view, 3);
  tt::lerp_(y, tt::zeros({2}), 0.5);
  expect_values(y, {2}, {128, 1.5});
  const Tensor cache = tt::zeros({2, 2});
  cache[1] = y;
  expect_values(cache, {2, 2}, {0, 0, 128, 1.5});

  CHECK_REFUSES(y.value()[0] = 1, "would be lost");
  CHECK_REFUSES(y.value() = cache[0], "float copy");
  CHECK_REFUSES(y.value().mutable_data(), "float copy");
  Tensor alone = narrow_constant().value();
  alone += 1;
  expect_values(alone, {2}, {257, 261});
}

TEST_CASE("under autocast, a write to a view that had to copy throws") {
  const tt::NoGradGuard no_grad;
  const tt::AutocastGuard guard;
  const auto check = [](const auto& y) {
    const auto flat = tt::flatten(y);
    if (y.stride(-1) != 1) {
      CHECK_REFUSES(tt::fill_(flat, 3), "would be lost");
    } else {
      tt::fill_(flat, 3);
      CHECK(y.at({0, 0, 0, 0}) == 3);
    }
  };
  const Tensor images = tt::ones({2, 8, 6, 6});
  const Tensor filters = tt::ones({16, 8, 3, 3});
  check(tt::conv2d(images, filters));
  check(tt::relu(tt::conv2d(Variable(images), filters)));
  check(tt::cast<float>(tt::conv2d(Variable(images), filters)));
}

TEST_CASE("in-place methods chain on a narrow value, and carry its gradient") {
  const Variable w = learnt({2}, {-1, 2});
  Variable y = lowered(w).relu_().mul_(3);
  y.add_(tt::ones({2}));
  CHECK(y.storage_type() == "bfloat16");
  expect_values(y, {2}, {1, 7});
  tt::sum(y).backward();
  expect_values(w.grad(), {2}, {0, 3});
}

TEST_CASE("weights and their gradients stay float under autocast") {
  const Variable w = learnt({2}, {1, 2});
  const Variable y = lowered(w);
  y.retain_grad();
  std::vector<float> seen;
  y.register_hook([&](const Tensor& gradient) {
    seen = gradient.to_vector();
    return gradient * 2;
  });
  y.backward(Tensor({2}, odd));
  CHECK(seen == rounded);
  expect_values(y.grad(), {2}, {512, 520});
  expect_values(w.grad(), {2}, {512, 520});
  CHECK(w.storage_type() == "float32");

  const Variable leaf = narrow_constant().detach().requires_grad_();
  CHECK(leaf.storage_type() == "float32");
  tt::sum(leaf).backward();
  tt::optim::SGD<float>({leaf}, {.lr = 1}).step();
  expect_values(leaf, {2}, {255, 259});
}

TEST_CASE("backward is the same inside the guard, outside it, and with checkpoint") {
  const tt::nn::Sequential<float> model{tt::nn::Linear<float>(5, 7), tt::nn::Tanh<float>(),
                                        tt::nn::LayerNorm<float>(7), tt::nn::Linear<float>(7, 3)};
  const Variable x = tt::randn({4, 5});
  const auto gradient = [&](const Variable& loss) {
    return tt::grad(loss, model.parameters())[0].to_vector();
  };
  Variable plain;
  Variable rebuilt;
  std::vector<float> inside;
  {
    const tt::AutocastGuard guard;
    plain = tt::mse_loss(model(x), tt::ones({4, 3}));
    rebuilt = tt::mse_loss(tt::checkpoint(model, x), tt::ones({4, 3}));
    inside = gradient(plain);
  }
  CHECK(gradient(plain) == inside);
  CHECK(gradient(rebuilt) == inside);
  const Variable in_float = tt::mse_loss(tt::checkpoint(model, x), tt::ones({4, 3}));
  const std::vector<float> exact = gradient(in_float);
  CHECK(exact != inside);
  const tt::AutocastGuard guard;
  CHECK(gradient(in_float) == exact);
}

TEST_CASE("an autocast graph has second derivatives") {
  const Variable x = learnt({2}, {2, 3});
  const Variable y = lowered(x);
  const Variable slope = tt::grad(tt::sum(y * y * y), x, {.create_graph = true})[0];
  expect_values(slope, {2}, {12, 27});
  expect_values(tt::grad(tt::sum(slope), x)[0], {2}, {12, 18});
}

TEST_CASE("a CustomOp gets floats, and its kernel runs without autocast") {
  const tt::CustomOp<float> plus_one{
      .name = "plus_one",
      .torch = "{0} + 1",
      .forward = [](auto& call) { return tt::matmul(call.input(0) + 1, tt::eye(2)); },
      .backward = [](const auto& /*call*/,
                     const Tensor& grad) { return tt::InputGradients{grad}; }};
  const tt::CustomOp<void> clear{.name = "clear",
                                 .torch = "{0}.zero_()",
                                 .forward = [](auto& call) { tt::zero_(call.input(0)); },
                                 .updates = {0}};
  const Variable x = learnt({2}, odd);
  const tt::AutocastGuard guard;
  const Variable y = plus_one(lowered(x));
  expect_values(y, {2}, {257, 261});
  y.backward(Tensor({2}, odd));
  expect_values(x.grad(), {2}, rounded);
  const Variable state = narrow_constant();
  CHECK_REFUSES(clear(state), "it updates input 0");
  const tt::NoGradGuard no_grad;
  CHECK_REFUSES(clear(state), "float copy");
}

TEST_CASE("a module's hooks and buffers see floats under autocast") {
  struct Model : tt::nn::Module<float> {
    tt::nn::ReLU<float> relu = register_module("relu", tt::nn::ReLU<float>());
    Variable last = register_buffer("last", tt::zeros({2}));
  } model;
  model.relu.register_forward_hook([&](auto&, auto& inputs, auto&) { model.last = inputs[0]; });
  model.relu(narrow_constant());
  CHECK(model.last.storage_type() == "float32");
  expect_values(model.state_dict().get<float>("last"), {2}, rounded);
}

TEST_CASE("load_model reads a file as load_state_dict does") {
  const ScratchFolder folder;
  const auto path = folder.path / "model.safetensors";
  const Tensor weight({1, 2}, odd);
  tt::save_safetensors(path, {{"weight", weight}, {"bias", tt::full<tt::half>({1}, 3)}});
  const tt::nn::Linear<tt::bfloat16> narrow(2, 1);
  tt::load_model(narrow, path);
  expect_values(narrow.weight, {1, 2}, {256, 260});
  CHECK(narrow.bias.item() == 3);

  const tt::nn::Linear<float> other(2, 1, {.bias = false});
  const std::vector<float> before = other.weight.to_vector();
  CHECK_REFUSES(tt::load_model(other, path), "\"bias\" is unexpected");
  CHECK(other.weight.to_vector() == before);
  CHECK(tt::load_model(other, path, {.strict = false}).unexpected_keys.size() == 1);
  expect_values(other.weight, {1, 2}, odd);
  CHECK_REFUSES(tt::load_model(other, folder.path / "absent"), "absent");

  struct Tied : tt::nn::Module<float> {
    Variable a = register_parameter("a", tt::zeros({1, 2}));
    Variable b = register_parameter("b", a);
  } tied;
  tt::save_safetensors(path, {{"a", weight}, {"b", weight + 1}});
  CHECK_REFUSES(tt::load_model(tied, path), "is tied to");
  tt::save_safetensors(path, {{"a", weight}, {"b", weight.clone()}});
  tt::load_model(tied, path);
  expect_values(tied.b, {1, 2}, odd);
}
