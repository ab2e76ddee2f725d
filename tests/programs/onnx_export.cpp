// Saves models as ONNX for test_onnx_export.py, and tries what onnx::save must refuse.
// Usage: onnx_export models|refusals|spellings FOLDER
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <string>
#include <tinytensor.hpp>
#include <tinytensor/onnx/save.hpp>
#include <tuple>
#include <vector>

#include "../../benchmarks/gpt.hpp"
#include "../../benchmarks/resnet20.hpp"
#include "spelled_op.hpp"

namespace tt = tinytensor;

namespace {

using Path = std::filesystem::path;
using V = tt::Variable<float>;

/// Writes the model's weights, and what it gives for inputs that the export has not seen.
void save_beside(const Path& folder, const tt::StateDict& weights, const tt::StateDict& inputs,
                 const tt::StateDict& expected) {
  tt::save_safetensors(folder / "weights.safetensors", weights);
  tt::save_safetensors(folder / "inputs.safetensors", inputs);
  tt::save_safetensors(folder / "expected.safetensors", expected);
}

void save_resnet20(const Path& folder) {
  auto model = resnet20::make(16);
  const auto images = [] { return tt::randn({2, 3, 32, 32}); };
  (void)model(V(images() * 3 + 1));  // moves the running statistics
  model.eval();
  const V x(images());
  tt::onnx::save(folder / "model.onnx", model(x), x);
  const auto other = images();
  save_beside(folder, model.state_dict(), {{"input", other}},
              {{"output", model(V(other)).value()}});
}

/// Its input is a plain Tensor, and a checkpoint frees all its values.
void save_gpt(const Path& folder) {
  const gpt::Gpt model(128);
  const auto words = [] { return tt::randint(0, gpt::vocabulary, {2, gpt::length}); };
  const auto ids = words();
  tt::onnx::save(folder / "model.onnx", {tt::checkpoint(model, ids)}, {ids});
  const auto other = words();
  save_beside(folder, model.state_dict(), {{"input", other}}, {{"output", model(other).value()}});
}

/// It has several inputs and outputs, with names.
void save_lstm(const Path& folder) {
  const tt::nn::LSTM<float> model(5, 7, {.num_layers = 2, .bidirectional = true});
  const auto draw = [] {
    return std::vector{V(tt::randn({9, 3, 5})).named("x"), V(tt::randn({4, 3, 7})).named("h"),
                       V(tt::randn({4, 3, 7})).named("c")};
  };
  const auto run = [&](const std::vector<V>& in) {
    const auto [y, state] = model(in[0], {in[1], in[2]});
    return std::vector{y.named("y"), state.h.named("last h"), state.c.named("last c")};
  };
  const auto by_name = [](const std::vector<V>& all) {
    tt::StateDict values;
    for (const V& one : all) values.set(one.name(), one.value());
    return values;
  };
  const std::vector<V> inputs = draw();
  tt::onnx::save(folder / "model.onnx", run(inputs), inputs);
  const std::vector<V> other = draw();
  save_beside(folder, model.state_dict(), by_name(other), by_name(run(other)));
}

/// Doubles, integers and bools, from an input that is itself an op's result.
void save_mixed(const Path& folder) {
  using Ids = tt::Variable<std::int64_t>;
  constexpr std::int64_t large = (std::int64_t{1} << 60U) + 1;
  const auto run = [&](const tt::Variable<double>& x, const Ids& ids) {
    return std::tuple{tt::where(ids != 0, x * 0.1, tt::max(x)),
                      tt::div(ids, -2, {.rounding_mode = "floor"}) + large, (x > 0.1) & (ids < 2)};
  };
  const auto x = tt::exp(tt::Variable<double>(tt::randn<double>({7})));
  const Ids ids(tt::arange<std::int64_t>(0, 7));
  const auto [reals, whole, mask] = run(x, ids);
  tt::onnx::save(folder / "model.onnx", {reals, whole, mask}, {x, ids});
  const tt::Variable<double> other(tt::randn<double>({7}));
  const Ids other_ids(tt::arange<std::int64_t>(-3, 4));
  const auto [a, b, c] = run(other, other_ids);
  save_beside(folder, {}, {{"input", other.value()}, {"input_1", other_ids.value()}},
              {{"output", a.value()}, {"output_1", b.value()}, {"output_2", c.value()}});
}

/// Prints each error as a JSON string.
void try_refusals(const Path& file) {
  const auto attempt = [&](const tt::onnx::Values& outputs, const tt::onnx::Values& inputs) {
    try {
      tt::onnx::save(file, outputs, inputs);
      std::cout << "\"saved\"\n";
    } catch (const tt::Error& error) {
      std::cout << tt::detail::json_string(error.what()) << '\n';
    }
  };
  const tt::nn::Linear<float> layer(3, 3);
  const tt::nn::BatchNorm1d<float> norm(3);
  const V x(tt::randn({2, 3}), true);
  const tt::Tensor<float> plain = tt::randn({2, 3});
  attempt(tt::dropout(norm(x)), x);
  const V image(tt::randn({1, 4, 4}), true);
  const V pooled = tt::sum(tt::exp(tt::avg_pool2d(image, 2)));
  attempt(tt::grad(pooled, image, {.create_graph = true})[0], image);
  attempt(layer(plain * 2), plain);
  attempt(layer(plain) + tt::select(plain, 0, 0), plain);
  attempt(x + (layer(x) - x).detach(), x);
  attempt(layer(x), {x, x});
  attempt(V(), x);
  attempt({}, x);
  {
    const tt::NoGradGuard guard;
    attempt(layer(x), x);
  }
  const V before = layer(x);
  tt::fill_(layer.weight.value(), 0);
  attempt(before, x);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const Path folder = words.at(1);
  tt::manual_seed(0);
  if (words[0] == "refusals") {
    try_refusals(folder / "model.onnx");
  } else if (words[0] == "spellings") {
    for (const auto& one : std::filesystem::directory_iterator(folder)) save_spelled_op(one.path());
  } else {
    save_resnet20(folder / "resnet20");
    save_gpt(folder / "gpt");
    save_lstm(folder / "lstm");
    save_mixed(folder / "mixed");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
