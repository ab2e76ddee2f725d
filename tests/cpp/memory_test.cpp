// Memory that is used again: gradients that are written over, small blocks, and copies in tiles.
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>
#include <thread>
#include <vector>

#include "expect.hpp"
#include "settings.hpp"

namespace tt = tinytensor;
using Tensor = tt::Tensor<float>;
using Variable = tt::Variable<float>;

TEST_CASE("the gradients of overlapping slices add up") {
  const Variable x(tt::zeros({3, 4}), true);
  const Variable loss = tt::sum(tt::select(x, 0, 1)) + tt::sum(tt::narrow(x, 1, 1, 2) * 10) +
                        tt::sum(tt::slice(x, 1, 0, {}, 3) * 100) +
                        tt::sum(tt::narrow(x, 0, 1, 2) * 1000) + tt::sum(tt::narrow(x, 1, 2, 0));
  loss.backward();
  expect_values(x.grad(), {3, 4},
                {100, 10, 10, 100, 1101, 1011, 1011, 1101, 1100, 1010, 1010, 1100});
}

TEST_CASE("a gradient that two inputs share is written over by neither") {
  const Variable a = learnt({2}, {-1, 1});
  const Variable b = learnt({2}, {1, -1});
  const Tensor weights({2}, {3, 5});
  SECTION("by an element-wise rule") {
    tt::sum((tt::relu(a) + tt::relu(b)) * weights).backward();
    expect_values(a.grad(), {2}, {0, 5});
    expect_values(b.grad(), {2}, {3, 0});
  }
  SECTION("through a view") {
    tt::sum((tt::reshape(tt::relu(a), {1, 2}) + tt::reshape(tt::relu(b), {1, 2})) * weights)
        .backward();
    expect_values(a.grad(), {2}, {0, 5});
    expect_values(b.grad(), {2}, {3, 0});
  }
  SECTION("by a sum or a slice") {
    const Variable copy = b * 1;
    const Variable earlier = tt::select(a, 0, 0) + tt::sum(a * weights);
    (tt::sum((a + copy) * weights) + earlier).backward();
    expect_values(a.grad(), {2}, {7, 10});
    expect_values(b.grad(), {2}, {3, 5});
  }
}

TEST_CASE("no gradient that the user can see is written over") {
  const Variable x = learnt({2}, {-1, 1});
  const Variable hidden = tt::relu(x);
  std::vector<float> memory{3, 5};
  hidden.backward(tt::from_blob(memory.data(), {2}));
  CHECK(memory == std::vector<float>{3, 5});

  const Tensor first = x.grad();
  const Tensor seed({2}, {7, 9});
  hidden.backward(seed);
  expect_values(seed, {2}, {7, 9});
  expect_values(first, {2}, {0, 5});
  expect_values(x.grad(), {2}, {0, 14});

  const auto both = tt::grad(tt::sum(hidden * seed), std::vector{hidden, x});
  expect_values(both[0], {2}, {7, 9});
  expect_values(both[1], {2}, {0, 9});
}

TEST_CASE("a weight that is stored transposed gets its gradient in its own order") {
  const Variable stored = learnt({2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor x({2, 2}, {1, 2, 3, 4});
  const Tensor upstream({2, 3}, {1, 0, 2, 0, 1, 3});
  tt::linear(x, tt::transpose(stored, 0, 1)).backward(upstream);
  expect_values(stored.grad(), {2, 3}, {1, 3, 11, 2, 4, 16});
  stored.zero_grad();
  tt::matmul(upstream, tt::transpose(stored, 0, 1)).backward(x);
  expect_values(stored.grad(), {2, 3}, {1, 3, 11, 2, 4, 16});
}

TEST_CASE("a copy that transposes moves every element, on any number of threads") {
  const Settings settings;
  tt::set_num_threads(GENERATE(1, 3));
  constexpr std::int64_t planes = 3;
  constexpr std::int64_t rows = 37;
  constexpr std::int64_t columns = 531;
  const auto source =
      tt::reshape(tt::arange<std::int64_t>(planes * rows * columns), {planes, rows, columns});
  std::vector<std::int64_t> expected;
  expected.reserve(source.numel());
  for (std::int64_t at = 0; at < source.numel(); ++at) {
    expected.push_back((at / (rows * columns) * rows + at % rows) * columns + at / rows % columns);
  }
  const auto turned = [](const auto& x) { return tt::flatten(tt::transpose(x, 1, 2)); };
  CHECK(turned(source).to_vector() == expected);
  CHECK(tt::cast<std::int64_t>(turned(tt::cast<float>(source))).to_vector() == expected);
  CHECK(turned(source > 777).to_vector() == (turned(source) > 777).to_vector());
}

TEST_CASE("small tensors may outlive their thread, and end on another") {
  std::vector<Tensor> made;
  std::thread([&] {
    static thread_local const Tensor until_the_end = tt::ones({5});
    for (int i = 0; i < 3000; ++i) made.push_back(until_the_end * i);
  }).join();
  float total = 0;
  std::thread([&] {
    for (; !made.empty(); made.pop_back()) total += tt::sum(made.back()).item() / 5;
  }).join();
  CHECK(total == 2999 * 1500);
}

TEST_CASE("a layer keeps the alignment that its class asks for") {
  struct alignas(256) Aligned {
    Variable operator()(const Variable& x) const {
      return x + static_cast<float>(reinterpret_cast<std::uintptr_t>(this) % 256);
    }
  };
  const tt::nn::Sequential<float> model(Aligned{}, Aligned{}, Aligned{});
  CHECK(model(tt::zeros({})).item() == 0);
}
