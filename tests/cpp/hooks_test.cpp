// Hooks on gradients and on modules, retain_grad, and visiting a model's modules.
#include <cstdint>
#include <memory>
#include <string>
#include <tinytensor.hpp>
#include <type_traits>
#include <vector>

#include "expect.hpp"

namespace tt = tinytensor;
namespace nn = tt::nn;

namespace {

using Tensor = tt::Tensor<float>;
using Variable = tt::Variable<float>;
using Linear = nn::Linear<float>;
using Names = std::vector<std::string>;

Linear doubling() {
  Linear layer(1, 1, {.bias = false});
  nn::init::constant_(layer.weight, 2);
  return layer;
}

struct Block : nn::Module<float> {
  Linear fc = register_module("fc", doubling());
  nn::ReLU<float> relu = register_module("relu", nn::ReLU<float>());
  float gain = 1;

  Variable operator()(const Variable& x) const { return relu(fc(x)) * gain; }
};

struct Net : nn::Module<float> {
  Block first = register_module("first", Block());
  nn::ModuleList<Block> blocks = register_module("blocks", nn::ModuleList<Block>(1));
  nn::Sequential<float> head =
      register_module("head", nn::Sequential<float>{doubling(), nn::Tanh<float>()});
};

Names paths_of(const std::vector<std::pair<std::string, nn::Module<float>&>>& modules) {
  Names paths;
  paths.reserve(modules.size());
  for (const auto& [path, module] : modules) paths.push_back(path);
  return paths;
}

}  // namespace

TEST_CASE("Hooks see a whole gradient in turn, and what they return goes on") {
  const Variable x = learnt({2}, {1, 2});
  const Variable h = x * 3;
  std::vector<float> seen;
  const tt::RemovableHandle twice = h.register_hook([](const Tensor& grad) { return grad * 2; });
  h.register_hook([&](const auto& grad) { seen = grad.to_vector(); });
  h.register_hook([](const Tensor&) { return Tensor(); });
  x.register_hook([](const Tensor& grad) { return grad + 1; });
  const Variable loss = tt::sum(h * h + h);
  loss.backward();
  CHECK(seen == std::vector<float>{14, 26});
  expect_values(x.grad(), {2}, {43, 79});
  expect_values(tt::grad(loss, x)[0], {2}, {43, 79});

  // A leaf's hook sees one pass's gradient, before that is added to grad().
  twice.remove();
  twice.remove();
  loss.backward();
  expect_values(x.grad(), {2}, {43 + 22, 79 + 40});
}

TEST_CASE("A hook outlives its Variable, also inside a checkpoint") {
  const Variable x = learnt({1}, {3});
  int calls = 0;
  const auto block = [&](const Variable& in) {
    const Variable square = in * in;
    square.register_hook([&](const Tensor& grad) {
      ++calls;
      return grad * 10;
    });
    return square * in;
  };
  tt::checkpoint(block, x).backward();
  CHECK(calls == 1);
  CHECK(x.grad().item() == 9 + 10 * 3 * 6);
}

TEST_CASE("A hook that writes to its gradient, or keeps it, touches no other") {
  const Variable a = learnt({2}, {1, 1});
  const Variable b = learnt({2}, {1, 1});
  const Variable c = learnt({2}, {1, -1});
  const Variable rectified = tt::relu(c);
  Tensor kept;
  a.register_hook([](const Tensor& grad) { tt::fill_(grad, 5); });
  b.register_hook([](const Tensor& grad) { tt::copy_(grad, grad * 2); });
  rectified.register_hook([&](const Tensor& grad) { kept = grad; });
  const Tensor seed = tt::ones({2});
  (a + b + rectified * 3).backward(seed);
  expect_values(a.grad(), {2}, {5, 5});
  expect_values(b.grad(), {2}, {2, 2});
  expect_values(c.grad(), {2}, {3, 0});
  expect_values(kept, {2}, {3, 3});
  expect_values(seed, {2}, {1, 1});
}

TEST_CASE("A hook may remove itself, which frees what it captured") {
  const Variable x = learnt({1}, {1});
  const auto calls = std::make_shared<int>(0);
  tt::RemovableHandle handle;
  handle = x.register_hook([&handle, calls](const Tensor&) {
    handle.remove();
    ++*calls;
  });
  (x * 2).backward();
  (x * 2).backward();
  CHECK(*calls == 1);
  CHECK(calls.use_count() == 1);
}

TEST_CASE("Only a hook on Variables may change a gradient that is differentiated again") {
  const Variable x = learnt({1}, {2});
  const Variable cube = x * x * x;
  x.register_hook([](const Tensor& grad) { return grad; });
  const auto handle = x.register_hook([](const Variable& grad) { return grad * 2; });
  const Variable slope = tt::grad(cube, x, {.create_graph = true})[0];
  CHECK(slope.item() == 24);
  handle.remove();
  CHECK(tt::grad(slope, x)[0].item() == 24);

  x.register_hook([](const Tensor& grad) { return grad * 2; });
  CHECK_REFUSES(tt::grad(cube, x, {.create_graph = true}), "let it take a Variable");
}

TEST_CASE("A hook that cannot work is refused, and no gradient is stored") {
  const Variable constant(tt::ones({1}));
  CHECK_REFUSES(constant.register_hook([](const Tensor&) {}), "does not need a gradient");
  CHECK_REFUSES(constant.retain_grad(), "does not need a gradient");

  const Variable x = learnt({2}, {1, 2});
  const Variable h = x * 2;
  h.retain_grad();
  x.register_hook([](const Tensor& grad) { return tt::sum(grad); });
  CHECK_REFUSES(tt::sum(h).backward(), "a hook returned []");
  CHECK(!x.grad().defined());
  CHECK(!h.grad().defined());
}

TEST_CASE("retain_grad keeps the gradient after the hooks, and accumulates it") {
  const Variable x = learnt({2}, {1, -2});
  const Variable h = tt::relu(x);
  CHECK_REFUSES(h.grad(), "call retain_grad()");
  h.retain_grad();
  x.retain_grad();
  CHECK((h.retains_grad() && !x.retains_grad()));
  h.register_hook([](const Tensor& grad) { return grad + 1; });
  const Variable loss = tt::sum(h * 3);
  loss.backward();
  expect_values(h.grad(), {2}, {4, 4});
  loss.backward();
  expect_values(h.grad(), {2}, {8, 8});
  expect_values(x.grad(), {2}, {8, 0});
  h.zero_grad();
  CHECK(!h.grad().defined());
}

TEST_CASE("A module's hooks replace its input and its output, in every copy") {
  const Linear layer = doubling();
  const nn::Sequential<float> model{layer, nn::ReLU<float>()};
  std::vector<float> seen;
  layer.register_forward_hook([](auto&...) {});
  const auto before =
      layer.register_forward_pre_hook([](auto&, auto& inputs) { return inputs[0] + 1; });
  const auto after = layer.register_forward_hook([&](auto& module, auto& inputs, auto& output) {
    CHECK(dynamic_cast<const Linear*>(&module) != nullptr);
    seen = {inputs[0].item(), output.item()};
    return output * 10;
  });
  const Variable x = learnt({1}, {3});
  const Variable y = model(x);
  CHECK(y.item() == 80);
  CHECK(seen == std::vector<float>{4, 8});
  y.backward();
  CHECK(x.grad().item() == 20);
  before.remove();
  CHECK(layer(x).item() == 60);
  after.remove();
  CHECK(model(x).item() == 6);
}

TEST_CASE("Hooks see indices, several inputs, and the output in a result") {
  const nn::Embedding<float> table(3, 1);
  tt::copy_(table.weight.value(), Tensor({3, 1}, {10, 20, 30}));
  table.register_forward_pre_hook([](auto&, nn::Inputs<float>& inputs) {
    CHECK_REFUSES(inputs[0], "input 0 holds int64");
    CHECK_REFUSES(inputs[1], "there is no input 1");
    static_assert(!std::is_assignable_v<decltype(inputs[0]), Variable>);
    inputs.set(0, inputs.get<std::int64_t>(0) + 1);
  });
  CHECK(table(tt::Tensor<std::int64_t>({1}, {1})).item() == 30);

  const auto count_inputs = [](auto&, auto& inputs, auto& output) {
    return tt::full_like(output, inputs.size());
  };
  const nn::MultiheadAttention<float> attention(1, 1);
  attention.register_forward_hook(count_inputs);
  const Variable x = tt::ones({1, 1});
  CHECK(attention(x, x, x).output.item() == 3);
}

TEST_CASE("A hook on a user's module fires, or is refused") {
  const auto negate = [](auto&, auto&, auto& output) { return -output; };
  CHECK_REFUSES(Block().register_forward_hook(negate), "would never fire");
  CHECK_REFUSES(Block().register_forward_pre_hook([](auto&...) {}), "would never fire");
  CHECK_REFUSES(nn::Module<float>(Block()).register_forward_hook(negate), "would never fire");

  struct Shifted : Linear {
    using Linear::Linear;
    Variable operator()(const Variable& x) const { return Linear::operator()(x) + 1; }
  };
  CHECK_REFUSES(Shifted(1, 1).register_forward_hook(negate), "would never fire");

  struct Square : nn::Module<float> {
    [[nodiscard]] bool runs_hooks() const override { return true; }
    Variable operator()(const Variable& x) const {
      return with_hooks(x, [](const Variable& in) { return in * in; });
    }
  };
  const Square square;
  square.register_forward_hook(negate);
  CHECK(square(tt::full({1}, 3)).item() == -9);
}

TEST_CASE("named_modules lists a parent before its children, and a shared module once") {
  Net net;
  CHECK(paths_of(net.named_modules()) == Names{"", "first", "first.fc", "first.relu", "blocks",
                                               "blocks.0", "blocks.0.fc", "blocks.0.relu", "head",
                                               "head.0", "head.1"});
  CHECK(paths_of(net.named_children()) == Names{"first", "blocks", "head"});
  CHECK(&net.children()[0] == &net.first);
  CHECK(&net.modules()[6] == &net.blocks[0].fc);
  CHECK_REFUSES(net.children()[3], "out of range");
  net.blocks[0].fc = net.first.fc;
  CHECK(net.modules().size() == 10);

  int calls = 0;
  for (auto& module : net.modules()) {
    if (module.runs_hooks()) module.register_forward_hook([&](auto&...) { ++calls; });
  }
  net.head(net.first(tt::ones({1})));
  CHECK(calls == 5);
}

TEST_CASE("apply visits children first, and the very objects that the model calls") {
  const Block original;
  Block copy = original;
  std::vector<const nn::ModuleBase*> order;
  copy.apply([&](auto& module) { order.push_back(&module); });
  CHECK(order == std::vector<const nn::ModuleBase*>{&copy.fc, &copy.relu, &copy});

  const nn::Sequential<float> model{Block(), doubling()};
  const Tensor one = tt::ones({1});
  model.apply([](Block& block) { block.gain = 10; });
  CHECK(model(one).item() == 40);
  model.apply(+[](const Linear& layer) { nn::init::constant_(layer.weight, 3); });
  CHECK(model(one).item() == 90);
  model.apply([](Linear& layer) { layer = doubling(); });
  CHECK(model(one).item() == 40);
  for (const Variable& weight : model.parameters()) CHECK(weight.item() == 2);
}

TEST_CASE("A submodule that no member holds is listed, but apply cannot have it by its class") {
  struct Careless : nn::Module<float> {
    Careless() { register_module("lost", Block()); }
  };
  const Careless model;
  CHECK(paths_of(model.named_modules()) == Names{"", "lost", "lost.fc", "lost.relu"});
  CHECK(model.children()[0].parameters().size() == 1);
  CHECK_REFUSES(model.apply([](Linear&) {}), "\"fc\" cannot be visited");
}
