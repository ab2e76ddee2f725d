// Modules and optimizers as handles and on bad input, and each finding of the training monitor.
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <functional>
#include <sstream>
#include <string>
#include <tinytensor.hpp>
#include <tinytensor/optim/preview.hpp>
#include <vector>

#include "scratch_folder.hpp"

namespace tt = tinytensor;
namespace nn = tt::nn;
namespace optim = tt::optim;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;

namespace {

using Variable = tt::Variable<float>;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;

struct Net : tt::nn::Module<float> {
  tt::nn::Linear<float> fc = register_module("fc", tt::nn::Linear<float>(4, 10));
  tt::Variable<float> gain = register_parameter("gain", tt::ones({10}));
  tt::Variable<float> shift = register_buffer("shift", tt::zeros({10}));
  tt::Variable<float> operator()(const tt::Variable<float>& x) const { return fc(x) * gain; }
};

struct Open : nn::Module<float> {
  using Module::register_module;
  using Module::register_parameter;
};

template <class Printable>
std::string printed(const Printable& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

}  // namespace

TEST_CASE("A copy of a module shares it, and load_state_dict copies the values") {
  const Net net;
  const Net target;
  const nn::Sequential<float> model(nn::Linear<float>(4, 4), nn::ReLU<float>(), net);
  CHECK(model.state_dict().names() ==
        Names{"0.weight", "0.bias", "2.gain", "2.shift", "2.fc.weight", "2.fc.bias"});
  CHECK(net.fc.weight.name() == "2.fc.weight");
  CHECK(model.parameters().size() == 5);
  model.to(tt::Device::cpu());
  model.eval();
  CHECK_FALSE(net.fc.is_training());
  tt::sum(model(tt::ones({2, 4}))).backward();
  CHECK(net.fc.bias.grad().to_vector() == Floats(10, 2));
  model.zero_grad();
  CHECK_FALSE(net.fc.bias.grad().defined());

  target.load_state_dict(net.state_dict());
  CHECK(target.fc.weight.to_vector() == net.fc.weight.to_vector());
  nn::init::zeros_(net.gain);
  CHECK(target.gain.to_vector() == Floats(10, 1));
  CHECK_THROWS_WITH(net.to(tt::Device::cuda()), ContainsSubstring("CUDA"));
}

TEST_CASE("A shared parameter is listed once, and saved under both names") {
  const nn::Linear<float> layer(2, 2, {.bias = false});
  Open tied;
  tied.register_module("layer", layer);
  tied.register_parameter("again", layer.weight);
  CHECK(tied.parameters().size() == 1);
  CHECK(tied.state_dict().names() == Names{"again", "layer.weight"});
}

TEST_CASE("A list names what is added after it was registered") {
  Open parent;
  auto list = parent.register_module("blocks", nn::ModuleList<Net>(1));
  list.push_back(Net());
  CHECK(list[1].fc.bias.name() == "blocks.1.fc.bias");
  CHECK(list[0].fc.bias.to_vector() != list[1].fc.bias.to_vector());
  CHECK(parent.parameters().size() == 6);
  CHECK_THROWS_AS(list[2], tt::Error);
}

TEST_CASE("Modules refuse bad names, cycles and impossible sizes") {
  Open module;
  const Variable weight = module.register_parameter("w", tt::ones({1}));
  CHECK_THROWS_WITH(module.register_module("w", Net()), ContainsSubstring("twice"));
  CHECK_THROWS_WITH(module.register_module("a.b", Net()), ContainsSubstring("dot"));
  CHECK_THROWS_WITH(module.register_module("self", module), ContainsSubstring("itself"));
  CHECK_THROWS_WITH(module.register_parameter("v", weight * 2), ContainsSubstring("leaf"));
  CHECK(module.state_dict().names() == Names{"w"});
  CHECK_THROWS_WITH(nn::Linear<float>(-1, 2), ContainsSubstring("Linear"));
  CHECK_THROWS_WITH(nn::Conv2d<float>(3, 4, 1, {.groups = 0}), ContainsSubstring("groups"));
  CHECK_THROWS_WITH(nn::MultiheadAttention<float>(5, 2), ContainsSubstring("heads"));
  CHECK_THROWS_WITH(nn::Dropout<float>(1.5), ContainsSubstring("1.5"));
  CHECK_THROWS_WITH(nn::Embedding<float>(3, 2, {3}), ContainsSubstring("padding_idx"));
  CHECK_THROWS_WITH(nn::GRU<float>(3, 2)(tt::ones({4, 1, 3}), tt::ones({1, 2, 2})),
                    ContainsSubstring("needs [1, 1, 2]"));
  const nn::BatchNorm1d<float> norm(3);
  CHECK_THROWS_AS(norm(tt::ones({2, 4})), tt::Error);
  CHECK(norm.num_batches_tracked.item() == 0);
}

TEST_CASE("A load that does not fit lists every problem and changes nothing") {
  const Net net;
  const tt::StateDict state{{"gain", tt::full<double>({10}, 3)},
                            {"fc.weight", tt::ones({4, 10})},
                            {"shift", tt::arange(10)},
                            {"extra", tt::ones({})}};
  CHECK_THROWS_WITH(net.load_state_dict(state),
                    ContainsSubstring("\"fc.weight\" is float32 [4, 10], but float32 [10, 4]") &&
                        ContainsSubstring("\"shift\" is int64") &&
                        ContainsSubstring("\"fc.bias\" is missing") &&
                        ContainsSubstring("\"extra\" is unexpected"));
  CHECK_THROWS_AS(net.load_state_dict(state, {.strict = false}), tt::Error);
  CHECK(net.gain.to_vector() == Floats(10, 1));

  const auto [missing, unexpected] = net.load_state_dict(
      {{"gain", net.shift.value()}, {"shift", net.gain.value()}, {"extra", tt::ones({})}},
      {.strict = false});
  CHECK(missing == Names{"fc.weight", "fc.bias"});
  CHECK(unexpected == Names{"extra"});
  CHECK(net.gain.to_vector() == Floats(10, 0));
  CHECK(net.shift.to_vector() == Floats(10, 1));
}

TEST_CASE("A frozen layer stays as it is, and the summary counts it apart") {
  const Net net;
  const nn::Sequential<float> model(nn::Linear<float>(300, 4, {.bias = false}), net);
  net.fc.requires_grad_(false);
  CHECK(printed(model) ==
        "Sequential(\n"
        "  (0): Linear(300, 4, bias=false)  [1,200]\n"
        "  (1): Net(\n"
        "    (fc): Linear(4, 10)  [50]\n"
        "  )  [10]\n"
        ")\n"
        "1,260 parameters, 1,210 trainable");
  const Floats before = net.fc.weight.to_vector();
  optim::AdamW optimizer(model.parameters());
  tt::sum(model(tt::ones({300}))).backward();
  optimizer.step();
  CHECK(net.fc.weight.to_vector() == before);
  CHECK(net.gain.to_vector() != Floats(10, 1));
}

TEST_CASE("Adam keeps the shape of a broadcast bias") {
  const Variable b(tt::zeros({3}), true);
  optim::Adam<float> optimizer({b}, {.lr = 1e-3});
  tt::sum(tt::ones({2, 3}) + b).backward();
  CHECK(b.grad().to_vector() == Floats{2, 2, 2});
  optimizer.step();
  CHECK(b.shape() == tt::Shape{3});
  for (const float value : b.to_vector()) CHECK(value == Approx(-0.001));
}

TEST_CASE("AdamW adds epsilon outside the root and the bias correction, in every vector lane") {
  const Variable w(tt::zeros({25}), true);
  optim::AdamW<float> optimizer({w}, {.lr = 1e-3});
  w.backward(tt::full({25}, 1e-8));
  optimizer.step();
  for (const float value : w.to_vector()) CHECK(value == Approx(-0.0005));
}

TEST_CASE("Adam passes on an infinite gradient as NaN, and treats an overflowing square as huge") {
  const Variable w(tt::ones({3}), true);
  optim::Adam<float> optimizer({w});
  w.backward(tt::Tensor<float>({3}, {INFINITY, 1e30F, 0}));
  optimizer.step();
  CHECK(std::isnan(w.at({0})));
  CHECK(w.at({1}) == 1);
  CHECK(w.at({2}) == 1);
}

TEST_CASE("A step marks the weights as changed, and a preview changes nothing") {
  const Variable w(tt::full({2}, 3), true);
  optim::SGD<float> optimizer({w}, {.lr = 0.25, .momentum = 0.5});
  for (const float expected : {1.5F, 0.0F}) {
    optimizer.zero_grad();
    const auto loss = tt::sum(w * w);
    loss.backward();
    const auto preview = tt::detail::preview_step(optimizer, 0, /*probe=*/false);
    CHECK(tt::detail::typed<float>(preview.new_value).to_vector() == Floats(2, expected));
    optimizer.step();
    CHECK(w.to_vector() == Floats(2, expected));
    CHECK_THROWS_WITH(loss.backward(), ContainsSubstring("changed"));
  }
}

TEST_CASE("Optimizers and schedules refuse what cannot work") {
  const Variable w(tt::ones({2}), true);
  using SGD = optim::SGD<float>;
  CHECK_THROWS_WITH(SGD(std::vector<Variable>{}), ContainsSubstring("empty"));
  CHECK_THROWS_WITH(SGD(std::vector{w, w}), ContainsSubstring("twice"));
  CHECK_THROWS_WITH(SGD({w * 2}, {}), ContainsSubstring("not a leaf"));
  CHECK_THROWS_WITH(SGD({Variable(tt::expand(tt::ones({1}), {2}))}, {}),
                    ContainsSubstring("clone"));
  CHECK_THROWS_WITH(SGD({w}, {.lr = NAN}), ContainsSubstring("lr"));
  CHECK_THROWS_WITH(SGD({w}, {.nesterov = true}), ContainsSubstring("nesterov"));
  CHECK_THROWS_WITH(optim::AdamW<float>({w}, {.betas = {0.9, 1}}), ContainsSubstring("betas"));

  SGD optimizer({w}, {.lr = 1});
  CHECK_THROWS_WITH(optimizer.add_param_group({w}, {}), ContainsSubstring("twice"));
  CHECK_THROWS_WITH(optimizer.lr(1), ContainsSubstring("no group 1"));
  CHECK_THROWS_WITH(optim::StepLR(optimizer, {}), ContainsSubstring("step_size"));
  CHECK_THROWS_WITH(optim::SequentialLR(optimizer, {}, {}), ContainsSubstring("milestone"));
  optim::LambdaLR falling(optimizer, [](std::int64_t step) { return 1 - 2.0 * step; });
  CHECK_THROWS_WITH(falling.step(), ContainsSubstring("-1"));
  CHECK(optimizer.lr() == 1);

  w.backward(tt::full({2}, INFINITY));
  CHECK_THROWS_WITH(nn::utils::clip_grad_norm_(std::vector{w}, 1, {.error_if_nonfinite = true}),
                    ContainsSubstring("not finite"));
  optimizer.options().momentum = -1;
  CHECK_THROWS_WITH(optimizer.step(), ContainsSubstring("momentum"));
  CHECK(w.to_vector() == Floats{1, 1});
}

namespace {

using Kind = tt::debug::Finding::Kind;

/// SGD on one weight, [3, 4], under a monitor.
struct Watched {
  explicit Watched(const optim::SGDOptions& options = {.lr = 0.1},
                   const std::filesystem::path& test_path = {})
      : optimizer({w}, options), monitor(optimizer, {.test_path = test_path, .print = false}) {}

  /// The loss is the sum of the squares of `output(step)`.
  void train(int steps, const std::function<Variable(int)>& output, bool zero = true) {
    for (int step = 1; step <= steps; ++step) {
      if (zero) optimizer.zero_grad();
      const Variable y = output(step).named("y");
      const Variable loss = tt::sum(y * y);
      loss.backward();
      monitor.step(loss, {y});
    }
  }

  void train(int steps) {
    train(steps, [&](int) { return w * 1; });
  }

  void expect_only(Kind kind, std::int64_t step, const std::string& name) const {
    INFO(printed(monitor));
    REQUIRE(monitor.findings().size() == 1);
    CHECK(monitor.findings()[0].kind == kind);
    CHECK(monitor.findings()[0].step == step);
    CHECK(monitor.findings()[0].name == name);
  }

  Variable w = Variable(tt::Tensor<float>({2}, {3, 4}), true).named("w");
  optim::SGD<float> optimizer;
  tt::debug::Monitor<float> monitor;
};

}  // namespace

TEST_CASE("The monitor measures each step, and writes names as plain text") {
  Watched run({.lr = 0.25});
  run.w.named("=<w>,\"1\"\x01");
  run.train(2);
  CHECK(run.w.to_vector() == Floats{0.75, 1});
  CHECK_THAT(printed(run.monitor), ContainsSubstring("step 2, loss 6.25") &&
                                       ContainsSubstring("1.25              2            0.5\n") &&
                                       ContainsSubstring("no findings"));
  const ScratchFolder folder;
  run.monitor.write_csv(folder.path / "csv");
  CHECK(folder.read("csv") ==
        "step,loss,parameter,weight_norm,grad_norm,update_norm,grad_ratio,update_ratio\n"
        "1,25,\"'=<w>,\"\"1\"\"\x01\",5,10,2.5,2,0.5\n"
        "2,6.25,\"'=<w>,\"\"1\"\"\x01\",2.5,5,1.25,2,0.5\n");
  run.monitor.write_svg(folder.path / "svg");
  CHECK_THAT(folder.read("svg"), ContainsSubstring(">=&lt;w&gt;,\"1\"?</text>") &&
                                     ContainsSubstring("M70 30V30L710 200V200"));
  Watched().monitor.write_svg(folder.path / "empty");
  CHECK_THAT(folder.read("empty"), ContainsSubstring("</svg>") && !ContainsSubstring("nan"));
}

TEST_CASE("The monitor names a parameter that gets no gradient") {
  Watched run;
  const Variable other = Variable(tt::ones({2}), true).named("other");
  run.optimizer.add_param_group({other, Variable(tt::ones({2})).named("frozen")}, {});
  SECTION("because the loss does not reach it") {
    run.train(1, [&](int) { return run.w * other.detach(); });
    run.expect_only(Kind::no_gradient, 1, "other");
  }
  SECTION("because its unit has died") {
    run.train(10, [&](int step) { return run.w + tt::relu(step < 3 ? other : other - 9); });
    run.expect_only(Kind::no_gradient, 3, "other");
  }
}

TEST_CASE("The monitor reports a step that changes nothing") {
  for (const double lr : {1e-12, 0.0}) {
    Watched run({.lr = lr});
    run.train(5);
    run.expect_only(Kind::no_change, 1, "");
  }
}

TEST_CASE("The monitor names outputs that stay the same although the weights move") {
  Watched run;
  run.train(8, [&](int) { return run.w - run.w.detach() + 1; });
  run.expect_only(Kind::stuck_outputs, 1, "y");
}

TEST_CASE("The monitor names a changed shape, but allows for the batch") {
  Watched run({.lr = 0.01});
  SECTION("of an output") {
    run.train(4, [&](int step) { return tt::repeat(run.w, {step, step < 4 ? 1 : 2}); });
    run.expect_only(Kind::changed_shape, 4, "y");
  }
  SECTION("of a parameter") {
    run.train(1);
    tt::detail::node_of(run.w)->value = tt::detail::raw(tt::ones({3}));
    run.train(1);
    run.expect_only(Kind::changed_shape, 2, "w");
  }
}

TEST_CASE("The monitor reports gradients that are never zeroed") {
  Watched run({.lr = 0.01});
  run.train(
      5, [&](int) { return run.w * 1; }, false);
  run.expect_only(Kind::never_zeroed, 2, "w");
}

TEST_CASE("The monitor allows accumulation, clipping, a warm-up from zero and a noisy loss") {
  tt::manual_seed(0);
  Watched run({.lr = 0.05});
  optim::LambdaLR warm_up(run.optimizer, [](std::int64_t step) { return step == 0 ? 0 : 1; });
  for (int step = 0; step < 300; ++step) {
    run.optimizer.zero_grad();
    tt::sum(run.w * run.w).backward();
    const Variable miss = run.w - tt::randn({2});
    const Variable loss = tt::sum(miss * miss);
    loss.backward();
    nn::utils::clip_grad_norm_(std::vector{run.w}, 5);
    run.monitor.step(loss);
    warm_up.step();
  }
  CHECK_THAT(printed(run.monitor), ContainsSubstring("no findings"));
}

TEST_CASE("The monitor finds nothing in the two-layer example") {
  tt::manual_seed(0);
  const auto x = tt::randn({64, 8});
  const auto labels = tt::randint(0, 3, {64});
  const nn::Sequential model{nn::Linear(8, 32), nn::ReLU(), nn::Linear(32, 3)};
  optim::AdamW optimizer(model.parameters(), {.lr = 1e-2});
  tt::debug::Monitor monitor(optimizer);
  for (int step = 0; step <= 100; ++step) {
    optimizer.zero_grad();
    const auto logits = model(x);
    const auto loss = tt::cross_entropy(logits, labels);
    loss.backward();
    monitor.step(loss, {logits});
  }
  CHECK(monitor.history().back().loss < monitor.history().front().loss / 2);
  CHECK(monitor.findings().empty());
}

TEST_CASE("The monitor names the first non-finite value") {
  Watched run;
  SECTION("in the forward pass, and does not blame a mask") {
    const tt::Tensor<float> mask({2}, {0, -INFINITY});
    run.train(
        4, [&](int step) { return tt::exp(mask + tt::log(run.w - (step < 3 ? 0 : 9))) + run.w; });
    run.expect_only(Kind::non_finite, 3, "log");
  }
  SECTION("in a gradient") {
    run.train(1, [&](int) { return tt::sqrt(run.w - 3) + 1; });
    run.expect_only(Kind::non_finite, 1, "w");
    CHECK_THAT(run.monitor.findings()[0].message, ContainsSubstring("gradient"));
  }
  SECTION("in an update") {
    run.optimizer.set_lr(1e38);
    run.train(1);
    run.expect_only(Kind::non_finite, 1, "w");
    CHECK_THAT(run.monitor.findings()[0].message, ContainsSubstring("update"));
  }
}

TEST_CASE("The monitor finds the step at which a falling loss turned") {
  // Each step multiplies the weight by 1 - 2 lr.
  Watched run;
  run.train(19);
  run.optimizer.set_lr(1.5);
  run.train(20);
  run.expect_only(Kind::diverged, 20, "");

  Watched sudden;
  sudden.train(19);
  sudden.optimizer.set_lr(1e6);
  sudden.train(6);
  REQUIRE(sudden.monitor.findings().size() == 2);
  CHECK(sudden.monitor.findings()[0].kind == Kind::non_finite);
  CHECK(sudden.monitor.findings()[1].step == 20);
}

TEST_CASE("The monitor writes the test for the first bad step only") {
  const ScratchFolder folder;
  Watched run({.lr = 0.25}, folder.path / "bad.py");
  run.train(1);
  CHECK(std::filesystem::is_empty(folder.path));
  run.train(
      3, [&](int) { return run.w * 1; }, false);
  // The weights of step 2, before its update.
  const tt::StateDict record = tt::load_safetensors(folder.path / "bad.safetensors");
  CHECK(record.get<float>("w").to_vector() == Floats{1.5, 2});
}
