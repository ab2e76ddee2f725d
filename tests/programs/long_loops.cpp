// Records loops over a sequence, for the tests and the benchmark of how a check grows with them.
//
//     long_loops STEPS NAME...
#include <cstdint>
#include <exception>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <tinytensor.hpp>
#include <vector>

namespace tt = tinytensor;
using Variable = tt::Variable<float>;

namespace {

constexpr std::int64_t batch = 8;
constexpr std::int64_t width = 32;

Variable learning(const tt::Shape& shape, const std::string& name) {
  return Variable(tt::randn(shape) * 0.1, true).named(name);
}

/// `h = tanh(h + step(t))`.
Variable scan(std::int64_t steps, const std::function<Variable(std::int64_t)>& step) {
  Variable h = tt::zeros({batch, width});
  for (std::int64_t t = 0; t < steps; ++t) h = tt::tanh(h + step(t));
  return tt::sum(h);
}

Variable select_steps(std::int64_t steps) {
  const Variable x = learning({steps, batch, width}, "x");
  return scan(steps, [&](std::int64_t t) { return tt::select(x, 0, t); });
}

/// Each step lies in pieces all over an input that is itself a view.
Variable scattered_steps(std::int64_t steps) {
  const Variable x = tt::permute(learning({width, steps, batch}, "x"), {2, 1, 0});
  return scan(steps, [&](std::int64_t t) { return tt::select(x, 1, t); });
}

/// The slices overlap, and a sum over the whole input adds to them.
Variable slice_steps(std::int64_t steps) {
  const Variable x = learning({batch, (steps + 1) * width}, "x");
  const auto step = [&](std::int64_t t) { return tt::slice(x, -1, t * width, (t + 2) * width, 2); };
  return scan(steps, step) + tt::mean(x * x);
}

Variable split_steps(std::int64_t steps) {
  const std::vector<Variable> parts = tt::split(learning({steps * batch, width}, "x"), batch, 0);
  return scan(steps, [&](std::int64_t t) { return parts[static_cast<std::size_t>(t)]; });
}

/// All steps share a weight, and all their results are stacked and concatenated.
Variable joined_steps(std::int64_t steps) {
  const Variable x = tt::randn({steps, batch, width});
  const Variable weight = learning({width, width}, "weight");
  std::vector<Variable> states{tt::zeros({batch, width})};
  for (std::int64_t t = 0; t < steps; ++t) {
    const Variable turned = tt::transpose(weight, 0, 1);
    states.push_back(tt::tanh(tt::matmul(states.back(), turned) + tt::select(x, 0, t)));
  }
  return tt::mean(tt::stack(states, 1)) + tt::mean(tt::cat(states, 0));
}

Variable cell_steps(std::int64_t steps) {
  const tt::nn::GRUCell<float> cell(width, width);
  const Variable x = learning({steps, batch, width}, "x");
  Variable h;
  for (std::int64_t t = 0; t < steps; ++t) h = cell(tt::select(x, 0, t), h);
  return tt::mean(h);
}

template <class Layer>
Variable layer_steps(std::int64_t steps) {
  const Layer layer(width, width);
  return tt::mean(layer(learning({steps, batch, width}, "x")).output);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::map<std::string, Variable (*)(std::int64_t)> loops{
      {"select", select_steps},
      {"scattered", scattered_steps},
      {"slice", slice_steps},
      {"split", split_steps},
      {"joined", joined_steps},
      {"cell", cell_steps},
      {"lstm", layer_steps<tt::nn::LSTM<float>>},
      {"gru", layer_steps<tt::nn::GRU<float>>}};
  for (int i = 2; i < argc; ++i) {
    tt::manual_seed(0);
    const Variable loss = loops.at(argv[i])(std::stoll(argv[1]));
    loss.backward();
    tt::generate_test(loss, {.path = std::string(argv[i]) + '_' + argv[1] + ".py"});
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
