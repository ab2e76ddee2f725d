// generate_test computes again the values that the graph has freed, and trusts them only if they
// lead to the kept ones.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tinytensor.hpp>
#include <tinytensor/autograd/walk.hpp>
#include <tinytensor/core/buffer_cache.hpp>
#include <vector>

#include "scratch_folder.hpp"

namespace tt = tinytensor;
using Catch::Matchers::ContainsSubstring;
using Tensor = tt::Tensor<float>;
using Variable = tt::Variable<float>;

namespace {

struct Recorder : ScratchFolder {
  tt::GenerateTestOptions options{.path = path / "test.py"};

  [[nodiscard]] std::vector<float> recorded(const std::string& key) const {
    return tt::load_safetensors(path / "test.safetensors").get<float>(key).to_vector();
  }

  [[nodiscard]] bool counts_as_rebuilt(std::size_t count) const {
    const std::string field = R"(\"rebuilt\":)" + std::to_string(count);
    const std::string record = read("test.safetensors");
    return record.find(field + ',') != std::string::npos ||
           record.find(field + '}') != std::string::npos;
  }
};

std::size_t freed_values(const Variable& root) {
  const tt::detail::NodePtr node = tt::detail::node_of(root);
  const tt::detail::Walk walk({&node, 1}, tt::detail::Walk::Follow::everything);
  std::size_t freed = 0;
  for (std::size_t id = 0; id < walk.size(); ++id) freed += walk.node(id)->has_value() ? 0 : 1;
  return freed;
}

}  // namespace

TEST_CASE_METHOD(Recorder, "freed values are recorded, counted and freed again") {
  const Variable w(Tensor({3}, {1, -2, 3}), true);
  // The rules of add and sum read no values, so all three of these are freed.
  const Variable loss = tt::sum((((w + 1).named("a") + 10).named("b") + w).named("c"));
  REQUIRE(freed_values(loss) == 3);

  generate_test(loss, options);
  CHECK(recorded("a") == std::vector<float>{2, -1, 4});
  CHECK(recorded("b") == std::vector<float>{12, 9, 14});
  CHECK(recorded("c") == std::vector<float>{13, 7, 17});
  CHECK(counts_as_rebuilt(3));
  CHECK(freed_values(loss) == 3);
  loss.backward();
  CHECK(w.grad().to_vector() == std::vector<float>{2, 2, 2});
}

TEST_CASE_METHOD(Recorder, "a value that does not come back is named, and nothing passes") {
  std::vector<float> lent{1, 2, 3};
  const Variable w(tt::zeros({3}), true);
  const Variable first = tt::exp(w).named("first");
  const Variable kept =
      ((first + tt::from_blob(lent.data(), {3})).named("shifted") - w).named("kept");
  const Variable loss = tt::sum(tt::tanh(kept).named("later"));
  generate_test(loss, options);
  const std::size_t freed = freed_values(loss);

  // The graph cannot see a write to lent memory. This one changes the last bit of `kept`.
  lent[1] = std::nextafter(lent[1], 3.0F);
  CHECK_THROWS_WITH(generate_test(loss, options),
                    ContainsSubstring("kept") && ContainsSubstring("add") &&
                        ContainsSubstring("sub") && !ContainsSubstring("exp") &&
                        !ContainsSubstring("tanh"));
  CHECK_THAT(read("test.py"), ContainsSubstring("did not finish") && !ContainsSubstring("assert"));
  CHECK(freed_values(loss) == freed);

  lent[1] = 2;
  CHECK_NOTHROW(generate_test(loss, options));
}

TEST_CASE_METHOD(Recorder, "the loss has to come back too") {
  std::vector<float> lent{1, 2, 3};
  const Variable loss = tt::sum(Variable(tt::zeros({3}), true) + tt::from_blob(lent.data(), {3}));
  lent[0] = 5;
  CHECK_THROWS_WITH(generate_test(loss, options),
                    ContainsSubstring("add") && ContainsSubstring("sum"));
}

TEST_CASE_METHOD(Recorder, "a custom op is never run to rebuild a value") {
  int calls = 0;
  // It never gives the same result twice.
  const tt::CustomOp<float> drifting{
      .name = "drifting",
      .torch = "{0} + 1",
      .forward = [&](tt::Context<float>& context) { return context.input(0) + ++calls; },
      .backward = [](const tt::Context<float>&,
                     const Tensor& grad) { return std::vector{grad.clone()}; }};
  const auto block = [&](const Variable& x) {
    return drifting((x + 10).named("before")).named("result") + 100;
  };
  const Variable w(Tensor({2}, {1, 2}), true);
  Variable loss;
  SECTION("plainly") { loss = tt::sum(block(w)); }
  SECTION("under checkpoint") { loss = tt::sum(tt::checkpoint(block, w)); }
  options.probes = false;
  generate_test(loss, options);
  CHECK(calls == 1);
  CHECK(recorded("before") == std::vector<float>{11, 12});
  CHECK(recorded("result") == std::vector<float>{12, 13});
}

TEST_CASE_METHOD(Recorder, "a checkpointed graph is rebuilt a few values at a time") {
  constexpr std::int64_t elements = 70'000;
  constexpr std::size_t blocks = 12;
  const auto block = [](const Variable& x) { return tt::tanh(tt::sin(tt::tanh(tt::sin(x)))); };
  Variable h(tt::randn({elements}), true);
  for (std::size_t i = 0; i < blocks; ++i) h = tt::checkpoint(block, h);
  const Variable loss = tt::sum(h);
  const std::size_t freed = freed_values(loss);
  REQUIRE(freed >= 3 * blocks);

  // Whatever generate_test takes beyond the idle buffers is left idle in turn.
  const std::size_t idle = tt::detail::buffer_cache().idle_bytes();
  generate_test(loss, options);
  CHECK(tt::detail::buffer_cache().idle_bytes() <= idle + 8 * elements * sizeof(float));
  CHECK(counts_as_rebuilt(freed));
  CHECK(freed_values(loss) == freed);
}
