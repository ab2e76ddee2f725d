// The recurrent layers beyond their values and first derivatives, which PyTorch confirms elsewhere.
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>
#include <tinytensor.hpp>
#include <vector>

#include "expect.hpp"
#include "settings.hpp"

namespace tt = tinytensor;
namespace nn = tt::nn;

namespace {

using Variable = tt::Variable<double>;

bool near(const Variable& a, const Variable& b) { return tt::amax(tt::abs(a - b)).item() < 1e-12; }

}  // namespace

TEST_CASE("An LSTM has the first and second derivatives of its cell in a loop") {
  const nn::LSTM<double> layer(3, 5);
  nn::LSTMCell<double> cell(3, 5);
  const std::vector<Variable> weights = layer.parameters();
  cell.weight_ih = weights[0];
  cell.weight_hh = weights[1];
  cell.bias_ih = weights[2];
  cell.bias_hh = weights[3];
  // With the first state alone learning, the layer takes its steps with ordinary ops.
  const bool all_learn = GENERATE(true, false);
  for (const Variable& weight : weights) weight.requires_grad_(all_learn);
  const Variable x = tt::randn<double>({4, 2, 3});
  const Variable seed(tt::randn<double>({2, 5}), true);
  // The state depends on a weight, whose gradient must count that only once.
  const Variable first = seed * tt::select(weights[1], 0, 0);

  const auto [output, end] = layer(x, {tt::unsqueeze(first, 0), tt::unsqueeze(first, 0)});
  nn::LSTMCell<double>::State state{first, first};
  std::vector<Variable> outputs;
  for (std::int64_t time = 0; time < 4; ++time) {
    state = cell(tt::select(x, 0, time), state);
    outputs.push_back(state.h);
  }
  const Variable got = tt::sum(output * output) + tt::sum(end.c);
  const Variable wanted = tt::sum(tt::pow(tt::stack(outputs), 2)) + tt::sum(state.c);
  const Variable& learner = all_learn ? weights[1] : seed;
  const auto slope = [&](const Variable& loss, bool create_graph) {
    return tt::grad(loss, learner, {.create_graph = create_graph})[0];
  };
  const auto curve = [&](const Variable& loss) {
    return slope(tt::sum(tt::pow(slope(loss, true), 2)), false);
  };
  CHECK(near(slope(got, false), slope(wanted, false)));
  CHECK(near(slope(got, true), slope(wanted, false)));
  CHECK(near(curve(got), curve(wanted)));
}

TEST_CASE("Packed sequences have the same gradient with and without a graph") {
  const nn::GRU<double> layer(3, 4, {.bidirectional = true});
  const Variable x(tt::randn<double>({4, 3, 3}), true);
  const auto [output, state] = layer(nn::utils::rnn::pack_padded_sequence(x, {4, 2, 1}));
  const Variable loss = tt::sum(output.data * output.data) + tt::sum(state);
  CHECK(near(tt::grad(loss, x, {.create_graph = true})[0], tt::grad(loss, x)[0]));
}

TEST_CASE("A recurrent layer's output depends neither on the threads nor on the grad mode") {
  const Settings settings;
  const nn::LSTM<float> layer(2, 130);
  const tt::Variable<float> x = tt::randn({3, GENERATE(1, 2, 10), 2});
  tt::set_num_threads(1);
  const std::vector<float> alone = layer(x).output.to_vector();
  tt::set_num_threads(3);
  const tt::NoGradGuard no_graph;
  CHECK(layer(x).output.to_vector() == alone);
}

TEST_CASE("A recurrent layer's output is dense, and a write to it leaves the gradient alone") {
  const nn::LSTM<double> layer(3, 4, {.batch_first = true});
  const Variable x(tt::randn<double>({2, 5, 3}), true);
  const Variable output = layer(x).output;
  const Variable loss = tt::sum(output);
  const Variable before = tt::grad(loss, x)[0];
  CHECK(output.value().is_contiguous());
  output.value().fill_(7);
  CHECK(near(tt::grad(loss, x)[0], before));
}

TEST_CASE("Under autocast, a recurrent layer rounds its products") {
  const nn::RNN<float> layer(1, 1, {.nonlinearity = "relu", .bias = false});
  const std::vector<tt::Variable<float>> weights = layer.parameters();
  weights[0].value().fill_(1);
  // In bfloat16 this is 1.
  weights[1].value().fill_(1 + 0x1p-10);
  const tt::Variable<float> x = tt::Tensor<float>({2, 1}, {1, 0});
  expect_values(layer(x).output, {2, 1}, {1, 1 + 0x1p-10F});
  const tt::AutocastGuard autocast;
  expect_values(layer(x).output, {2, 1}, {1, 1});
}
