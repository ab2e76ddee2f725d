// Saves models as ONNX for test_onnx_export.py, and tries what onnx::save must refuse.
// Usage: onnx_export models|refusals|leaks|spellings FOLDER
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <functional>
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

/// Bytes in, 16-bit weights and steps, and each narrow type out.
template <class T>
void save_narrow(const Path& folder) {
  using Bytes = tt::Variable<std::uint8_t>;
  const tt::nn::Linear<T> layer(8, 8);
  const tt::Variable<T> table = tt::Variable<T>(tt::randn<T>({256, 8})).named("table");
  const auto run = [&](const Bytes& bytes, const tt::Variable<T>& x) {
    const auto rows = tt::embedding(tt::cast<std::int64_t>(bytes), table);
    const auto y = tt::cat({tt::softmax(layer(rows + x) * 0.1, -1), tt::relu(rows)}, 0);
    const auto wrapped = bytes * 3 + 100;
    const auto centred = tt::cast<std::int8_t>(wrapped) - 8;
    return std::tuple{y, wrapped, centred, tt::cast<std::int32_t>(centred) * 100'000'000,
                      (x == 0.1) & (wrapped > 127).unsqueeze(1)};
  };
  const Bytes bytes(tt::zeros<std::uint8_t>({256}));
  const tt::Variable<T> x(tt::randn<T>({256, 8}));
  const auto [y, wrapped, centred, large, mask] = run(bytes, x);
  tt::onnx::save(folder / "model.onnx", {y, wrapped, centred, large, mask}, {bytes, x});
  const Bytes other_bytes(tt::cast<std::uint8_t>(tt::arange(256)));
  const tt::Variable<T> other(tt::cast<T>(tt::cast<float>(tt::randint(-3, 4, {256, 8})) * 0.1));
  const auto [a, b, c, d, e] = run(other_bytes, other);
  tt::StateDict weights = layer.state_dict();
  weights.set("table", table.value());
  save_beside(folder, weights, {{"input", other_bytes.value()}, {"input_1", other.value()}},
              {{"output", a.value()},
               {"output_1", b.value()},
               {"output_2", c.value()},
               {"output_3", d.value()},
               {"output_4", e.value()}});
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

/// Runs `model` on an input of [2, 3], and saves it in a folder of that name, or else the refusal.
void try_model(const Path& folder, const std::function<V(const V&)>& model,
               const V& x = V(tt::rand({2, 3}))) {
  std::filesystem::create_directories(folder);
  try {
    tt::onnx::save(folder / "model.onnx", model(x), x);
  } catch (const tt::Error& error) {
    std::ofstream(folder / "refusal.txt") << error.what();
    return;
  }
  const auto other = tt::rand({2, 3}) - 0.25;
  save_beside(folder, {}, {{"input", other}}, {{"output", model(V(other)).value()}});
}

/// Models in which an input or a draw leaves the graph. A folder's name says how.
void try_leaks(const Path& folder) {
  const tt::nn::Linear<float> layer(3, 3);
  const auto add = [&](const char* name, const std::function<V(const V&)>& term) {
    try_model(folder / name, [&](const V& x) { return layer(x) + term(x); });
  };
  add("computed-view", [](const V& x) { return x.value()[0]; });
  add("computed-mask", [](const V& x) { return tt::cast<float>(x.value() > 0.5); });
  add("computed-copy", [](const V& x) { return x.value().clone(); });
  add("computed-detach", [&](const V& x) { return layer(x).detach() * 2; });
  add("computed-argmax", [](const V& x) { return tt::arange<float>(0, 3)[x.value().argmax(0)]; });
  add("computed-bernoulli", [](const V& x) { return tt::bernoulli(x); });
  add("computed-no_grad", [&](const V& x) {
    const tt::NoGradGuard guard;
    return layer(x);
  });
  add("computed-row", [](const V& x) {
    auto cache = tt::zeros({2, 3});
    cache[0] = x.value()[1];
    return cache;
  });
  add("computed-scatter", [](const V& x) {
    auto marks = tt::zeros({3});
    marks[x.value().argmax(1)] = 1;
    return marks;
  });
  try_model(folder / "computed-parameter", [&](const V& x) {
    const tt::nn::Linear<float> state(3, 3);
    tt::copy_(state.bias.value(), layer(x).value()[0]);
    return state(x);
  });
  const auto slope = [](const V& x) { return tt::grad(tt::sum(tt::tanh(x)), x)[0]; };
  try_model(
      folder / "computed-grad", [&](const V& x) { return x + slope(x); },
      V(tt::rand({2, 3}), true));
  const auto with_grad = [](const V& x) {
    tt::sum(tt::tanh(x)).backward();
    return x + x.grad();
  };
  try_model(folder / "computed-backward", with_grad, V(tt::rand({2, 3}), true));
  add("drawn-randn_like", [](const V& x) { return tt::randn_like(x); });
  add("drawn-normal", [](const V& x) { return tt::normal(0.0, 2.0, x.shape()); });
  add("drawn-alpha_dropout", [](const V& x) { return tt::alpha_dropout(x, 0.5, true); });
  add("drawn-multinomial",
      [](const V&) { return tt::cast<float>(tt::multinomial(tt::ones({5}), 3, true)); });
  add("computed-narrow", [](const V& x) { return tt::cast<float>(tt::cast<tt::half>(x.value())); });
  add("read-item", [](const V& x) { return x / x.max().item(); });
  add("read-equal", [](const V& x) { return tt::equal(x, x.abs()) ? x * 2 : x * 3; });
  add("read-allclose", [](const V& x) { return tt::allclose(x, -x) ? x * 2 : x * 3; });
  add("read-size", [](const V& x) { return x * x[x > 0].numel(); });
  add("read-at", [](const V& x) { return x * x.at({0, 0}); });
  add("read-to_vector", [](const V& x) { return tt::Tensor<float>(x.shape(), x.to_vector()); });
  add("read-one_hot", [](const V& x) { return tt::cast<float>(tt::one_hot(x.argmax())).sum(); });
  try_model(folder / "read-first", [&](const V& x) { return x * layer(x).sum().item(); });
  try_model(folder / "many-reads", [](const V& x) {
    const V scaled = x / x.max().item();
    for (int i = 0; i < 2000; ++i) (void)tt::ones({}).item();
    return scaled + 1;
  });
  try_model(folder / "read-hidden", [&](const V& x) {
    const V hidden = layer(x);
    return hidden * hidden.sum().item();
  });
}

/// Models that work outside the graph too, and are the same for every input.
void try_harmless(const Path& folder) {
  const auto frequencies = tt::exp(tt::randn({3}) * 0.1 + tt::arange<float>(0, 3));
  tt::nn::Sequential<float> net(tt::nn::Linear<float>(3, 3), tt::nn::BatchNorm1d<float>(3));
  try_model(folder / "saved-tables", [&](const V& x) {
    return x * tt::cos(tt::outer(tt::arange<float>(0, 2), frequencies)) + tt::ones_like(x);
  });
  try_model(folder / "saved-indices", [](const V& x) {
    return x * tt::cast<float>(tt::one_hot(x.argmax(1), 3)) + tt::where(x > 0.5, x, 0);
  });
  const auto weight = net.parameters()[0];
  try_model(folder / "saved-weights", [&](const V& x) {
    return tt::matmul(x, weight.value() * 2) / weight.value().abs().max().item();
  });

  std::vector<V> batches;
  tt::optim::SGD<float> optimizer(net.parameters(), {.lr = 0.1});
  for (int step = 0; step < 20; ++step) {
    const V loss = tt::sum(tt::sin(net(batches.emplace_back(tt::rand({2, 3})))));
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    (void)loss.item();
  }
  net.eval();
  try_model(folder / "saved-trained", net);
  try_model(folder / "saved-training_batch", net, batches[10].value().clone());
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const Path folder = words.at(1);
  tt::manual_seed(0);
  if (words[0] == "refusals") {
    try_refusals(folder / "model.onnx");
  } else if (words[0] == "leaks") {
    try_leaks(folder);
    try_harmless(folder);
  } else if (words[0] == "spellings") {
    for (const auto& one : std::filesystem::directory_iterator(folder)) save_spelled_op(one.path());
  } else {
    save_resnet20(folder / "resnet20");
    save_gpt(folder / "gpt");
    save_lstm(folder / "lstm");
    save_mixed(folder / "mixed");
    save_narrow<tt::half>(folder / "float16");
    save_narrow<tt::bfloat16>(folder / "bfloat16");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
