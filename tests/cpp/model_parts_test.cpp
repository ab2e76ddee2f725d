// What PyTorch cannot confirm of the collections, transformers, initialisers, optimizers and
// schedules: who shares what, and what is refused.
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <tinytensor.hpp>
#include <vector>

#include "expect.hpp"

namespace tt = tinytensor;
namespace nn = tt::nn;
namespace optim = tt::optim;

namespace {

using Tensor = tt::Tensor<float>;
using Variable = tt::Variable<float>;
using Linear = nn::Linear<float>;
using Names = std::vector<std::string>;

}  // namespace

TEST_CASE("A ModuleDict names its modules, and an assignment replaces one in every copy") {
  nn::ModuleDict<Linear> heads{{"b", Linear(1, 2)}, {"a", Linear(1, 3, {.bias = false})}};
  const nn::ModuleDict<Linear> copy = heads;
  heads.insert("c", Linear(1, 4, {.bias = false}));
  CHECK(copy.state_dict().names() == Names{"b.weight", "b.bias", "a.weight", "c.weight"});
  heads["b"] = Linear(1, 5, {.bias = false});
  CHECK(copy["b"](tt::ones({1})).size(0) == 5);
  CHECK(copy.state_dict().shape("b.weight") == tt::Shape{5, 1});
  CHECK(&copy.children()[1] == &heads["a"]);
  CHECK((heads.contains("a") && !heads.contains("d") && heads.begin()->first == "b"));
  CHECK_REFUSES(heads["d"], "there is no item \"d\"");
  CHECK_REFUSES(heads.insert("a", Linear(1, 1)), "registered twice");
  CHECK(heads.size() == 3);
}

TEST_CASE("A ParameterList and a ParameterDict hold parameters that can be replaced") {
  const Variable shared = learnt({1}, {7});
  nn::ParameterList list{tt::ones({2}), tt::zeros({3})};
  for (int i = 0; i < 3; ++i) list.push_back(shared);
  CHECK(list.state_dict().names() == Names{"0", "1", "2", "3", "4"});
  CHECK(list.parameters().size() == 3);
  list[0] = learnt({1}, {5});
  (list[0] * list[4]).backward();
  CHECK(list.parameters()[0].grad().item() == 7);
  CHECK(shared.grad().item() == 5);
  CHECK(list[1].requires_grad());
  CHECK_REFUSES(list[1] = tt::ones({3}), "would never learn");
  CHECK_REFUSES(list[5], "out of range");
  CHECK_REFUSES(list.push_back(shared * 2), "must be a leaf");

  nn::ParameterDict<float> named{{"gain", tt::ones({1})}};
  named.insert("shift", shared);
  named["gain"] = learnt({1}, {3});
  CHECK(named.state_dict().get("gain").item() == 3);
  CHECK(named.named_parameters()[1].first == "shift");
}

TEST_CASE("A transformer's layers start equal and share nothing") {
  const nn::TransformerEncoderLayer layer(4, 2, {.dim_feedforward = 3});
  layer.norm1.requires_grad_(false);
  nn::TransformerEncoder encoder(layer, 2, nn::LayerNorm(4));
  CHECK(encoder.parameters().size() == 2 * layer.parameters().size() + 2);
  nn::init::zeros_(encoder.layers[0].linear1.weight);
  CHECK(encoder.layers[1].linear1.weight.to_vector() == layer.linear1.weight.to_vector());
  CHECK(layer.linear1.weight.at({0, 0}) != 0);
  CHECK(!encoder.layers[1].norm1.weight.requires_grad());

  const nn::Sequential<float> model{encoder, nn::Identity()};
  encoder.layers[1].linear2 = Linear(3, 4, {.bias = false});
  *encoder.norm = nn::LayerNorm(4, {.bias = false});
  CHECK(model.parameters().size() == 2 * layer.parameters().size());
  CHECK(model(tt::ones({5, 4})).shape() == tt::Shape{5, 4});

  struct Derived : nn::TransformerEncoderLayer<float> {
    using TransformerEncoderLayer::TransformerEncoderLayer;
  };
  CHECK_REFUSES(nn::TransformerEncoder<float>(Derived(4, 2), 1), "a layer of a derived class");
  CHECK_REFUSES(nn::TransformerDecoderLayer(4, 2, {.activation = "silu"}),
                "activation is \"silu\"");
}

TEST_CASE("A transformer's stack drops no change to its layer or its norm in silence") {
  nn::TransformerEncoderLayer layer(4, 2, {.dim_feedforward = 3});
  layer.dropout1.eval();
  layer.linear1 = Linear(4, 3);
  nn::TransformerEncoder encoder(layer, 1);
  CHECK((encoder.layers[0].dropout.is_training() && !encoder.layers[0].dropout1.is_training()));
  encoder.norm = nn::LayerNorm(4);
  CHECK_REFUSES(encoder(tt::ones({5, 4})), "norm was added or removed");

  layer.dropout2 = nn::Dropout(0.5);
  CHECK_REFUSES(nn::TransformerEncoder(layer, 1), "whose dropout2 was replaced");
  layer.self_attn.register_forward_hook([](auto&...) {});
  CHECK_REFUSES(nn::TransformerEncoder(layer, 1), "a layer with hooks");
}

TEST_CASE("Cells refuse inputs and states that do not fit") {
  CHECK_REFUSES(nn::RNNCell(2, 3, {.nonlinearity = "gelu"}), "nonlinearity is \"gelu\"");
  CHECK_REFUSES(nn::GRUCell(2, 3)(tt::ones({4, 1, 2})), "GRUCell: input [4, 1, 2]");
  CHECK_REFUSES(nn::LSTMCell(2, 3)(tt::ones({4, 2}), {tt::ones({4, 3}), tt::ones({1, 3})}),
                "the state is [1, 3]");
}

TEST_CASE("A loss uses its weight as it is now") {
  const nn::NLLLoss<float> loss({.weight = tt::ones({2}), .reduction = "sum"});
  loss.load_state_dict({{"weight", Tensor({2}, {1, 10})}});
  CHECK(loss(Tensor({1, 2}, {-1, -2}), tt::ones<std::int64_t>({1})).item() == 20);
  const nn::MSELoss summed({.reduction = "sum"});
  CHECK(summed(tt::ones({3}), tt::zeros({3})).item() == 3);
}

TEST_CASE("orthogonal_ makes the rows or the columns orthogonal, whichever are fewer") {
  for (const tt::Shape& shape : {tt::Shape{5, 5}, {3, 2, 4}, {9, 4}}) {
    const tt::Variable<double> weight(tt::zeros<double>(shape), true);
    nn::init::orthogonal_(weight, 2);
    auto wide = tt::flatten(weight.value(), 1);
    if (wide.size(0) > wide.size(1)) wide = tt::transpose(wide, 0, 1);
    const auto gram = tt::matmul(wide, tt::transpose(wide, 0, 1));
    for (std::int64_t i = 0; i < gram.numel(); ++i) {
      const std::int64_t row = i / gram.size(0);
      const std::int64_t column = i % gram.size(0);
      CHECK(std::abs(gram.at({row, column}) - (row == column ? 4 : 0)) < 1e-10);
    }
  }
}

TEST_CASE("trunc_normal_ reaches a distant range, and initialisers refuse what they cannot do") {
  const Variable weight(tt::zeros({4000}), true);
  nn::init::trunc_normal_(weight, {.a = 50, .b = std::numeric_limits<double>::infinity()});
  CHECK(tt::amin(weight).item() >= 50);
  // The tail beyond a is nearly exponential, with mean and deviation 1 / a.
  CHECK(std::abs(tt::mean(weight - 50).item() - 0.02) < 5 * 0.02 / std::sqrt(4000));
  CHECK_REFUSES(nn::init::trunc_normal_(weight, {.a = 2, .b = 1}), "must rise");
  CHECK_REFUSES(nn::init::trunc_normal_(weight, {.std = 0}), "must be positive");
  CHECK_REFUSES(nn::init::orthogonal_(weight), "at least two dimensions");
  CHECK_REFUSES(nn::init::eye_(weight), "no matrix");
  CHECK_REFUSES(nn::init::dirac_(weight), "3 to 5 dimensions");
  CHECK_REFUSES(nn::init::kaiming_normal_(weight, {.mode = "fan"}), "mode is \"fan\"");
  CHECK_REFUSES(nn::init::calculate_gain("gelu"), "no gain for \"gelu\"");
}

TEST_CASE("LBFGS finds the minimum of Rosenbrock's function, with a parameter that is unused") {
  const Variable x = learnt({}, {-1.2F});
  const Variable y = learnt({}, {1});
  const Variable unused = learnt({2}, {3, 4});
  optim::LBFGS optimizer({x, y, unused}, {.max_iter = 100, .line_search_fn = "strong_wolfe"});
  const tt::NoGradGuard no_grad;
  const Variable first = optimizer.step([&] {
    optimizer.zero_grad();
    Variable loss = tt::pow(1 - x, 2) + 100 * tt::pow(y - x * x, 2);
    loss.backward();
    return loss;
  });
  CHECK(std::abs(first.item() - 24.2F) < 1e-4F);
  CHECK(std::hypot(x.item() - 1, y.item() - 1) < 1e-3F);
  expect_values(unused, {2}, {3, 4});
}

TEST_CASE("The line search backs away from a loss that is not a number") {
  const Variable x = learnt({}, {3});
  optim::LBFGS optimizer({x}, {.lr = 50, .max_eval = 200, .line_search_fn = "strong_wolfe"});
  optimizer.step([&] {
    optimizer.zero_grad();
    Variable loss = x - tt::log(x);
    loss.backward();
    return loss;
  });
  CHECK(std::abs(x.item() - 1) < 1e-2F);
}

TEST_CASE("LBFGS refuses a step without a closure, and a damaged history") {
  const Variable x = learnt({2}, {1, 2});
  optim::LBFGS optimizer({x}, {.lr = 0.1, .max_iter = 3, .max_eval = 9});
  optimizer.step([&] {
    optimizer.zero_grad();
    Variable loss = tt::sum(x * x * x * x);
    loss.backward();
    return loss;
  });
  optim::Optimizer<float>& base = optimizer;
  CHECK_REFUSES(base.step(), "needs a closure");
  CHECK_REFUSES(optimizer.step([&] { return x * 2; }), "a single loss");
  CHECK_REFUSES(optim::LBFGS({x}, {.line_search_fn = "wolfe"}), "line_search_fn is \"wolfe\"");
  tt::StateDict state = base.state_dict();
  state.set("history.size", tt::full<std::int64_t>({}, 1'000'000'000'000));
  CHECK_REFUSES(base.load_state_dict(state), "history.2.step");
  CHECK(base.state_dict().get<std::int64_t>("history.size").item() == 2);
}

TEST_CASE("Optimizers and schedules refuse options that cannot work") {
  const Linear layer(2, 2);
  CHECK_REFUSES(optim::Muon(layer.parameters()), "\"bias\" is no matrix");
  CHECK_REFUSES(optim::Muon({layer.weight}, {.adjust_lr_fn = "rms"}), "adjust_lr_fn is \"rms\"");
  CHECK_REFUSES(optim::RMSprop(layer.parameters(), {.alpha = 2}), "alpha must be from 0 to 1");
  CHECK_REFUSES(optim::Adagrad(layer.parameters(), {.lr_decay = -1}), "lr_decay");

  optim::Adagrad adagrad(layer.parameters(), {.lr = 3});
  CHECK_REFUSES(optim::OneCycleLR(adagrad, {.max_lr = 1, .total_steps = 2}), "has no momentum");
  CHECK_REFUSES(optim::OneCycleLR(adagrad, {.max_lr = 1}), "total_steps");
  CHECK_REFUSES(optim::OneCycleLR(adagrad, {.total_steps = 2}), "max_lr must be given");
  CHECK_REFUSES(optim::ReduceLROnPlateau(adagrad, {.min_lr = {1, 2}}), "has 2 numbers");
  CHECK_REFUSES(optim::ReduceLROnPlateau(adagrad, {.factor = 1}), "below 1");
  CHECK(adagrad.lr() == 3);

  optim::SGD sgd(layer.parameters());
  optim::OneCycleLR cycle(sgd, {.max_lr = 1, .total_steps = 10, .anneal_strategy = "linear"});
  CHECK(sgd.options().momentum == 0.95);
  for (int step = 0; step < 10; ++step) cycle.step();
  CHECK_REFUSES(cycle.step(), "step 11 is beyond");
  sgd.add_param_group(Linear(1, 1).parameters(), {});
  CHECK_REFUSES(cycle.step(), "added later has no max_lr");
}
