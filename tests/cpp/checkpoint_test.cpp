// checkpoint(): the same gradients from far fewer activations.
#include <cstdint>
#include <stdexcept>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "bytes_held.hpp"
#include "expect.hpp"
#include "scratch_folder.hpp"

namespace tt = tinytensor;
namespace nn = tt::nn;

namespace {

using Tensor = tt::Tensor<float>;
using Variable = tt::Variable<float>;

struct Block : nn::Module<float> {
  nn::LayerNorm<float> norm1 = register_module("norm1", nn::LayerNorm<float>(32));
  nn::MultiheadAttention<float> attention =
      register_module("attention", nn::MultiheadAttention<float>(32, 2, {.batch_first = true}));
  nn::LayerNorm<float> norm2 = register_module("norm2", nn::LayerNorm<float>(32));
  nn::Linear<float> up = register_module("up", nn::Linear<float>(32, 128));
  nn::Linear<float> down = register_module("down", nn::Linear<float>(128, 32));

  Variable operator()(Variable x) const {
    const Variable normal = norm1(x);
    x = x + attention(normal, normal, normal, {.need_weights = false, .is_causal = true}).output;
    return x + down(tt::gelu(up(norm2(x))));
  }
};

/// The parameters' gradients, one after another. They are then forgotten.
std::vector<float> take_gradients(const std::vector<Variable>& parameters) {
  std::vector<float> all;
  for (const Variable& parameter : parameters) {
    for (const float element : parameter.grad().to_vector()) all.push_back(element);
    parameter.zero_grad();
  }
  return all;
}

std::int64_t calls(const tt::Profiler<>& profiler, const std::string& op, const char* phase) {
  for (const tt::ProfileRow& row : profiler.rows()) {
    if (row.op == op && row.phase == phase) return row.calls;
  }
  return 0;
}

Variable cube(const Variable& x) {
  const Variable same = x + 0;
  return same * same * same;
}

}  // namespace

#ifndef TINYTENSOR_ADDRESS_SANITIZER
TEST_CASE("a transformer of 24 checkpointed blocks needs under a quarter of the activations") {
  const nn::ModuleList<Block> blocks(24);
  const Tensor input = tt::randn({8, 16, 32});
  struct Step {
    std::int64_t after_forward, peak;
    std::vector<float> gradients;
  };
  const auto step = [&](bool checkpointed) {
    const BytesHeld bytes;
    Variable x = input;
    for (const Block& block : blocks) x = checkpointed ? tt::checkpoint(block, x) : block(x);
    const Variable loss = tt::sum(x);
    const std::int64_t after_forward = bytes.now();
    // A weight's gradient is no activation, so ask only for the small ones, in every block.
    std::vector<Variable> gains;
    for (const Block& block : blocks) gains.push_back(block.norm1.weight);
    const Variable gradients = tt::cat(tt::grad(loss, gains));
    CHECK(bytes.now() == after_forward);
    return Step{after_forward, bytes.peak(), gradients.to_vector()};
  };
  const Step plain = step(false);
  const Step checkpointed = step(true);
  CHECK(checkpointed.after_forward == 24 * input.numel() * 4);
  CHECK(checkpointed.peak <= plain.after_forward / 4);
  CHECK(checkpointed.gradients == plain.gradients);
}

TEST_CASE("nested checkpoints keep the outer inputs, and rebuild one inner block at a time") {
  constexpr std::int64_t activation = std::int64_t{256} * 64 * 4;
  const Variable x(tt::randn({256, 64}), true);
  const auto eight_times = [](const auto& block, Variable y) {
    for (int i = 0; i < 8; ++i) y = block(y);
    return y;
  };
  const auto sine = [](const Variable& y) { return tt::sin(y); };
  const auto inner = [&](const Variable& y) { return tt::checkpoint(eight_times, sine, y); };
  const BytesHeld bytes;
  const Variable loss = tt::sum(tt::checkpoint(eight_times, inner, x));
  CHECK(bytes.now() == 0);
  loss.backward();
  // Eight inner inputs, the eight values of one inner block, and the gradient on its way.
  CHECK(bytes.peak() <= 18 * activation);

  const std::vector<float> nested = take_gradients({x});
  tt::sum(eight_times([&](const Variable& y) { return eight_times(sine, y); }, x)).backward();
  CHECK(nested == take_gradients({x}));
}
#endif

TEST_CASE("a checkpointed block's ops run once more in each backward pass, to the same gradients") {
  const Block block;
  const Tensor x = tt::randn({2, 5, 32});
  tt::sum(block(block(x))).backward();
  const std::vector<float> expected = take_gradients(block.parameters());

  const Variable loss = tt::sum(tt::checkpoint(block, tt::checkpoint(block, x)));
  for (int pass = 0; pass < 2; ++pass) {
    const tt::Profiler profiler;
    loss.backward();
    CHECK(take_gradients(block.parameters()) == expected);
    CHECK(calls(profiler, "layer_norm", "rebuild") == 4);
    CHECK(calls(profiler, "scaled_dot_product_attention", "rebuild") == 2);
    // No rule reads the result of a block's last Linear.
    CHECK(calls(profiler, "linear", "rebuild") == 6);
    CHECK(calls(profiler, "linear", "forward") == 0);
  }
  const ScratchFolder folder;
  CHECK_NOTHROW(tt::generate_test(loss, {.path = folder.path / "test.py", .probes = false}));
}

TEST_CASE("checkpoint passes any arguments and results") {
  const Variable a = learnt({}, {2});
  const Variable b = learnt({}, {3});
  const Variable captured = a + b;
  const auto [product, powers] = tt::checkpoint(
      [&](const Variable& x, const Variable& y, int factor) {
        return std::tuple{(x + 1) * captured * factor, std::vector{cube(x), cube(y)}};
      },
      a, b, 10);
  CHECK(powers[1].item() == 27);
  (product + powers[0] + powers[1]).backward();
  CHECK(a.grad().item() == 10 * (5 + 3) + 12);
  CHECK(b.grad().item() == 10 * 3 + 27);
}

TEST_CASE("a checkpoint draws no second mask, and updates no statistic twice") {
  const auto step = [](bool checkpointed) {
    tt::manual_seed(3);
    const nn::Sequential<float> block(nn::Linear<float>(4, 6), nn::BatchNorm1d<float>(6),
                                      nn::Dropout<float>(0.5), nn::Linear<float>(6, 2));
    const Tensor x = tt::randn({8, 4});
    tt::sum(tt::tanh(checkpointed ? tt::checkpoint(block, x) : block(x))).backward();
    const auto state = block.state_dict();
    return std::tuple{
        take_gradients(block.parameters()), state.get<float>("1.running_mean").to_vector(),
        state.get<std::int64_t>("1.num_batches_tracked").item(), tt::rand({1}).item()};
  };
  CHECK(step(true) == step(false));
}

TEST_CASE("a checkpointed block has higher derivatives") {
  const Variable x = learnt({}, {2});
  const Variable first = tt::grad(tt::checkpoint(cube, x), x, {.create_graph = true})[0];
  const Variable second = tt::grad(first, x, {.create_graph = true})[0];
  CHECK(first.item() == 12);
  CHECK(second.item() == 12);
  CHECK(tt::grad(second, x)[0].item() == 6);

  const auto slope = [](const Variable& y) {
    return tt::grad(cube(y), y, {.create_graph = true})[0];
  };
  CHECK(tt::grad(tt::checkpoint(slope, x), x)[0].item() == 12);
}

TEST_CASE("a checkpointed block is never rebuilt from changed values") {
  const Variable shift = learnt({}, {1}).named("shift");
  const auto block = [&](const Variable& x) { return cube(x + shift); };

  SECTION("a step before backward is an error") {
    const Variable loss = tt::checkpoint(block, Variable(tt::ones({})));
    loss.backward();
    tt::optim::SGD<float>({shift}).step();
    CHECK_REFUSES(loss.backward(), "\"shift\" changed after it was used");
    CHECK(shift.grad().item() == 12);
  }
  SECTION("a block's input is kept, so what came before it may change") {
    const Tensor batch = tt::ones({});
    const Variable loss = tt::checkpoint(block, Variable(batch) + 0);
    tt::fill_(batch, 100);
    loss.backward();
    CHECK(shift.grad().item() == 12);
  }
  SECTION("what is computed from borrowed memory is kept") {
    float batch = 1;
    const Variable loss = tt::checkpoint(block, Variable(tt::from_blob(&batch, {})));
    batch = 100;
    loss.backward();
    CHECK(shift.grad().item() == 12);
  }
  SECTION("a value that the block wrote to is kept") {
    const Variable loss = tt::checkpoint([&] {
      const Variable written = shift + 0;
      tt::fill_(written.value(), 2);
      return cube(written);
    });
    loss.backward();
    CHECK(shift.grad().item() == 12);
  }
}

TEST_CASE("a checkpoint keeps an input that another thread's checkpoint made") {
  const Variable weight = learnt({}, {1});
  const Tensor batch = tt::ones({});
  Variable features;
  std::thread([&] { features = tt::checkpoint([&] { return Variable(batch) + 1; }); }).join();
  const Variable loss = tt::checkpoint([&] { return features * weight; });
  features = {};
  tt::fill_(batch, 100);
  loss.backward();
  CHECK(weight.grad().item() == 2);
}

TEST_CASE("a custom op in a checkpoint does not run again") {
  int runs = 0;
  const tt::CustomOp<float> square{
      .name = "square",
      .torch = "{0} * {0}",
      .forward =
          [&](tt::Context<float>& op) {
            ++runs;
            return op.input(0) * op.input(0);
          },
      .backward = [](const tt::Context<float>& op,
                     const Tensor& grad) { return std::vector{grad * op.input(0) * 2}; }};
  const Variable x = learnt({}, {1});
  tt::checkpoint([&] { return cube(square(x + 1)); }).backward();
  CHECK(x.grad().item() == 6 * 32);
  CHECK(runs == 1);
}

TEST_CASE("a checkpoint ends when its block throws") {
  CHECK_THROWS_AS(tt::checkpoint([]() -> Variable { throw std::range_error("no"); }),
                  std::range_error);
  const tt::Profiler profiler;
  cube(learnt({}, {1})).backward();
  CHECK(calls(profiler, "add", "rebuild") == 0);
}

TEST_CASE("a checkpointed chain of 50,000 ops runs each of them again once") {
  const Variable x = learnt({}, {1});
  const Variable one = learnt({}, {1});
  const Variable loss = tt::checkpoint([&] {
    Variable product = x;
    for (int i = 0; i < 50'000; ++i) product = product * one;
    return product;
  });
  const tt::Profiler profiler;
  loss.backward();
  CHECK(one.grad().item() == 50'000);
  CHECK(calls(profiler, "mul", "rebuild") == 49'999);
}

TEST_CASE("threads may differentiate one checkpointed graph at once") {
  const Block block;
  const Variable x(tt::randn({1, 3, 32}), true);
  const std::vector<float> expected = tt::grad(tt::sum(block(block(x))), x)[0].to_vector();
  const Variable loss = tt::sum(tt::checkpoint(block, tt::checkpoint(block, x)));
  std::vector<int> agreed(4);
  std::vector<std::thread> threads;
  threads.reserve(agreed.size());
  for (int& count : agreed) {
    threads.emplace_back([&] {
      for (int i = 0; i < 20; ++i) count += tt::grad(loss, x)[0].to_vector() == expected ? 1 : 0;
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(agreed == std::vector<int>(4, 20));
}

TEST_CASE("the monitor finds the first non-finite op among values that were dropped") {
  const Variable w = learnt({}, {-2});
  tt::optim::SGD<float> optimizer({w});
  tt::debug::Monitor<float> monitor(optimizer, {.print = false});
  const Variable loss = tt::checkpoint([&] { return cube(tt::log(w + 1) + 1); });
  loss.backward();
  monitor.step(loss);
  CHECK(monitor.findings().at(0).name == "log");
}
