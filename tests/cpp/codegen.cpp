// What generate_test promises on the C++ side: its files, its errors, and no side effects.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <iterator>
#include <memory>
#include <string>
#include <tinytensor.hpp>
#include <tinytensor/custom/python_source.hpp>
#include <utility>
#include <vector>

#include "scratch_folder.hpp"

namespace tt = tinytensor;
namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

namespace {

struct Step : ScratchFolder {
  tt::GenerateTestOptions options{.path = path / "test.py"};
  tt::Variable<float> w = tt::Variable<float>(tt::randn({30, 40}), true).named("fc1.weight");
  tt::Tensor<float> x = tt::randn({20, 40});
  tt::Variable<float> loss = tt::mean(tt::relu(tt::linear(x, w)).named("h"));

  [[nodiscard]] auto entries() const { return std::distance(fs::directory_iterator(path), {}); }
};

}  // namespace

TEST_CASE_METHOD(Step, "generate_test changes nothing, and repeats itself") {
  const auto drawn = tt::default_generator().offset();
  generate_test(loss, options);
  const std::string record = read("test.safetensors");
  CHECK_FALSE(w.grad().defined());
  CHECK(tt::default_generator().offset() == drawn);
  {
    const tt::NoGradGuard guard;
    generate_test(loss, options);
  }
  CHECK((read("test.safetensors") == record));
  CHECK(entries() == 4);

  loss.backward();
  tt::optim::AdamW<float> optimizer({w}, {});
  const std::vector<float> weight = w.to_vector();
  const std::vector<float> gradient = w.grad().to_vector();
  generate_test(loss, optimizer, options);
  CHECK(w.to_vector() == weight);
  CHECK(w.grad().to_vector() == gradient);
  CHECK_THAT(read("test.py"), ContainsSubstring("torch.optim.AdamW([fc1_weight], lr=0.001"));
}

TEST_CASE_METHOD(Step, "generate_test restores the generator that a user's kernel draws from") {
  const tt::CustomOp<float> noisy{
      .name = "noisy",
      .torch = "{0}",
      .forward = [](tt::Context<float>& context) { return context.input(0) + tt::rand({1}) * 0; },
      .backward = [](const tt::Context<float>&,
                     const tt::Tensor<float>& grad) { return std::vector{grad.clone()}; }};
  const auto result = noisy(w);
  const auto drawn = tt::default_generator().offset();
  generate_test(result, options);
  CHECK(tt::default_generator().offset() == drawn);
}

TEST_CASE_METHOD(Step, "probes leave a user's own buffers as the graph knows them") {
  std::vector<float> buffer(static_cast<std::size_t>(x.numel()));
  const tt::CustomOp<float> twice{
      .name = "twice", .torch = "2 * {0}", .forward = [&](tt::Context<float>& context) {
        for (std::size_t i = 0; i < buffer.size(); ++i) buffer[i] = 2 * context.input(0).data()[i];
        return tt::from_blob(buffer.data(), x.shape());
      }};
  const auto result = twice(tt::Variable<float>(x));
  generate_test(result, options);
  CHECK(result.to_vector() == (x * 2).to_vector());
}

TEST_CASE_METHOD(Step, "the real grad() is checked only if one backward() alone wrote it") {
  const auto is_checked = [&] {
    generate_test(loss, options);
    return read("test.py").find("stored_grad") != std::string::npos;
  };
  CHECK_FALSE(is_checked());
  loss.backward();
  CHECK(is_checked());
  loss.backward();
  CHECK_FALSE(is_checked());
}

TEST_CASE_METHOD(Step, "generate_test names a value that has changed, and retires the old script") {
  generate_test(loss, options);
  SECTION("a weight") {
    loss.backward();
    tt::optim::SGD<float>({w}, {.lr = 0.1}).step();
    CHECK_THROWS_WITH(generate_test(loss, options),
                      "generate_test: \"fc1.weight\" changed after the loss was computed; call it "
                      "before optimizer.step()");
  }
  SECTION("an input") {
    x.mutable_data()[0] = 1;
    CHECK_THROWS_WITH(generate_test(loss, options), ContainsSubstring("shape [20, 40] changed"));
  }
  SECTION("the loss") {
    loss.value().mutable_data()[0] = 1;
    CHECK_THROWS_WITH(generate_test(loss, options), ContainsSubstring("the result of mean"));
  }
  CHECK_THAT(read("test.py"), ContainsSubstring("changed after the loss was computed") &&
                                  !ContainsSubstring("assert"));
}

TEST_CASE_METHOD(Step, "generate_test refuses paths that it cannot write") {
  generate_test(loss, options);
  const std::string script = read("test.py");
  CHECK_THROWS_WITH(generate_test(loss, {.path = path / "test.py" / "inside.py"}),
                    ContainsSubstring("cannot write") && ContainsSubstring("inside.py"));
  CHECK_THROWS_WITH(generate_test(loss, {.path = path / "test.safetensors"}),
                    ContainsSubstring("must end in \".py\""));
  CHECK(read("test.py") == script);
  CHECK_THROWS_AS(generate_test(tt::Variable<float>(), options), tt::Error);

  fs::remove(path / "test.dot");
  fs::create_directory(path / "test.dot");
  CHECK_THROWS_WITH(generate_test(loss * 2, options), ContainsSubstring("test.dot"));
  CHECK_THAT(read("test.py"), ContainsSubstring("did not finish: cannot write"));
  CHECK(entries() == 4);
}

TEST_CASE_METHOD(Step, "generate_test refuses a root that no op made") {
  CHECK_THROWS_WITH(generate_test(w, options), ContainsSubstring("is the result of no op"));
  const tt::NoGradGuard guard;
  CHECK_THROWS_WITH(generate_test(tt::sum(w), options), ContainsSubstring("NoGradGuard"));
  CHECK(entries() == 0);
}

TEST_CASE_METHOD(Step, "generate_test replaces no file of the user's") {
  std::string name;
  SECTION("a checkpoint") {
    name = "test.safetensors";
    tt::save_checkpoint(path / name, tt::nn::Linear<float>(2, 2));
  }
  SECTION("a program") {
    write(name = "test.py", "import tinytensor_check\n\ndef step(record):\n    pass\n");
  }
  SECTION("a picture") { write(name = "test.dot", "digraph mine {}\n"); }
  SECTION("a package") {
    fs::create_directory(path / "tinytensor_check");
    write(name = "tinytensor_check/__init__.py", "mine = True\n");
  }
  const std::string before = read(name);
  CHECK_THROWS_WITH(generate_test(loss, options),
                    ContainsSubstring(name.substr(0, name.find('/')) + "\" is in the way"));
  CHECK((read(name) == before));
  CHECK(entries() == 1);
}

TEST_CASE_METHOD(Step, "generate_test replaces its own files, also edited, old or empty ones") {
  generate_test(loss, options);
  const std::string script = read("test.py");
  const std::string record = read("test.safetensors");
  SECTION("edited") {
    write("test.py", "# My notes.\n" + script.substr(script.find("import os")) + "print(1)\n");
  }
  SECTION("of version 1") {
    const std::string version = R"("version":")";
    std::string old = record;
    old[old.find(version) + version.size()] = '1';
    write("test.safetensors", old);
  }
  SECTION("empty") {
    for (const char* name : {"test.py", "test.safetensors", "test.dot"}) write(name, "");
  }
  generate_test(loss, options);
  CHECK(read("test.py") == script);
  CHECK((read("test.safetensors") == record));
}

TEST_CASE_METHOD(Step, "generate_test mends its copy of the checker") {
  generate_test(loss, options);
  const std::string source = read("tinytensor_check/script.py");
  write("tinytensor_check/script.py", "stale");
  // A package would be imported in place of the module of its name.
  fs::create_directory(path / "tinytensor_check/script");
  write("tinytensor_check/script/__init__.py", "stale");
  write("tinytensor_check/notes.txt", "mine");
  generate_test(loss, options);
  CHECK(read("tinytensor_check/script.py") == source);
  CHECK_FALSE(fs::exists(path / "tinytensor_check/script/__init__.py"));
  CHECK(read("tinytensor_check/notes.txt") == "mine");
}

TEST_CASE_METHOD(Step, "generate_test calls no kernel whose CustomOp has gone or changed") {
  int calls = 0;
  const auto counting = [&] {
    return std::make_unique<tt::CustomOp<float>>(tt::CustomOp<float>{
        .name = "counting", .torch = "{0}", .forward = [&](tt::Context<float>& context) {
          ++calls;
          return context.input(0).clone();
        }});
  };
  auto op = counting();
  static_cast<void>((*op)(x));
  bool probed = false;
  SECTION("still there") { probed = true; }
  SECTION("destroyed") { op.reset(); }
  SECTION("moved away") { const tt::CustomOp<float> other = std::move(*op); }
  SECTION("assigned to") { *op = *counting(); }
  SECTION("with another kernel") { op->forward = counting()->forward; }
  SECTION("with another meaning") { op->torch = "-{0}"; }
  generate_test(loss, options);
  CHECK((calls > 1) == probed);
  CHECK_THAT(read("test.py"), ContainsSubstring("\"counting\", called outside the graph"));
}

TEST_CASE("a declaration that makes no sense is refused") {
  const auto refusal = [](tt::CustomOp<float> op) -> std::string {
    op.name = "mine";
    op.torch = "{0}";
    op.forward = [](tt::Context<float>& context) { return context.input(0).clone(); };
    try {
      static_cast<void>(op(tt::Variable<float>(tt::ones({2})), tt::arange(2)));
    } catch (const tt::Error& error) {
      return error.what();
    }
    return "";
  };
  CHECK(
      refusal({.quantised = {{.bits = 4}}, .approximate = {{"exp", 1e-3}}, .ranges = {{.low = 0}}})
          .empty());
  CHECK_THAT(refusal({.quantised = {{.input = 2}}}), ContainsSubstring("inputs go from 0 to 1"));
  CHECK_THAT(refusal({.quantised = {{.bits = 1}}}), ContainsSubstring("from 2 to 24"));
  CHECK_THAT(refusal({.quantised = {{.block = -1}}}), ContainsSubstring("a block of -1"));
  CHECK_THAT(refusal({.approximate = {{"gelu", 1e-3}}}),
             ContainsSubstring("\"gelu\", which is not"));
  CHECK_THAT(refusal({.approximate = {{"exp", 0}}}), ContainsSubstring("must be above 0"));
  CHECK_THAT(refusal({.approximate = {{"exp", 0.1}, {"exp", 0.2}}}), ContainsSubstring("twice"));
  CHECK_THAT(refusal({.ranges = {{.input = 1}}}), ContainsSubstring("holds int64"));
  CHECK_THAT(refusal({.ranges = {{.low = 1, .high = 1}}}), ContainsSubstring("not below .high"));
  CHECK_THAT(refusal({.ranges = {{.high = 0}, {.input = 0, .low = 1}}}),
             ContainsSubstring("do not overlap"));
}

TEST_CASE("only expressions that are sure to parse are written as plain Python") {
  using tt::detail::codegen::PlainExpression;
  for (const char* plain :
       {"F.gelu(x)", "F.layer_norm(x, (x.shape[-1],), w, b, eps=1e-05)", "-x ** 2. @ w.T + 0.5",
        "F.gelu(x, approximate='tanh')", "x[..., ::2, 1:-1, None] >= (y == 0)",
        "torch.einsum(\"ij, jk->ik\", a, b)", "torch.cat([a, b], dim=1)", "x.sum()"}) {
    CAPTURE(plain);
    CHECK(PlainExpression::accepts(plain));
  }
  for (const char* doubtful :
       {"",          "F.gelu(x", "F.gelu(x))", "x +",   "x y",  "f(a=1, 2)", "f(a=1, a=2)",
        "f(,)",      "x[]",      "01",         "1e",    "1x",   "x.1",       "x.lambda",
        "f('a)",     "x # y",    "x\ny",       "x = 1", "x, y", "f(None=1)", "x[1:2:3:4]",
        "lambda: x", "x; y",     "f(x]"}) {
    CAPTURE(doubtful);
    CHECK_FALSE(PlainExpression::accepts(doubtful));
  }
}
