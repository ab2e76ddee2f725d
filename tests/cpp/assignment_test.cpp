// Assigning to views, gradients, parameters and submodules, and copying and moving modules.
#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "expect.hpp"

namespace tt = tinytensor;
namespace nn = tt::nn;

namespace {

using Tensor = tt::Tensor<float>;
using Variable = tt::Variable<float>;
using Linear = nn::Linear<float>;
using Sequential = nn::Sequential<float>;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;

Variable number(float value) { return learnt({1, 1}, {value}); }

/// Multiplies by `factor`.
Linear times(float factor) {
  Linear layer(1, 1, {.bias = false});
  layer.weight.value() = factor;
  return layer;
}

struct Net : nn::Module<float> {
  Linear fc = register_module("fc", times(2));
  Variable gain = register_parameter("gain", tt::full({1, 1}, 3));
  Variable operator()(const Variable& x) const { return fc(x) * gain; }
};

/// Keeps its members in containers, and fills them in each of the usual ways.
struct Stack : nn::Module<float> {
  std::vector<Variable> gains{register_parameter("a", tt::full({1, 1}, 2))};
  std::vector<Linear> layers;
  std::optional<Linear> last;

  Stack() {
    const Variable local = register_parameter("b", tt::full({1, 1}, 3));
    gains.push_back(local);
    for (const char* name : {"c", "d", "e"}) layers.push_back(register_module(name, times(1)));
    last = register_module("last", times(5));
  }

  Variable operator()(Variable x) const {
    for (const Variable& gain : gains) x = x * gain;
    for (const Linear& layer : layers) x = layer(x);
    return last ? (*last)(x) : x;
  }
};

/// Every model here multiplies by all its parameters. So that product must be what the forward
/// pass, `parameters()` and `state_dict()` each give.
template <class Model>
void expect_product(const Model& model, float expected) {
  CHECK(model(tt::ones({1, 1})).item() == expected);
  float listed = 1;
  for (const Variable& parameter : model.parameters()) listed *= parameter.item();
  CHECK(listed == expected);
  float saved = 1;
  const tt::StateDict state = model.state_dict();
  for (const std::string& name : state.names()) saved *= state.get(name).item();
  CHECK(saved == expected);
}

}  // namespace

TEST_CASE("assigning to a temporary view copies into it") {
  const Tensor cache = tt::zeros({3, 2});
  tt::slice(cache, 0, 0, 2) = Tensor({2}, {1, 2});
  tt::select(cache, 0, 2) = 7;
  expect_values(cache, {3, 2}, {1, 2, 1, 2, 7, 7});
  tt::slice(cache, 0, 1) = tt::slice(cache, 0, 0, 2);
  tt::select(tt::transpose(cache, 0, 1), 0, 0) = Variable(tt::full({3}, 4));
  expect_values(cache, {3, 2}, {4, 2, 4, 2, 4, 2});

  const Variable held(tt::zeros({2}));
  tt::select(held, 0, 0) = tt::ones({});
  tt::select(held, 0, 1) = tt::select(held, 0, 0) + 1;
  expect_values(held, {2}, {1, 2});

  Floats memory(2);
  tt::from_blob(memory.data(), {2}) = held;
  CHECK(memory == Floats{1, 2});
}

TEST_CASE("assigning to grad() and value() copies") {
  const Variable w = learnt({2}, {1, 2});
  CHECK_REFUSES(w.grad() = tt::ones({2}), "before backward()");
  const Variable loss = tt::sum(w * w);
  loss.backward();
  w.grad() = w.grad() * 0.5F;
  expect_values(w.grad(), {2}, {1, 2});
  CHECK_REFUSES(w.grad() = Tensor(), "zero_grad()");
  CHECK_REFUSES(w.value() = tt::ones({3}), "assignment");
  w.value() = w.value() - 3 * w.grad();
  expect_values(w, {2}, {-2, -4});
  CHECK_REFUSES(loss.backward(), "changed after it was used");
}

TEST_CASE("an assignment that would lose values or a gradient throws") {
  const Tensor a = tt::ones({2, 2});
  const Variable w = learnt({2}, {1, 2});
  const Variable constant(tt::ones({2}));
  CHECK_REFUSES((a + a) = a, "no view");
  CHECK_REFUSES(a.clone() = 0, "no view");
  CHECK_REFUSES(tt::reshape(tt::transpose(a, 0, 1), {4}) = 0, "no view");
  CHECK_REFUSES(tt::index_select(a, 0, tt::arange(1)) = 0, "no view");
  CHECK_REFUSES(tt::exp(constant) = constant, "no view");
  CHECK_REFUSES(tt::expand(a, {3, 2, 2}) = 0, "share memory");
  CHECK_REFUSES(tt::select(w, 0, 0) = 5, "needs a gradient");
  CHECK_REFUSES(tt::select(a, 0, 0) = w, "slice_scatter");
  Tensor alone = tt::zeros({2, 2});
  CHECK_REFUSES(std::move(alone) = a, "no view");
  expect_values(a, {2, 2}, {1, 1, 1, 1});

  const tt::NoGradGuard guard;
  tt::select(w, 0, 0) = 5;
  tt::select(a, 0, 0) = w;
  expect_values(a, {2, 2}, {5, 2, 1, 1});
}

TEST_CASE("containers and algorithms move handles, and write no elements") {
  const auto shuffle = [](const auto& originals) {
    auto all = originals;
    std::swap(all[0], all[3]);
    std::rotate(all.begin(), all.begin() + 1, all.end());
    all.erase(all.begin());
    all.insert(all.begin(), originals[1]);
    std::optional maybe = originals[0];
    maybe = originals[2];
    std::tie(all[0], all[1]) = std::pair(all[1], all[0]);
    std::sort(all.begin(), all.end(), [](auto a, auto b) { return a.item() > b.item(); });
    for (int i = 0; i < 4; ++i) {
      CHECK(originals[i].item() == i);
      CHECK(all[i].item() == 3 - i);
    }
  };
  shuffle(std::vector{tt::full({}, 0), tt::full({}, 1), tt::full({}, 2), tt::full({}, 3)});
  shuffle(std::vector{number(0), number(1), number(2), number(3)});
}

TEST_CASE("assigning to a parameter replaces it in the module and in every copy") {
  Net net;
  const Sequential wrapped(net);
  Net copy = net;
  const Variable old = net.gain;
  net.gain = number(5);
  copy.fc.weight = number(7);
  for (const Net* each : {&net, &copy}) expect_product(*each, 35);
  expect_product(wrapped, 35);
  CHECK(old.item() == 3);
  copy.gain = number(1);
  expect_product(net, 7);
}

TEST_CASE("assigning to a local handle leaves the module alone") {
  Net net;
  auto w = net.fc.weight;
  w = w * 2;
  auto taken = std::move(net.gain);
  taken = number(9);
  const Variable last = std::move(taken);
  CHECK_FALSE(taken.defined());  // NOLINT(bugprone-use-after-move)
  auto layer = net.fc;
  layer = times(9);
  auto of_a_copy = Net(net).gain;
  of_a_copy = number(9);
  expect_product(net, 6);
}

TEST_CASE("a tied parameter is listed once, and gets both gradients") {
  nn::Embedding<float> embed(1, 1);
  Linear head = times(9);
  const Sequential model(embed, head);
  embed.weight.value() = 3;
  head.weight = embed.weight;
  CHECK(model.parameters().size() == 1);
  CHECK(model.state_dict().names() == Names{"0.weight", "1.weight"});
  tt::sum(model(tt::arange(1))).backward();
  CHECK(embed.weight.grad().item() == 6);
  head.weight = number(4);
  CHECK(model(tt::arange(1)).item() == 12);
}

TEST_CASE("a parameter refuses what would never learn, and may be added and removed") {
  Linear fc = times(2);
  CHECK_REFUSES(fc.weight = tt::ones({1, 1}), "weight.value() = ");
  CHECK_REFUSES(fc.weight = fc.weight * 2, "never learn");
  {
    const tt::NoGradGuard guard;
    CHECK_REFUSES(fc.weight = fc.weight * 2, "never learn");
  }
  expect_product(fc, 2);
  fc.bias = learnt({1}, {1});
  CHECK(fc.state_dict().names() == Names{"weight", "bias"});
  CHECK(fc(tt::ones({1})).item() == 3);
  fc.bias = {};
  expect_product(fc, 2);

  nn::BatchNorm1d<float> norm(1);
  norm.running_mean = tt::ones({1});
  norm.running_mean = norm.running_mean * 4;
  CHECK(norm.running_mean.is_leaf());
  CHECK(norm.state_dict().get("running_mean").item() == 4);
}

TEST_CASE("assigning to a submodule replaces it, with its options, in every copy") {
  struct Leaky : nn::Module<float> {
    nn::LeakyReLU<float> act = register_module("act", nn::LeakyReLU<float>(0.5));
    Net net = register_module("net", Net());
    Variable operator()(const Variable& x) const { return net(-act(-x)); }
  } model;
  const Sequential wrapped(model);
  const Linear old = model.net.fc;
  Net pretrained;
  pretrained.fc.weight.value() = 5;
  model.act = nn::LeakyReLU<float>(1);
  model.net.fc = pretrained.fc;
  expect_product(wrapped, 15);
  expect_product(old, 2);
  pretrained.fc.weight = number(7);
  expect_product(wrapped, 21);
  model.net = Net();
  model.net.gain = number(4);
  expect_product(wrapped, 8);
  expect_product(pretrained, 21);

  nn::ModuleList<Linear> list(2, 1, 1);
  const auto same = list;  // NOLINT(performance-unnecessary-copy-initialization)
  list[1] = times(4);
  CHECK(same.state_dict().names() == Names{"0.weight", "0.bias", "1.weight"});
  CHECK(same[1].weight.item() == 4);
}

TEST_CASE("a submodule cannot come to contain its parent") {
  struct Outer : nn::Module<float> {
    Sequential body = register_module("body", Sequential(times(2)));
    Variable operator()(const Variable& x) const { return body(x); }
  } outer;
  CHECK_REFUSES(outer.body = Sequential(outer), "contain itself");
  outer.body = Sequential(outer.body, times(3));
  expect_product(outer, 6);
}

TEST_CASE("std::swap exchanges parameters and submodules") {
  Net a;
  Net b;
  b.fc = times(5);
  b.gain = number(7);
  std::swap(a.gain, b.gain);
  expect_product(a, 14);
  expect_product(b, 15);
  std::swap(a.fc, b.fc);
  expect_product(a, 35);
  std::swap(a, b);
  a.gain = number(1);
  expect_product(a, 2);
  expect_product(b, 35);
}

TEST_CASE("members in containers write through, also in copies and after moves") {
  Stack first;
  Stack copy = first;
  const Sequential wrapped(first);
  first.gains[0] = number(7);
  copy.gains[1] = number(11);
  copy.layers[0] = times(2);
  first.last = times(1);
  expect_product(first, 154);
  expect_product(wrapped, 154);

  std::vector<Stack> grown;
  grown.push_back(std::move(first));
  grown.resize(9);
  auto local = grown[0].gains[0];
  local = number(9);
  grown[0].gains[0] = number(1);
  grown[0].layers[2].weight = number(3);
  expect_product(copy, 66);
  grown[1] = copy;
  grown.erase(grown.begin());
  grown[0].gains[1] = number(1);
  expect_product(wrapped, 6);
}

TEST_CASE("members behind a shared_ptr write through for as long as any copy of the parent lives") {
  struct Pointing : nn::Module<float> {
    std::shared_ptr<Linear> fc = std::make_shared<Linear>(register_module("fc", times(2)));
    std::shared_ptr<Variable> gain =
        std::make_shared<Variable>(register_parameter("gain", tt::full({1, 1}, 3)));
    Variable operator()(const Variable& x) const { return (*fc)(x) * *gain; }
  };
  auto original = std::make_unique<Pointing>();
  auto copy = std::make_unique<Pointing>(*original);
  original.reset();
  Variable local = *copy->gain;
  local = number(9);
  expect_product(*copy, 6);
  *copy->fc = times(5);
  *copy->gain = number(7);
  expect_product(*copy, 35);

  Pointing second = *copy;
  copy.reset();
  second.fc->weight = number(2);
  *second.gain = number(4);
  expect_product(second, 8);

  const Pointing moved = std::move(second);
  second = Pointing();
  *moved.fc = times(3);
  expect_product(moved, 12);
  expect_product(second, 6);

  const Pointing third = second;
  second = Pointing();
  *third.fc = times(5);
  *second.gain = number(4);
  expect_product(third, 15);
  expect_product(second, 8);
}

TEST_CASE("assigning to a member whose registration's result was dropped throws at the next use") {
  struct Dropped : nn::Module<float> {
    Linear fc = times(2);
    Variable gain = number(3);
    std::vector<Linear> layers;
    Dropped() {
      register_module("fc", fc);
      register_parameter("gain", gain);
      for (const char* name : {"a", "b", "c"}) register_module(name, layers.emplace_back(times(1)));
    }
    Variable operator()(const Variable& x) const { return fc(x) * gain; }
  };
  Dropped net;
  Linear local = net.fc;
  local = times(9);
  net.fc.weight = number(5);
  expect_product(net, 15);

  const Net pretrained;
  const Linear old = net.fc;
  net.fc = pretrained.fc;
  CHECK_REFUSES(net.state_dict(), "member = register_module(\"fc\", member)");
  CHECK_REFUSES(Sequential(net).eval(), "\"0.fc\"");
  net.fc = old;
  expect_product(net, 15);

  Dropped copy = net;
  copy.gain = number(7);
  CHECK_REFUSES(copy.parameters(), "member = register_parameter(\"gain\", member)");
  copy = Dropped();
  expect_product(copy, 6);
  expect_product(net, 15);
  Dropped moved = std::move(copy);
  moved.layers[0] = times(4);
  CHECK_REFUSES(moved.parameters(), "\"a\"");
}

TEST_CASE("a local may be registered and used again, and a member may take its own result") {
  struct Reusing : nn::Module<float> {
    Linear fc = times(2);
    Variable gain = number(3);
    std::vector<Linear> layers;
    Reusing() {
      fc = register_module("fc", fc);
      const Variable result = register_parameter("gain", gain);
      gain = result;
      Linear layer = times(9);
      for (const char* name : {"a", "b"}) {
        layer = times(1);
        register_module(name, layer);
        CHECK_NOTHROW(parameters());
      }
      layer = times(1);
      layers.push_back(register_module("c", layer));
      layer = times(9);
      CHECK_NOTHROW(parameters());
      Variable one = number(1);
      register_parameter("one", one);
      one = one * 9;
    }
    Variable operator()(const Variable& x) const { return layers[0](fc(x)) * gain; }
  } net;
  expect_product(net, 6);
  net.fc = times(5);
  net.gain = number(7);
  net.layers[0] = times(2);
  expect_product(net, 70);
}

TEST_CASE("a copy of only the base class gets none of the original's members") {
  auto net = std::make_unique<Net>();
  const nn::Module<float> first = *net;  // NOLINT(cppcoreguidelines-slicing)
  Net other;
  other.gain = number(5);
  *net = other;
  CHECK(first.state_dict().get("gain").item() == 3);

  const nn::Module<float> second = *net;  // NOLINT(cppcoreguidelines-slicing)
  expect_product(*net, 10);
  Variable local = net->gain;
  net.reset();
  local = number(9);
  CHECK(second.state_dict().get("gain").item() == 5);
}

TEST_CASE("a submodule that cannot be updated in its parent's copies is refused") {
  struct Owner : nn::Module<float> {
    Stack stack = register_module("stack", Stack());
  } owner;
  owner.stack = Stack();
  const Owner copy = owner;
  CHECK_REFUSES(owner.stack = Stack(), "assign before the parent is copied");

  struct MoveOnly : nn::Module<float> {
    std::vector<std::unique_ptr<int>> extras;
  };
  struct Holder : nn::Module<float> {
    MoveOnly inner = register_module("inner", MoveOnly());
  } holder;
  CHECK_NOTHROW(holder.inner = MoveOnly());
}

TEST_CASE("a module that was moved from still works") {
  const auto survives = [](auto module, const auto& run) {
    const auto moved = std::move(module);
    CHECK(run(module).to_vector() == run(moved).to_vector());  // NOLINT(bugprone-use-after-move)
    CHECK(module.state_dict().names() == moved.state_dict().names());
  };
  const Tensor x = tt::ones({1, 1, 1});
  const auto call = [&](const auto& module) { return module(x); };
  survives(Sequential(times(2), nn::ReLU<float>()), call);
  survives(Net(), call);
  survives(nn::GELU<float>({"tanh"}), call);
  survives(nn::ZeroPad2d<float>(1), call);
  survives(nn::ModuleList<Net>(1), [&](const auto& list) { return list[0](x); });
  survives(nn::GRU<float>(1, 1), [&](const auto& gru) { return gru(x).output; });
}

TEST_CASE("an optimizer that holds a replaced parameter throws at its next use") {
  Net net;
  tt::optim::SGD<float> optimizer(net.parameters(), {.lr = 1});
  const Variable old = net.gain;
  net.gain = number(5);
  CHECK_REFUSES(optimizer.step(), "\"gain\", which an assignment has since replaced");
  CHECK_REFUSES(optimizer.zero_grad(), "make a new optimizer");
  net.gain = old;
  CHECK_NOTHROW(optimizer.step());

  const Linear before = net.fc;
  net.fc = times(4);
  CHECK_REFUSES(optimizer.step(), "replaced");
  CHECK_NOTHROW(tt::optim::SGD<float>(before.parameters()).step());
  optimizer = tt::optim::SGD<float>(net.parameters(), {.lr = 1});
  tt::sum(net(tt::ones({1, 1}))).backward();
  optimizer.step();
  expect_product(net, (4 - 3) * (3 - 4));
}

TEST_CASE("a function in a Sequential may use only modules of the same model") {
  const Tensor x = tt::ones({1, 1, 1});
  const Linear fc = times(2);
  const auto by_value = [fc](const Variable& h) { return fc(h); };
  const auto recurrent = [gru = nn::GRU<float>(1, 1)](const Variable& h) { return gru(h).output; };
  CHECK_REFUSES(Sequential(by_value)(x), "never learn");
  CHECK_REFUSES(Sequential([&](const Variable& h) { return fc(h); })(x), "never learn");
  CHECK_REFUSES(Sequential(recurrent)(x), "never learn");
  CHECK(Sequential(fc, by_value)(x).item() == 4);

  struct Residual : nn::Module<float> {
    Linear fc = register_module("fc", times(2));
    Sequential body =
        register_module("body", Sequential([this](const Variable& h) { return h + fc(h); }));
  } const residual;
  CHECK(residual.body(x).item() == 3);

  const Sequential dropping([drop = nn::Dropout<float>(1)](const Variable& h) { return drop(h); });
  CHECK(dropping(x).item() == 0);
  dropping.eval();
  CHECK_REFUSES(dropping(x), "still training after eval()");
}
