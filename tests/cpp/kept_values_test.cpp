// Which values a graph keeps, and how it gets the others back.
#include <cstdint>
#include <thread>
#include <tinytensor/autograd/checked_replay.hpp>
#include <vector>

#include "bytes_held.hpp"
#include "expect.hpp"
#include "read_audit.hpp"
#include "scratch_folder.hpp"
#include "settings.hpp"

namespace tt = tinytensor;
namespace nn = tt::nn;
namespace detail = tt::detail;

namespace {

using Tensor = tt::Tensor<float>;
using Variable = tt::Variable<float>;

const detail::Node& input_of(const Variable& result, std::size_t edge = 0) {
  return *detail::node_of(result)->inputs[edge].node;
}

/// A new handle on an input, as the library makes for a backward rule.
Variable handle_on_input(const Variable& result) {
  return detail::variable<float>(detail::hold(input_of(result)));
}

/// Replays the graph as `generate_test` does, and returns how many values that rebuilt.
std::size_t replay(const Variable& root) {
  const detail::Walk walk({&detail::node_of(root), 1}, detail::Walk::Follow::everything);
  detail::CheckedReplay values(walk);
  for (std::size_t i = walk.size(); i-- > 0;) values.visit(*walk.node(walk.order()[i]));
  return values.rebuilt();
}

void write_test(const Variable& loss) {
  const ScratchFolder folder;
  tt::generate_test(loss, {.path = folder.path / "test.py", .probes = false});
}

}  // namespace

#ifndef TINYTENSOR_ADDRESS_SANITIZER
namespace {

// Every activation in these tests is [256, 64].
constexpr std::int64_t activation = std::int64_t{256} * 64 * 4;

Variable through(const std::vector<nn::Linear<float>>& layers, Variable x) {
  for (const auto& layer : layers) x = tt::relu(layer(x));
  return x;
}

std::vector<nn::Linear<float>> twenty_layers() {
  std::vector<nn::Linear<float>> layers;
  layers.reserve(20);
  for (int i = 0; i < 20; ++i) layers.emplace_back(64, 64);
  return layers;
}

}  // namespace

TEST_CASE("twenty Linear and ReLU layers keep one activation each") {
  const auto layers = twenty_layers();
  const Tensor x = tt::randn({256, 64});
  const BytesHeld bytes;
  {
    const Variable loss = tt::sum(through(layers, x));
    CHECK(bytes.now() == 20 * activation);
    CHECK(misdeclared_reads(detail::node_of(loss)).empty());
    CHECK(replay(loss) == 20);
    CHECK(bytes.now() == 20 * activation);
    CHECK(bytes.peak() <= 24 * activation);
  }
  CHECK(bytes.now() == 0);
}

TEST_CASE("a value lives as long as a handle on it does") {
  const Variable x(tt::ones({256, 64}), true);
  const BytesHeld bytes;
  Variable kept = x + 1;
  Variable copy = kept;
  const Variable loss = tt::sum(kept + 1 + 1);
  loss.backward();
  x.zero_grad();
  kept = {};
  CHECK(bytes.now() == activation);
  CHECK(copy.at({5, 5}) == 2);
  copy = {};
  CHECK(bytes.now() == 0);
  CHECK(handle_on_input(loss).at({5, 5}) == 4);
  CHECK(bytes.now() == 0);
}

TEST_CASE("a product keeps a factor only if the other one needs a gradient") {
  const Variable x(tt::ones({256, 64}), true);
  const Variable weight(tt::ones({64, 64}));
  const BytesHeld bytes;
  const Variable frozen = tt::sum(tt::matmul(x + 1, weight));
  CHECK(bytes.now() == 0);
  weight.requires_grad_(true);
  const Variable learning = tt::sum(tt::matmul(x + 1, weight));
  CHECK(bytes.now() == activation);
}

TEST_CASE("a view keeps its base's memory, and no more") {
  const Variable x(tt::ones({256, 64}), true);
  const BytesHeld bytes;
  Variable row = tt::select(tt::transpose(x * 3, 0, 1), 0, 2);
  const Variable loss = tt::sum(row);
  CHECK(bytes.now() == activation);
  CHECK(row.at({0}) == 3);
  CHECK(replay(loss) == 2);
  row = {};
  CHECK(bytes.now() == 0);
  CHECK(replay(loss) == 3);
}

TEST_CASE("a frozen backbone holds only its result, as under NoGradGuard") {
  const nn::Conv2d<float> conv(16, 16, 3, {.padding = 1});
  const nn::BatchNorm2d<float> norm(16);
  const nn::GroupNorm<float> groups(4, 16);
  const nn::LayerNorm<float> layer_norm(16);
  const nn::Linear<float> head(16, 2);
  for (const auto& frozen :
       {conv.parameters(), norm.parameters(), groups.parameters(), layer_norm.parameters()}) {
    for (const Variable& parameter : frozen) parameter.requires_grad_(false);
  }
  const auto backbone = [&](Variable x) {
    for (int i = 0; i < 4; ++i) {
      x = tt::max_pool2d(tt::relu(groups(norm(conv(x)))),
                         {.kernel_size = 3, .stride = 1, .padding = 1});
      x = x + layer_norm(tt::scaled_dot_product_attention(x, x, x, {.is_causal = true})) * 0.5;
    }
    return x;
  };
  const Tensor images = tt::randn({16, 16, 16, 16});
  constexpr std::int64_t result = std::int64_t{16} * 16 * 16 * 16 * 4;
  const std::int64_t peak_under_guard = [&] {
    const tt::NoGradGuard guard;
    const BytesHeld unrecorded;
    backbone(images);
    return unrecorded.peak();
  }();
  const BytesHeld bytes;
  SECTION("called as it is") {
    const Variable loss = tt::sum(head(backbone(images)));
    CHECK(bytes.now() == result);
    CHECK(bytes.peak() <= peak_under_guard);
  }
  SECTION("under checkpoints") {
    const Variable loss = tt::sum(head(tt::checkpoint(backbone, tt::checkpoint(backbone, images))));
    CHECK(bytes.now() == result);
  }
}
#endif

TEST_CASE("a dropped value keeps its shape and type") {
  const Variable loss = tt::sum(tt::transpose(learnt({2, 3}, {1, 2, 3, 4, 5, 6}) + 1, 0, 1));
  const detail::Node& dropped = input_of(loss);
  CHECK_FALSE(dropped.has_value());
  CHECK(dropped.value.shape == tt::Shape{3, 2});
  CHECK(dropped.value.strides == tt::Shape{1, 3});
  CHECK(dropped.value.dtype == detail::DType::float32);
  expect_values(handle_on_input(loss), {3, 2}, {2, 5, 3, 6, 4, 7});
  CHECK_FALSE(dropped.has_value());
}

TEST_CASE("writes to a value in the graph") {
  const Variable x = learnt({2}, {1, 2});
  Variable hidden = (x + 1).named("hidden");

  SECTION("one that was written to before its consumer ran stays") {
    tt::fill_(hidden.value(), 7);
    const Variable loss = tt::sum(hidden + 1);
    hidden = {};
    expect_values(handle_on_input(loss), {2}, {8, 8});
    CHECK_REFUSES(write_test(loss), "\"hidden\" changed");
  }
  SECTION("one that was written to afterwards is an error for whoever needs it") {
    const Variable unread = tt::sum(hidden + 1);
    const Variable read = tt::sum(hidden * hidden);
    tt::fill_(tt::select(hidden.value(), 0, 0), 7);
    hidden = {};
    unread.backward();
    expect_values(x.grad(), {2}, {1, 1});
    CHECK_REFUSES(read.backward(), "\"hidden\" changed");
    CHECK_REFUSES(handle_on_input(unread), "\"hidden\" changed");
    CHECK_REFUSES(write_test(unread), "\"hidden\" changed");
  }
  SECTION("a write through a Tensor that outlived the handle does not reach the graph") {
    const Variable loss = tt::sum(hidden);
    const Tensor elements = hidden.value();
    hidden = {};
    tt::fill_(elements, 7);
    expect_values(handle_on_input(loss), {2}, {2, 3});
  }
  SECTION("a write through a view of a dropped value is seen") {
    const Variable first = tt::select(hidden, 0, 0).named("first");
    const Variable loss = tt::sum(hidden) + first * first;
    hidden = {};
    tt::fill_(first.value(), 7);
    CHECK_REFUSES(loss.backward(), "\"first\" changed");
  }
  SECTION("nothing is rebuilt from a leaf that has changed") {
    const Variable loss = tt::sum(hidden);
    hidden = {};
    tt::fill_(x.named("x").value(), 7);
    CHECK_REFUSES(handle_on_input(loss), "\"x\" changed");
    CHECK_REFUSES(write_test(loss), "optimizer.step()");
  }
}

TEST_CASE("generate_test names the ops if a rebuilt value does not lead to the kept one") {
  std::vector<float> batch{1, 2};
  const Variable w = learnt({2}, {3, 4});
  const Variable loss = tt::sum(tt::tanh((tt::from_blob(batch.data(), {2}) + w) / 100) * 2);
  write_test(loss);
  batch[0] = 5;
  CHECK_REFUSES(write_test(loss), "the result of tanh, of shape [2], does not come back");
  CHECK_REFUSES(write_test(loss), "run again: add, div, tanh.");
}

TEST_CASE("a value is rebuilt with the thread count that its op had") {
  const Settings settings;
  tt::Generator generator(1);
  const Tensor images = tt::randn({6, 8, 16, 16}, generator);
  const Variable weight(tt::randn({8, 8, 3, 3}, generator), true);
  // Each thread sums a weight's gradient over its own images, so the rounding depends on the count.
  const auto gradient_on = [&](int threads) {
    tt::set_num_threads(threads);
    const Variable loss = tt::sum(tt::tanh(tt::conv2d(images, weight) / 10));
    return tt::grad(loss, weight, {.create_graph = true})[0];
  };
  const Variable after_dropped = gradient_on(3) + 0;
  REQUIRE(gradient_on(1).to_vector() != after_dropped.to_vector());
  REQUIRE_FALSE(input_of(after_dropped).has_value());
  CHECK(handle_on_input(after_dropped).to_vector() == after_dropped.to_vector());
  CHECK(tt::get_num_threads() == 1);
}

TEST_CASE("the higher derivatives of cross_entropy do not need its logits again") {
  const Variable x = learnt({1, 2}, {0, 0});
  std::vector<float> lent{0, 0};
  const Tensor offset = tt::zeros({1, 2});
  const Variable loss = tt::cross_entropy(x * 2 + tt::from_blob(lent.data(), {1, 2}) + offset,
                                          tt::Tensor<std::int64_t>({1}, {0}));
  SECTION("the gradient's graph can be checked") {
    write_test(tt::grad(loss, x, {.create_graph = true})[0]);
  }
  SECTION("lent memory was refilled") { lent[0] = 5; }
  SECTION("an input was overwritten") { tt::fill_(offset, 5); }
  const Variable slope = tt::grad(loss, x, {.create_graph = true})[0];
  expect_values(slope, {1, 2}, {-1, 1});
  // The Hessian is 4 (diag(p) - p p^T), with p = (0.5, 0.5).
  expect_values(tt::grad(tt::select(tt::flatten(slope), 0, 0), x)[0], {1, 2}, {1, -1});
}

TEST_CASE("a chain of 100,000 dropped values is rebuilt and freed without recursion") {
  Variable total = learnt({}, {0});
  for (int i = 0; i < 100'000; ++i) total = total + 1;
  CHECK(handle_on_input(total).item() == 99'999);
  CHECK(replay(total) == 99'999);
}

TEST_CASE("a value that two branches use is rebuilt once") {
  Variable x = learnt({}, {0});
  for (int i = 0; i < 100; ++i) x = x + x;
  const tt::Profiler profiler;
  CHECK(handle_on_input(x).item() == 0);
  CHECK(profiler.rows()[0].calls == 99);
}

TEST_CASE("threads may drop and rebuild the same value at once") {
  const Variable loss = tt::sum(learnt({2}, {1, 2}) + 1 + 1);
  std::vector<float> totals(4);
  std::vector<std::thread> threads;
  threads.reserve(totals.size());
  for (float& total : totals) {
    threads.emplace_back([&loss, &total] {
      for (int i = 0; i < 2000; ++i) total += handle_on_input(loss).at({1});
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(totals == std::vector<float>(4, 8000));
  CHECK_FALSE(input_of(loss).has_value());
}
