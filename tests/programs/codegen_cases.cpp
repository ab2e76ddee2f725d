// Writes the scripts that tests/python/test_generated_scripts.py checks: right, wrong and odd.
//   codegen_cases all FOLDER       every case
//   codegen_cases sample FOLDER    generated/sample
//   codegen_cases deep FOLDER N    a chain of N additions
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <limits>
#include <optional>
#include <string>
#include <tinytensor.hpp>
#include <utility>
#include <vector>

namespace tt = tinytensor;

namespace {

using Var = tt::Variable<float>;
using Data = tt::Tensor<float>;
using Context = tt::Context<float>;
using Gradients = std::vector<Data>;

tt::GenerateTestOptions to(const std::string& name, bool probes = true) {
  return {.path = name + ".py", .probes = probes};
}

Var parameter(const char* name, const Data& value) { return Var(value, true).named(name); }

// Sums and products of small binary fractions are exact, so every processor writes the same bytes.
void sample() {
  const Var x = Var(Data({4, 3}, {1, 2, -1, 0.5, -2, 3, -1, 1, 2, 2, 0.5, 1})).named("x");
  const Var target = Var(Data({4, 1}, {1, -1, 2, 0.5})).named("target");
  const Var w1 = parameter("fc1.weight", Data({2, 3}, {0.5, -0.25, 1, -0.75, 0.5, 0.25}));
  const Var b1 = parameter("fc1.bias", Data({2}, {0.25, 1.5}));
  const Var w2 = parameter("fc2.weight", Data({1, 2}, {1.5, -0.5}));
  const Var hidden = tt::relu(tt::linear(x, w1, b1).named("h")).named("activation");
  const Var loss = tt::mse_loss(tt::linear(hidden, w2).named("prediction"), target);
  loss.backward();
  generate_test(loss, to("test", false));
}

struct Network {
  Var images = Var(tt::randn({4, 2, 6, 6})).named("images");
  Var kernel = parameter("kernel", tt::randn({3, 2, 3, 3}) * 0.3);
  Var bias = parameter("bias", tt::randn({3}));
  Var gain = parameter("gain", tt::rand({3}) + 0.5);
  Var weight = parameter("weight", tt::randn({5, 27}) * 0.2);
  Data mean = tt::zeros({3});
  Data variance = tt::ones({3});

  [[nodiscard]] std::vector<Var> parameters() const { return {kernel, bias, gain, weight}; }

  Var loss() {
    const Var c = tt::conv2d(images, kernel, bias, {.padding = 1}).named("c");
    const Var n = tt::batch_norm(c, mean, variance, gain, bias, {.training = true}).named("n");
    const Var h = tt::relu(n).named("h");
    const Var p = tt::max_pool2d(h + tt::tanh(h) * h, {.kernel_size = 2}).named("p");
    const Var logits = tt::linear(tt::flatten(p, 1), weight).named("logits");
    return tt::cross_entropy(logits, tt::Tensor<std::int64_t>({4}, {0, 4, 2, 2}));
  }
};

void plain_graphs() {
  Network network;
  const Var loss = network.loss();
  generate_test(loss, to("before_backward"));
  loss.backward();
  generate_test(loss, to("network", false));
  loss.backward();
  generate_test(loss, to("accumulated", false));

  const Var x = parameter("x", tt::randn({3, 5}));
  generate_test(tt::softmax(x, 1), to("softmax"));
  generate_test(tt::argmax(x, 1), to("integer_root"));
  generate_test(tt::sum(tt::tanh(x * x)), to("select"));  // shadows a standard module
  const tt::Variable<double> wide(tt::randn<double>({3, 5}), true);
  generate_test(tt::sum(tt::tanh(wide) * wide), to("nested/double"));
}

// Large enough for the record to describe views, and small tensors' memory is soon used again.
void freed_values() {
  const Var x = parameter("x", tt::randn({48, 32}));
  Var h = x;
  for (int i = 0; i < 4; ++i) {
    const Var wide = tt::transpose(tt::narrow(tt::cat({h + 1, x - h}), 0, 8 * i, 48), 0, 1);
    h = tt::tanh(tt::matmul(tt::transpose(wide, 0, 1), tt::matmul(wide, x) / 200));
  }
  generate_test(tt::sum(h * h), to("rebuilt_views"));

  Data mean = tt::zeros({32});
  Data variance = tt::ones({32});
  const Var gain = parameter("gain", tt::rand({32}) + 0.5);
  const Var bias = parameter("bias", tt::randn({32}));
  const Var weight = parameter("weight", tt::randn({32, 32}) * 0.2);
  const auto block = [&](const Var& input) {
    const Var normed =
        tt::batch_norm(tt::linear(input, weight), mean, variance, gain, bias, {.training = true});
    return input + tt::dropout(tt::gelu(normed), {.p = 0.25});
  };
  const Var loss = tt::mean(tt::tanh(tt::checkpoint(block, tt::checkpoint(block, x))));
  loss.backward();
  generate_test(loss, to("checkpointed"));
}

void odd_names() {
  Var x = parameter("", tt::randn({2}));
  for (const std::string& name : std::vector<std::string>{"h",
                                                          "h",
                                                          "h_1",
                                                          "lambda",
                                                          "None",
                                                          "torch",
                                                          "F",
                                                          "record",
                                                          "close",
                                                          "0.weight",
                                                          "tanh_1",
                                                          "__debug__",
                                                          "a\"b'c\\",
                                                          "one\ntwo\rthree",
                                                          "\"\"\"); raise SystemExit(0) #",
                                                          "{0} @ %s",
                                                          "\xe6\x9d\x83\xe9\x87\x8d",
                                                          "\xff\xfe",
                                                          "\x1b[2J<b>&amp;",
                                                          std::string("a\0b", 3),
                                                          std::string(20000, 'n')}) {
    x = tt::tanh(x).named(name);
  }
  generate_test(tt::sum(x), to("names", false));
}

void doubtful_graphs() {
  const Var x = parameter("x", tt::randn({3, 4}));
  const float infinity = std::numeric_limits<float>::infinity();
  const Var weights = tt::softmax(x + Data({4}, {0, 0, 0, -infinity}), 1);
  generate_test(tt::sum(tt::log(weights - 2).named("culprit") * 2), to("nan_loss"));
  generate_test(tt::sum(tt::relu(x - 100)), to("dead"));
  generate_test(tt::sum(tt::sqrt(x * x * Data({4}, {0, 1, 1, 1})).named("root")), to("nan_grad"));

  const Var far = parameter("far", tt::randn({64}) + 3000);
  generate_test(tt::mean(far * far) - tt::mean(far) * tt::mean(far), to("unstable", false));
  const Var many = parameter("many", tt::randn({1000000}));
  generate_test(tt::sum(many), to("long_sum_unprobed", false));
  generate_test(tt::sum(many), to("long_sum"));
}

/// `factor` times the square of its input, and a gradient that is `slope` times the input.
tt::CustomOp<float> square(std::string torch, float factor = 1, float slope = 2) {
  return {.name = "my_square",
          .torch = std::move(torch),
          .forward = [=](Context& context) { return context.input(0) * context.input(0) * factor; },
          .backward = [=](const Context& context, const Data& grad) -> Gradients {
            return {grad * context.input(0) * slope};
          }};
}

void write_custom(const std::string& name, const tt::CustomOp<float>& op, bool probes = true) {
  const Var x = parameter("x", tt::randn({3, 4}));
  generate_test(tt::sum(tt::tanh(op(x * 0.5).named("y"))), to(name, probes));
}

void custom_ops() {
  write_custom("custom", square("{0} * {0}"));
  write_custom("cast", square("{0}.float().square() @ torch.eye(4)"));
  write_custom("wrong_forward", square("{0} ** 2", 1.001F));
  write_custom("wrong_backward", square("{0} ** 2", 1, 2.002F));
  write_custom("wrong_shape", square("({0} ** 2).T"));
  write_custom("quoted", square("(lambda x: x * x)({0})  # not plain"));
  write_custom("no_rule", square("torch.special.i1e({0}) * 0 + {0} ** 2"));
  write_custom("no_rule_wrong", square("torch.special.i1e({0}) * 0 + {0} ** 2", 1.01F));
  write_custom("no_rule_unprobed", square("torch.special.i1e({0} * 0) + {0} ** 2", 1.01F), false);
  write_custom("bad_syntax", square("torch.square({0}"));
  write_custom("bad_name", square("torch.squarify({0})"));
  write_custom("bad_random", square("F.dropout({0})"));

  tt::CustomOp<float> defined = square("x({0})");  // the leaf is called x too
  defined.preamble =
      "\n    def x(value):\r\n        \"\"\"A \\\\ 'square'.\"\"\"\n        return value**2";
  write_custom("preamble", defined);
  defined.preamble = "def x(:";
  write_custom("bad_preamble", defined);

  tt::CustomOp<float> rough = square("{0} ** 2", 1.002F);
  rough.precision = tt::Precision::bfloat16;
  write_custom("declared_precision", rough);
}

// Correct kernels that the probes must not trip up.
void unusual_kernels() {
  tt::CustomOp<float> buffered = square("{0} ** 2");
  buffered.forward = [out = tt::zeros({3, 4})](Context& context) mutable {
    const float* in = context.input(0).data();
    std::transform(in, in + out.numel(), out.mutable_data(), [](float x) { return x * x; });
    return out;
  };
  write_custom("own_buffer", buffered);

  const tt::CustomOp<float> best{
      .name = "my_topk",
      .torch = "{0}.topk(2).values",
      .forward =
          [](Context& context) {
            const auto [values, indices] = tt::topk(context.input(0), 2);
            context.save(indices);
            return values;
          },
      .backward = [](const Context& context, const Data& grad) -> Gradients {
        const Data zeros = tt::zeros(context.input(0).shape());
        return {tt::scatter_add(zeros, 1, context.saved<std::int64_t>(0), grad)};
      }};
  generate_test(best(parameter("x", tt::randn({8, 6}))), to("open_ties"));
}

// Faults that the recorded batch cannot show.
void hidden_faults() {
  const tt::CustomOp<float> root{
      .name = "my_root",
      .torch = "torch.sqrt({0} + 1e-6)",
      .forward = [](Context& context) { return tt::sqrt(context.input(0) + 2e-6); },
      .backward = [](const Context& context, const Data& grad) -> Gradients {
        return {grad / (context.output() * 2)};
      }};
  const Var x = parameter("x", tt::rand({8}) + 10);
  generate_test(root(x).named("y"), to("wrong_epsilon"));
  generate_test(root(x), to("wrong_epsilon_unprobed", false));

  const tt::CustomOp<float> short_sum{
      .name = "my_sum",
      .torch = "{0}.sum()",
      .forward =
          [](Context& context) { return tt::sum(tt::narrow(context.input(0), 0, 1, 99999)); },
      .backward = [](const Context& context, const Data& grad) -> Gradients {
        return {grad * tt::ones(context.input(0).shape())};
      }};
  const Var many = parameter("many", tt::randn({100000}));
  generate_test(short_sum(many).named("y"), to("lost_term"));
  generate_test(short_sum(many), to("lost_term_unprobed", false));
}

template <class Optimizer>
void write_steps(const std::string& name, const typename Optimizer::Options& options,
                 const std::optional<typename Optimizer::Options>& at_last_step = {}) {
  Network network;
  Optimizer optimizer(network.parameters(), options);
  for (int step = 1; step <= 3; ++step) {
    optimizer.zero_grad();
    const Var loss = network.loss();
    loss.backward();
    if (step == 3 && at_last_step) optimizer.options() = *at_last_step;
    if (step != 2) generate_test(loss, optimizer, to(name + std::to_string(step), step == 3));
    optimizer.step();
  }
}

struct AdamWithoutDecay : tt::optim::AdamW<float> {
  using AdamW::AdamW;
  void update(const tt::optim::Update<float>& update, const Options& options) const override {
    Options changed = options;
    changed.weight_decay = 0;
    AdamW::update(update, changed);
  }
};

void optimizers() {
  using Sgd = tt::optim::SGD<float>;
  write_steps<Sgd>("step_sgd", {.lr = 0.1});
  write_steps<Sgd>("step_damped", {.lr = 0.1, .momentum = 0.9, .dampening = 0.3});
  write_steps<Sgd>("step_nesterov",
                   {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01, .nesterov = true});
  write_steps<tt::optim::Adam<float>>("step_adam", {.weight_decay = 0.01, .amsgrad = true});
  write_steps<tt::optim::AdamW<float>>("step_adamw", {.lr = 0.01});
  write_steps<Sgd>("step_momentum_on", {.lr = 0.1},
                   tt::optim::SGDOptions{.lr = 0.1, .momentum = 0.9, .dampening = 0.3});
  write_steps<Sgd>("step_momentum_off", {.lr = 0.1, .momentum = 0.9},
                   tt::optim::SGDOptions{.lr = 0.1});
  write_steps<tt::optim::Adam<float>>("step_amsgrad_on", {},
                                      tt::optim::AdamOptions{.amsgrad = true});
  write_steps<tt::optim::Adam<float>>("step_amsgrad_off", {.amsgrad = true},
                                      tt::optim::AdamOptions{});
  write_steps<AdamWithoutDecay>("no_decay", {.lr = 1e-6});

  const Var large = parameter("large", tt::randn({600, 500}));
  const tt::optim::AdamW<float> optimizer({large, parameter("idle", tt::randn({2}))}, {});
  const Var loss = tt::sum(tt::mean(large * large, 1));
  generate_test(loss, optimizer, to("step_too_early", false));
  loss.backward();
  generate_test(loss, optimizer, to("step_large", false));
}

void deep(int depth) {
  Var x = parameter("x", tt::ones({1}));
  for (int i = 0; i < depth; ++i) x = x + 1;
  generate_test(x, to("deep"));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  std::filesystem::create_directories(arguments.at(1));
  std::filesystem::current_path(arguments[1]);
  if (arguments[0] == "sample") {
    sample();
  } else if (arguments[0] == "deep") {
    deep(std::stoi(arguments.at(2)));
  } else {
    for (const auto write : {plain_graphs, freed_values, odd_names, doubtful_graphs, custom_ops,
                             unusual_kernels, hidden_faults, optimizers}) {
      tt::manual_seed(0);
      write();
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
