// The record is written as it is made: little is held meanwhile, and the file is still plain.
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tinytensor.hpp>
#include <utility>
#include <vector>

#include "scratch_folder.hpp"
#include "tinytensor/core/buffer_cache.hpp"

namespace tt = tinytensor;
using Variable = tt::Variable<float>;

TEST_CASE_METHOD(ScratchFolder, "generate_test holds a few gradients and steps at a time") {
  constexpr std::int64_t elements = 70'000;
  constexpr int layers = 24;
  std::vector<Variable> gains;
  Variable h = tt::randn({elements});
  for (int i = 0; i < layers; ++i) h = h * gains.emplace_back(tt::randn({elements}), true);
  const Variable loss = tt::sum(h);
  loss.backward();
  const tt::optim::AdamW<float> optimizer(gains, {});

  // Whatever generate_test takes beyond the idle buffers is left idle in turn.
  const std::size_t idle = tt::detail::buffer_cache().idle_bytes();
  tt::generate_test(loss, optimizer, {.path = path / "test.py"});
  CHECK(tt::detail::buffer_cache().idle_bytes() <= idle + 12 * elements * sizeof(float));

  const tt::StateDict record = tt::load_safetensors(path / "test.safetensors");
  CHECK(record.get<float>("loss").item() == loss.item());
  CHECK((record.get<float>("parameter_1.grad").to_vector() == gains[0].grad().to_vector()));
}

TEST_CASE_METHOD(ScratchFolder, "each tensor of a record starts at a multiple of its element") {
  const Variable x = Variable(tt::randn({3}), true);
  const auto wide = tt::cast<double>(tt::masked_fill(x, x < 0, 0)).named("wide");
  tt::generate_test(tt::sum(wide), {.path = path / "test.py"});
  const std::string file = read("test.safetensors");
  int tensors = 0;
  for (const auto& [type, size] : {std::pair{"BOOL", 1U}, {"F32", 4U}, {"F64", 8U}}) {
    const std::string mark = std::string(R"("dtype":")") + type;
    for (auto at = file.find(mark); at != std::string::npos; at = file.find(mark, at + 1)) {
      const std::size_t offsets = file.find(R"(offsets":[)", at) + 10;
      CHECK(std::stoul(file.substr(offsets, 20)) % size == 0);
      ++tensors;
    }
  }
  CHECK(tensors > 20);
  CHECK(file[0] % 8 == 0);
  const auto stored = tt::load_safetensors(path / "test.safetensors").get<double>("wide");
  CHECK(stored.to_vector() == wide.to_vector());
}

TEST_CASE("an input that a long list repeats gets each of its shares") {
  const Variable a(tt::ones({1}), true);
  const Variable b(tt::ones({1}), true);
  // The second list finds what the first left behind about where `a` and `b` stood.
  const Variable first = tt::cat({a, b, b, a, b}) * tt::arange<float>(1, 6);
  const Variable second = tt::cat({b, b, a}) * tt::arange<float>(10, 40, 10);
  (tt::sum(first) + tt::sum(second)).backward();
  CHECK(a.grad().item() == 1 + 4 + 30);
  CHECK(b.grad().item() == 2 + 3 + 5 + 10 + 20);
}
