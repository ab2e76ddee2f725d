// Records transformers, cells, losses, initialisers, and the optimizers and schedules that are
// built from ops. test_model_parts.py repeats each in PyTorch.
#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <tinytensor.hpp>
#include <vector>

#include "training_layers.hpp"

namespace {

namespace optim = tt::optim;
using layers::Recorder;
using layers::Variable;
using layers::Variables;
using Tensor = tt::Tensor<double>;

void transformers(Recorder& r) {
  using EncoderLayer = nn::TransformerEncoderLayer<double>;
  using DecoderLayer = nn::TransformerDecoderLayer<double>;
  const tt::Tensor<bool> short_padding({2, 3}, {false, true, false, false, false, true});
  const tt::Tensor<bool> long_padding({2, 4},
                                      {false, false, true, false, false, true, false, true});
  const std::string short_padded = "torch.tensor([[0, 1, 0], [0, 0, 1]]).bool()";
  const std::string long_padded = "torch.tensor([[0, 0, 1, 0], [0, 1, 0, 1]]).bool()";
  const std::string causal = "torch.ones(3, 3).triu(1).bool()";

  r.record("TransformerEncoderLayer(6, 2, 5, 0.0)", EncoderLayer(6, 2, {5, 0}), {3, 2, 6});
  r.record("TransformerEncoderLayer(6, 2, 5, 1.0)", EncoderLayer(6, 2, {5, 1}), {3, 6});
  const EncoderLayer pre_norm(6, 3, {5, 0, "gelu", 0.1, true, true, false});
  const std::string pre_norm_python = "(6, 3, 5, 0.0, 'gelu', 0.1, True, True, False)";
  r.record("TransformerEncoderLayer" + pre_norm_python, pre_norm, {{2, 3, 6}, {3, 3}},
           "m(x[0], x[1])", [&](const Variables& x) { return Variables{pre_norm(x[0], {x[1]})}; });
  const nn::TransformerEncoder encoder(pre_norm, 2);
  r.record(
      "TransformerEncoder(TransformerEncoderLayer" + pre_norm_python + ", 2, None, False)", encoder,
      {{2, 3, 6}}, "m(x[0], " + causal + ", " + short_padded + ")", [&](const Variables& x) {
        return Variables{encoder(x[0], {.src_key_padding_mask = short_padding, .is_causal = true})};
      });

  const nn::TransformerDecoder decoder(DecoderLayer(6, 3, {5, 0, "gelu", 0.1, true, true, false}),
                                       2, nn::LayerNorm<double>(6));
  r.record(
      "TransformerDecoder(TransformerDecoderLayer" + pre_norm_python + ", 2, LayerNorm(6))",
      decoder, {{2, 3, 6}, {2, 4, 6}}, "m(*x, " + causal + ", torch.ones(3, 4).triu(1).bool())",
      [&](const Variables& x) {
        return Variables{decoder(x[0], x[1], {.tgt_is_causal = true, .memory_is_causal = true})};
      });
  const DecoderLayer dropped(6, 2, {5, 1});
  r.record("TransformerDecoderLayer(6, 2, 5, 1.0)", dropped, {{3, 6}, {4, 6}}, "m(*x)",
           [&](const Variables& x) { return Variables{dropped(x[0], x[1])}; });

  const nn::Transformer<double> whole({6, 2, 1, 2, 5, 0});
  r.record("Transformer(6, 2, 1, 2, 5, 0.0)", whole, {{4, 2, 6}, {3, 2, 6}, {4, 4}, {3, 4}},
           "m(x[0], x[1], x[2], m.generate_square_subsequent_mask(3, dtype=torch.double), x[3])",
           [&](const Variables& x) {
             const Tensor later = nn::Transformer<double>::generate_square_subsequent_mask(3);
             return Variables{whole(x[0], x[1], {x[2], later, x[3]})};
           });
  const nn::Transformer<double> other({6, 3, 2, 1, 5, 0, "gelu", 0.1, true, true, false});
  r.record("Transformer(6, 3, 2, 1, 5, 0.0, 'gelu', None, None, 0.1, True, True, False)", other,
           {{2, 4, 6}, {2, 3, 6}},
           "m(*x, None, " + causal + ", None, " + long_padded + ", " + short_padded + ", " +
               long_padded + ".flip(0))",
           [&](const Variables& x) {
             const tt::Tensor<bool> flipped({2, 4},
                                            {false, true, false, true, false, false, true, false});
             return Variables{other(x[0], x[1],
                                    {.src_key_padding_mask = long_padding,
                                     .tgt_key_padding_mask = short_padding,
                                     .memory_key_padding_mask = flipped,
                                     .tgt_is_causal = true})};
           });
  r.first_values("Transformer(800, 2, 1, 0, 800)", nn::Transformer<double>({800, 2, 1, 0, 800}));
}

void recurrent(Recorder& r) {
  const auto whole = [&](const std::string& python, const nn::RNN<double>& rnn,
                         const std::vector<tt::Shape>& shapes) {
    r.record(python, rnn, shapes, "m(*x)", [&](const Variables& x) {
      const auto [output, state] = x.size() > 1 ? rnn(x[0], x[1]) : rnn(x[0]);
      return Variables{output, state};
    });
  };
  whole("RNN(3, 4)", {3, 4}, {{6, 2, 3}});
  whole("RNN(3, 4, 2, 'relu', False, True, 0.0, True)", {3, 4, {2, "relu", false, true, 0, true}},
        {{2, 5, 3}, {4, 2, 4}});

  const auto twice = [&](const std::string& python, const auto& cell, const tt::Shape& shape) {
    r.record(python, cell, {shape, shape}, "m(x[1], m(x[0]))",
             [&](const Variables& x) { return Variables{cell(x[1], cell(x[0]))}; });
  };
  twice("RNNCell(3, 4)", nn::RNNCell<double>(3, 4), {2, 3});
  twice("RNNCell(3, 4, False, 'relu')", nn::RNNCell<double>(3, 4, {false, "relu"}), {3});
  twice("GRUCell(3, 4)", nn::GRUCell<double>(3, 4), {2, 3});
  twice("GRUCell(3, 4, False)", nn::GRUCell<double>(3, 4, {.bias = false}), {3});
  const nn::LSTMCell<double> lstm(3, 4);
  r.record("LSTMCell(3, 4)", lstm, {{2, 3}, {2, 3}}, "m(x[1], m(x[0]))", [&](const Variables& x) {
    const auto [h, c] = lstm(x[1], lstm(x[0]));
    return Variables{h, c};
  });
  r.first_values("GRUCell(5, 250)", nn::GRUCell<double>(5, 250));
}

void packed_sequences(Recorder& r) {
  namespace rnn = nn::utils::rnn;
  // Python for the layer's padded output and its state.
  const auto through = [](const std::string& pack, const std::string& state,
                          const std::string& pad) {
    return "(lambda output, state: (torch.nn.utils.rnn.pad_packed_sequence(output" + pad +
           ")[0], output.data, state))(*m(torch.nn.utils.rnn.pack_padded_sequence(x[0], " + pack +
           ")" + state + "))";
  };
  const nn::LSTM<double> lstm(3, 2, {.num_layers = 2, .bidirectional = true});
  r.record("LSTM(3, 2, 2, bidirectional=True)", lstm, {{4, 6, 3}, {4, 4, 2}, {4, 4, 2}},
           through("[2, 5, 1, 3], True, False", ", (x[1], x[2])", ", True, -2, 7"),
           [&](const Variables& x) {
             const auto packed = rnn::pack_padded_sequence(x[0], {2, 5, 1, 3}, {true, false});
             const auto [output, state] = lstm(packed, {x[1], x[2]});
             return Variables{rnn::pad_packed_sequence(output, {true, -2, 7}).data, output.data,
                              state.h, state.c};
           });
  const auto sorted = [&](const std::string& python, const auto& layer) {
    r.record(python, layer, {{4, 3, 3}}, through("[4, 4, 1]", "", ""), [&](const Variables& x) {
      const auto [output, state] = layer(rnn::pack_padded_sequence(x[0], {4, 4, 1}));
      return Variables{rnn::pad_packed_sequence(output).data, output.data, state};
    });
  };
  sorted("GRU(3, 2, batch_first=True, bidirectional=True)",
         nn::GRU<double>(3, 2, {.batch_first = true, .bidirectional = true}));
  sorted("RNN(3, 2, 2)", nn::RNN<double>(3, 2, {.num_layers = 2}));
  r.record("Identity()", nn::Identity<double>(), {{2, 3}, {4, 3}, {1, 3}},
           "tuple(torch.nn.utils.rnn.pad_sequence(x, *o) for o in [(), (True, 7.0, 'left')])",
           [](const Variables& x) {
             return Variables{rnn::pad_sequence(x), rnn::pad_sequence(x, {true, 7, "left"})};
           });
}

void losses(Recorder& r) {
  const auto pair = [&](const std::string& python, const auto& loss) {
    r.record(python, loss, {{4, 3}, {4, 3}}, "m(*x)",
             [&](const Variables& x) { return Variables{loss(x[0], x[1])}; });
  };
  const auto labelled = [&](const std::string& python, const auto& loss) {
    r.record(python, loss, {{4, 3}}, "m(x[0], torch.tensor([2, 0, 1, 2]))",
             [&](const Variables& x) {
               return Variables{loss(x[0], tt::Tensor<std::int64_t>({4}, {2, 0, 1, 2}))};
             });
  };
  // PyTorch's own weights start as ones, so the test sees whether ours are saved.
  const Tensor weight({3}, {0.5, 2, 3});
  pair("MSELoss()", nn::MSELoss<double>());
  pair("L1Loss(reduction='none')", nn::L1Loss<double>({.reduction = "none"}));
  pair("HuberLoss('sum', 0.5)", nn::HuberLoss<double>({"sum", 0.5}));
  pair("SmoothL1Loss(beta=0.5)", nn::SmoothL1Loss<double>({.beta = 0.5}));
  pair("MultiLabelSoftMarginLoss(torch.ones(3))", nn::MultiLabelSoftMarginLoss<double>({weight}));
  pair("KLDivLoss(reduction='batchmean', log_target=True)",
       nn::KLDivLoss<double>({"batchmean", true}));
  pair("PoissonNLLLoss(reduction='sum')", nn::PoissonNLLLoss<double>({.reduction = "sum"}));
  pair("BCEWithLogitsLoss()", nn::BCEWithLogitsLoss<double>());
  pair("BCEWithLogitsLoss(torch.ones(3), pos_weight=torch.ones(3))",
       nn::BCEWithLogitsLoss<double>({.weight = weight, .pos_weight = weight + 1}));
  pair("CrossEntropyLoss()", nn::CrossEntropyLoss<double>());
  labelled("CrossEntropyLoss(torch.ones(3), ignore_index=1, label_smoothing=0.1)",
           nn::CrossEntropyLoss<double>({weight, 1, "mean", 0.1}));
  labelled("NLLLoss(torch.ones(3), reduction='sum')",
           nn::NLLLoss<double>({.weight = weight, .reduction = "sum"}));
}

void activations(Recorder& r) {
  // Scaled up, so that the inputs reach past every bend.
  const auto wide = [&](const std::string& python, const auto& layer) {
    r.record(python, layer, {{6, 8}}, "m(x[0] * 5)",
             [&](const Variables& x) { return Variables{layer(x[0] * 5)}; });
  };
  wide("ELU()", nn::ELU<double>());
  wide("ELU(0.5)", nn::ELU<double>(0.5));
  wide("CELU(2)", nn::CELU<double>(2));
  wide("SELU()", nn::SELU<double>());
  wide("Mish()", nn::Mish<double>());
  wide("Softsign()", nn::Softsign<double>());
  wide("LogSigmoid()", nn::LogSigmoid<double>());
  wide("Hardtanh()", nn::Hardtanh<double>());
  wide("Hardtanh(-2, 0.5)", nn::Hardtanh<double>(-2, 0.5));
  wide("ReLU6()", nn::ReLU6<double>());
  wide("Hardsigmoid()", nn::Hardsigmoid<double>());
  wide("Hardswish()", nn::Hardswish<double>());
  wide("Threshold(1, -3)", nn::Threshold<double>(1, -3));
  wide("Hardshrink(2)", nn::Hardshrink<double>(2));
  wide("Softshrink()", nn::Softshrink<double>());
  wide("Tanhshrink()", nn::Tanhshrink<double>());
  wide("GLU()", nn::GLU<double>());
  wide("GLU(0)", nn::GLU<double>(0));
  wide("Softmin(0)", nn::Softmin<double>(0));
}

void losses_with_limited_inputs(Recorder& r) {
  const tt::Shape shape{2, 3};
  const nn::BCELoss<double> bce({Tensor({3}, {0.5, 2, 3})});
  r.record(
      "BCELoss(torch.ones(3))", bce, {shape, shape}, "m(x[0].sigmoid(), x[1].sigmoid())",
      [&](const Variables& x) { return Variables{bce(tt::sigmoid(x[0]), tt::sigmoid(x[1]))}; });
  const nn::GaussianNLLLoss<double> gaussian({.full = true});
  r.record("GaussianNLLLoss(full=True)", gaussian, {shape, shape, shape},
           "m(x[0], x[1], x[2].exp())",
           [&](const Variables& x) { return Variables{gaussian(x[0], x[1], tt::exp(x[2]))}; });

  const Tensor signs({6}, {1, -1, -1, 1, -1, 1});
  const std::string python = "torch.tensor([1.0, -1, -1, 1, -1, 1]).double())";
  const nn::MarginRankingLoss<double> ranking({.margin = 0.5});
  r.record("MarginRankingLoss(0.5)", ranking, {{6}, {6}}, "m(*x, " + python,
           [&](const Variables& x) { return Variables{ranking(x[0], x[1], signs)}; });
  const nn::HingeEmbeddingLoss<double> hinge({.margin = 2});
  r.record("HingeEmbeddingLoss(2)", hinge, {{6}}, "m(*x, " + python,
           [&](const Variables& x) { return Variables{hinge(x[0], signs)}; });
  const nn::SoftMarginLoss<double> soft;
  r.record("SoftMarginLoss()", soft, {{6}}, "m(*x, " + python,
           [&](const Variables& x) { return Variables{soft(x[0], signs)}; });
}

void pairs_of_vectors(Recorder& r) {
  const auto pair = [&](const std::string& python, const auto& layer, std::int64_t second) {
    r.record(python, layer, {{4, 3}, {4, second}}, "m(*x)",
             [&](const Variables& x) { return Variables{layer(x[0], x[1])}; });
  };
  pair("Bilinear(3, 2, 5)", nn::Bilinear<double>(3, 2, 5), 2);
  pair("Bilinear(3, 3, 1, False)", nn::Bilinear<double>(3, 3, 1, {.bias = false}), 3);
  pair("CosineSimilarity(0)", nn::CosineSimilarity<double>({.dim = 0}), 3);
  pair("PairwiseDistance(3)", nn::PairwiseDistance<double>({.p = 3}), 3);
  r.first_values("Bilinear(9, 2, 900)", nn::Bilinear<double>(9, 2, 900));

  const nn::CosineEmbeddingLoss<double> cosine({.margin = -0.5});
  r.record("CosineEmbeddingLoss(-0.5)", cosine, {{4, 3}, {4, 3}},
           "m(*x, torch.tensor([1, -1, -1, -1]))", [&](const Variables& x) {
             return Variables{cosine(x[0], x[1], tt::Tensor<std::int64_t>({4}, {1, -1, -1, -1}))};
           });
  const nn::TripletMarginLoss<double> triplet({.margin = 2, .swap = true});
  r.record("TripletMarginLoss(2, swap=True)", triplet, {{4, 3}, {4, 3}, {4, 3}}, "m(*x)",
           [&](const Variables& x) { return Variables{triplet(x[0], x[1], x[2])}; });
}

void initialisers(Recorder& r) {
  namespace init = nn::init;
  const auto drawn = [&](const std::string& python, void (*rule)(const Variable&)) {
    const nn::Conv2d<double> layer(10, 400, 3, {.bias = false});
    rule(layer.weight);
    r.first_values(
        "initialised(Conv2d(10, 400, 3, bias=False), lambda w, _: init." + python + ", 0)", layer);
  };
  drawn("xavier_normal_(w, 0.7)", [](const Variable& w) { init::xavier_normal_(w, 0.7); });
  drawn("kaiming_normal_(w, 0, 'fan_out', 'relu')", [](const Variable& w) {
    init::kaiming_normal_(w, {.mode = "fan_out", .nonlinearity = "relu"});
  });
  drawn("kaiming_uniform_(w, 2)", [](const Variable& w) { init::kaiming_uniform_(w, {.a = 2}); });
  drawn("trunc_normal_(w)", [](const Variable& w) { init::trunc_normal_(w); });
  drawn("trunc_normal_(w, std=0.02)",
        [](const Variable& w) { init::trunc_normal_(w, {.std = 0.02}); });
  drawn("trunc_normal_(w, 1, 2, 4, 9)",
        [](const Variable& w) { init::trunc_normal_(w, 1, 2, 4, 9); });
  drawn("orthogonal_(w, 3)", [](const Variable& w) { init::orthogonal_(w, 3); });

  tt::StateDict exact;
  const auto set = [&](const std::string& python, const tt::Shape& shape,
                       void (*rule)(const Variable&)) {
    const Variable weight(tt::randn<double>(shape), true);
    rule(weight);
    exact.set(python, weight.value());
  };
  set("eye_(w)", {3, 5}, [](const Variable& w) { init::eye_(w); });
  set("dirac_(w)", {2, 3, 4}, [](const Variable& w) { init::dirac_(w); });
  set("dirac_(w, 2)", {6, 2, 3, 2}, [](const Variable& w) { init::dirac_(w, 2); });
  for (const std::string name :
       {"linear", "conv2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"}) {
    exact.set("calculate_gain('" + name + "')", tt::full<double>({}, init::calculate_gain(name)));
  }
  tt::save_safetensors("exact_values", exact);
}

/// A small network, in which every parameter is a matrix and one is transposed.
template <class T>
struct Problem {
  std::vector<tt::Variable<T>> parameters{{tt::randn<T>({4, 6}), true},
                                          {tt::transpose(tt::randn<T>({2, 6}), 0, 1), true}};
  tt::Tensor<T> x = tt::randn<T>({9, 4});
  tt::Tensor<T> y = tt::randn<T>({9, 2});

  [[nodiscard]] tt::Variable<T> backward() const {
    for (const auto& parameter : parameters) parameter.zero_grad();
    auto loss = tt::mse_loss(tt::matmul(tt::tanh(tt::matmul(x, parameters[0])), parameters[1]), y);
    loss.backward();
    return loss;
  }
};

/// Four steps. After the second, a new optimizer goes on from the saved state.
template <class Optimizer>
void record_run(const std::string& python, const typename Optimizer::Options& options) {
  const Problem<double> problem;
  tt::StateDict file{{"x", problem.x}, {"y", problem.y}};
  file.metadata["optimizer"] = python;
  for (const int i : {0, 1})
    file.set("first." + std::to_string(i), problem.parameters[i].value().clone());
  Optimizer optimizer(problem.parameters, options);
  std::vector<double> losses;
  const auto closure = [&] {
    Variable loss = problem.backward();
    losses.push_back(loss.item());
    return loss;
  };
  for (int step = 0; step < 4; ++step) {
    if (step == 2) {
      tt::save_checkpoint("checkpoint", optimizer);
      optimizer = Optimizer(problem.parameters, options);
      tt::load_checkpoint("checkpoint", optimizer);
    }
    if constexpr (requires { optimizer.step(closure); }) {
      file.set("returned." + std::to_string(step), optimizer.step(closure).value());
    } else {
      closure();
      optimizer.step();
    }
  }
  file.set("losses", Tensor({std::ssize(losses)}, losses));
  for (const int i : {0, 1}) file.set("last." + std::to_string(i), problem.parameters[i].value());
  file.update(optimizer.state_dict());
  tt::save_safetensors("runs/" + python, file);
}

template <class Optimizer>
void write_scripts(const std::string& name, const typename Optimizer::Options& options) {
  const Problem<float> problem;
  Optimizer optimizer(problem.parameters, options);
  for (const std::string step : {"_first", "", "_third"}) {
    const auto loss = problem.backward();
    if (!step.empty()) tt::generate_test(loss, optimizer, {.path = name + step + ".py"});
    optimizer.step();
  }
}

void optimizers() {
  using LBFGS = optim::LBFGS<double>;
  record_run<optim::RMSprop<double>>("RMSprop(p)", {});
  record_run<optim::RMSprop<double>>("RMSprop(p, 0.1, 0.8, 0.01, 0.3, 0.5, True, maximize=True)",
                                     {0.1, 0.8, 0.01, 0.3, 0.5, true, true});
  record_run<optim::RMSprop<double>>("RMSprop(p, centered=True)", {.centered = true});
  record_run<optim::Adagrad<double>>("Adagrad(p)", {});
  record_run<optim::Adagrad<double>>("Adagrad(p, 0.1, 0.2, 0.3, 0.4, 0.01, maximize=True)",
                                     {0.1, 0.2, 0.3, 0.4, 0.01, true});
  record_run<optim::Muon<double>>("Muon(p)", {});
  record_run<optim::Muon<double>>(
      "Muon(p, 0.1, 0.2, 0.7, False, (3, -4, 2), 0.9, 3, 'match_rms_adamw')",
      {0.1, 0.2, 0.7, false, {3, -4, 2}, 0.9, 3, "match_rms_adamw"});
  record_run<LBFGS>("LBFGS(p, 0.1, 4)", {0.1, 4});
  record_run<LBFGS>("LBFGS(p, 0.3, 9, 3, history_size=2)",
                    {.lr = 0.3, .max_iter = 9, .max_eval = 3, .history_size = 2});
  record_run<LBFGS>("LBFGS(p, 0.2, 5, None, 0.3)", {0.2, 5, {}, 0.3});
  record_run<LBFGS>("LBFGS(p, 0.2, 5, None, 0, 0.05)", {0.2, 5, {}, 0, 0.05});
  // From a first length that is far too short, about right, and far too long.
  for (const std::string rate : {"0.001", "1", "30", "1000"}) {
    record_run<LBFGS>(
        "LBFGS(p, " + rate + ", 4, 100, line_search_fn='strong_wolfe')",
        {.lr = std::stod(rate), .max_iter = 4, .max_eval = 100, .line_search_fn = "strong_wolfe"});
  }
  write_scripts<optim::RMSprop<float>>("rmsprop", {0.1, 0.8, 0.01, 0.3, 0.5, true, true});
  write_scripts<optim::Adagrad<float>>("adagrad", {0.1, 0.2, 0.3, 0.4, 0.01, true});
  write_scripts<optim::Muon<float>>("muon", {.lr = 0.02});
  write_scripts<optim::Muon<float>>(
      "muon_rms", {.lr = 0.02, .nesterov = false, .adjust_lr_fn = "match_rms_adamw"});
}

/// A batch of three gives a gradient of rank three, and Muon magnifies what rounding adds to that.
void write_low_rank_muon() {
  const nn::Linear<float> layer(200, 96, {.bias = false});
  const optim::Muon optimizer(layer.parameters(), {.lr = 0.02});
  const auto loss = tt::mse_loss(layer(tt::randn({3, 200})), tt::randn({3, 96}));
  loss.backward();
  tt::generate_test(loss, optimizer, {.path = "muon_low_rank.py"});
}

/// Keeps both groups' rates and the momentum before each of 20 steps. Half way, a new optimizer and
/// a new schedule go on from a checkpoint.
template <class Schedule, class Options>
void record_schedule(tt::StateDict& file, const std::string& python, const Options& options) {
  const Variables parameters{{tt::zeros<double>({}), true}, {tt::ones<double>({}), true}};
  std::vector<double> seen;
  for (const int half : {0, 1}) {
    optim::Adam<double> optimizer({parameters[0]}, {.lr = 0.5});
    optimizer.add_param_group({parameters[1]}, {.lr = 0.125});
    Schedule schedule(optimizer, options);
    if (half == 1) tt::load_checkpoint("checkpoint", optimizer, schedule);
    for (int step = 10 * half; step < 10 * half + 10; ++step) {
      seen.insert(seen.end(), {optimizer.lr(0), optimizer.lr(1), optimizer.options(1).betas.first});
      optimizer.step();
      if constexpr (requires { schedule.step(); }) {
        schedule.step();
      } else {
        schedule.step(tt::full<double>({}, 2 + std::sin(step) / (1 + step) - 0.01 * step));
      }
    }
    tt::save_checkpoint("checkpoint", optimizer, schedule);
  }
  file.set(python, Tensor({20, 3}, seen));
}

void schedules() {
  tt::StateDict file;
  const auto cycle = [&](const std::string& python, const optim::OneCycleLROptions& options) {
    record_schedule<optim::OneCycleLR<double>>(file, "OneCycleLR(o, " + python + ")", options);
  };
  cycle("0.1, 20", {0.1, 20});
  cycle("[0.1, 2], None, 4, 5, 0.25, 'linear', True, 0.5, 0.7, 10, 100, True",
        {{0.1, 2}, 0, 4, 5, 0.25, "linear", true, 0.5, 0.7, 10, 100, true});
  cycle("0.1, 23, cycle_momentum=False, three_phase=True",
        {.max_lr = 0.1, .total_steps = 23, .cycle_momentum = false, .three_phase = true});
  record_schedule<optim::ExponentialLR<double>>(file, "ExponentialLR(o, 0.9)",
                                                optim::ExponentialLROptions{0.9});
  const auto plateau = [&](const std::string& python,
                           const optim::ReduceLROnPlateauOptions& options) {
    record_schedule<optim::ReduceLROnPlateau<double>>(file, "ReduceLROnPlateau(o, " + python + ")",
                                                      options);
  };
  plateau("'max'", {"max"});
  plateau("patience=2", {.patience = 2});
  plateau("'min', 0.5, 1, 0.05, 'rel', 2, [0.2, 0.0]", {"min", 0.5, 1, 0.05, "rel", 2, {0.2, 0}});
  plateau("'min', 0.5, 0, 0.05, 'abs', 0, 0, 0.01", {"min", 0.5, 0, 0.05, "abs", 0, 0, 0.01});
  plateau("'max', 0.9, 0, 0.3, 'rel'", {"max", 0.9, 0, 0.3, "rel"});
  tt::save_safetensors("schedules", file);
}

/// `hooked` is clipped by a hook, and `watched` has one that only looks.
void hooks() {
  const auto leaf = [](const char* name) {
    return Variable(tt::randn<double>({5}), true).named(name);
  };
  const Variable hooked = leaf("hooked");
  const Variable watched = leaf("watched");
  const Variable square = hooked * hooked;
  const Variable retained = tt::tanh(watched).named("retained");
  int calls = 0;
  square.register_hook([&](const Tensor& grad) { return tt::clamp(grad, -0.01, 0.01) * ++calls; });
  watched.register_hook([](const Tensor& grad) { return grad; });
  retained.retain_grad();
  const Variable loss = tt::sum(square * retained);
  loss.backward();
  const optim::SGD optimizer(Variables{hooked, watched}, {.lr = 0.1});
  tt::generate_test(loss, optimizer, {.path = "hooks.py"});
  tt::save_safetensors("hook_calls", {{"calls", tt::full({}, calls)}});
}

}  // namespace

int main() {
  tt::manual_seed(0);
  Recorder recorder(".");
  transformers(recorder);
  recurrent(recorder);
  packed_sequences(recorder);
  losses(recorder);
  activations(recorder);
  losses_with_limited_inputs(recorder);
  pairs_of_vectors(recorder);
  initialisers(recorder);
  optimizers();
  write_low_rank_muon();
  schedules();
  hooks();
}
