// Runs each layer and saves what it did, beside the Python that must do the same.
#pragma once

#include <string>
#include <tinytensor.hpp>
#include <vector>

namespace tt = tinytensor;
namespace nn = tt::nn;

namespace layers {

using Variable = tt::Variable<double>;
using Variables = std::vector<Variable>;

inline tt::StateDict copy_of(const tt::StateDict& state) {
  tt::StateDict copy;
  for (const std::string& name : state.names()) {
    if (state.dtype(name) == "int64") {
      copy.set(name, state.get<std::int64_t>(name).clone());
    } else {
      copy.set(name, state.get<double>(name).clone());
    }
  }
  return copy;
}

class Recorder {
 public:
  explicit Recorder(std::string folder) : folder_(std::move(folder)) {}

  /// `call` is what `run` does, as Python over the module `m` and the list of inputs `x`.
  void record(const std::string& python, const nn::Module<double>& module,
              const std::vector<tt::Shape>& shapes, const std::string& call,
              const std::function<Variables(const Variables&)>& run) {
    tt::StateDict file;
    file.metadata = {{"module", python}, {"call", call}};
    for (const auto& name : module.state_dict().names()) file.metadata["order"] += name + ' ';
    // Ones and zeros would hide a weight that is not used.
    for (const Variable& parameter : module.parameters()) nn::init::normal_(parameter, 0, 0.5);
    file.update(copy_of(module.state_dict()), "before.");
    Variables inputs;
    for (const tt::Shape& shape : shapes) {
      inputs.emplace_back(tt::randn<double>(shape), true);
      file.set("input." + std::to_string(inputs.size() - 1), inputs.back().value());
    }
    run(inputs);  // so that running statistics move twice
    int count = 0;
    for (const Variable& output : run(inputs)) {
      const auto upstream = tt::randn<double>(output.shape());
      output.backward(upstream);
      file.set("upstream." + std::to_string(count), upstream);
      file.set("result.output." + std::to_string(count++), output.value());
    }
    for (const auto& [name, parameter] : module.named_parameters()) {
      file.set("result.grad." + name, parameter.grad());
    }
    count = 0;
    for (const Variable& input : inputs) {
      file.set("result.input_grad." + std::to_string(count++), input.grad());
    }
    module.eval();
    file.set("result.eval", run(inputs)[0].value());
    file.update(module.state_dict(), "result.after.");
    save("layers", file);
  }

  template <class Layer>
  void record(const std::string& python, const Layer& layer, const tt::Shape& shape) {
    record(python, layer, {shape}, "m(x[0])",
           [&](const Variables& x) { return Variables{layer(x[0])}; });
  }

  void first_values(const std::string& python, const nn::Module<double>& module) {
    tt::StateDict file = module.state_dict();
    file.metadata["module"] = python;
    save("first_values", file);
  }

 private:
  void save(const std::string& kind, const tt::StateDict& file) {
    tt::save_safetensors(folder_ + '/' + kind + '/' + std::to_string(count_++), file);
  }

  std::string folder_;
  int count_ = 0;
};

inline void plain_layers(Recorder& r) {
  const tt::Shape rows{3, 4};
  const tt::Shape images{2, 4, 7, 6};
  r.record("Linear(4, 5)", nn::Linear<double>(4, 5), {2, 3, 4});
  r.record("Linear(4, 4, bias=False)", nn::Linear<double>(4, 4, {.bias = false}), rows);
  r.record("Conv1d(4, 6, 3, 2, 1, 2, 2)",
           nn::Conv1d<double>(4, 6, 3, {.stride = 2, .padding = 1, .dilation = 2, .groups = 2}),
           {2, 4, 9});
  r.record("Conv1d(4, 2, 3, padding='same')", nn::Conv1d<double>(4, 2, 3, {.padding = "same"}),
           {4, 5});
  r.record("Conv2d(4, 3, 5, padding='same')", nn::Conv2d<double>(4, 3, 5, {.padding = "same"}),
           images);
  r.record("Conv2d(4, 3, 3)", nn::Conv2d<double>(4, 3, 3), images);
  r.record(
      "Conv2d(4, 6, (3, 2), (2, 1), (0, 1), (1, 2), 2, False)",
      nn::Conv2d<double>(
          4, 6, {3, 2},
          {.stride = {2, 1}, .padding = {0, 1}, .dilation = {1, 2}, .groups = 2, .bias = false}),
      images);
  r.record("ConvTranspose2d(4, 6, (3, 2), 3, (1, 0), (2, 1), 2, True, (1, 2))",
           nn::ConvTranspose2d<double>(4, 6, {3, 2},
                                       {.stride = 3,
                                        .padding = {1, 0},
                                        .output_padding = {2, 1},
                                        .groups = 2,
                                        .dilation = {1, 2}}),
           images);
  r.record("MaxPool2d(2)", nn::MaxPool2d<double>(2), images);
  r.record("MaxPool2d(3, 2, 1, ceil_mode=True)",
           nn::MaxPool2d<double>({.kernel_size = 3, .stride = 2, .padding = 1, .ceil_mode = true}),
           images);
  r.record("AvgPool2d(2)", nn::AvgPool2d<double>(2), images);
  r.record("AvgPool2d(3, 2, 1, count_include_pad=False)",
           nn::AvgPool2d<double>(
               {.kernel_size = 3, .stride = 2, .padding = 1, .count_include_pad = false}),
           images);
  r.record("AdaptiveAvgPool2d((3, 4))", nn::AdaptiveAvgPool2d<double>({3, 4}), images);
  r.record("ZeroPad2d(1)", nn::ZeroPad2d<double>(1), images);
  r.record("ReflectionPad2d((1, 2, 0, 3))", nn::ReflectionPad2d<double>({1, 2, 0, 3}), images);
  r.record("ReplicationPad2d((1, 2, 0, 3))", nn::ReplicationPad2d<double>({1, 2, 0, 3}), images);
  r.record("Flatten()", nn::Flatten<double>(), images);
  r.record("Flatten(0, 2)", nn::Flatten<double>(0, 2), images);
  r.record("Unflatten(1, (2, -1))", nn::Unflatten<double>(1, {2, -1}), images);
  r.record("Identity()", nn::Identity<double>(), rows);
  r.record("ReLU()", nn::ReLU<double>(), rows);
  r.record("LeakyReLU()", nn::LeakyReLU<double>(), rows);
  r.record("LeakyReLU(0.3)", nn::LeakyReLU<double>(0.3), rows);
  r.record("PReLU()", nn::PReLU<double>(), rows);
  r.record("PReLU(4)", nn::PReLU<double>(4), images);
  r.record("GELU()", nn::GELU<double>(), rows);
  r.record("GELU('tanh')", nn::GELU<double>({.approximate = "tanh"}), rows);
  r.record("SiLU()", nn::SiLU<double>(), rows);
  r.record("Softplus(2, 1)", nn::Softplus<double>({.beta = 2, .threshold = 1}), rows);
  r.record("Tanh()", nn::Tanh<double>(), rows);
  r.record("Sigmoid()", nn::Sigmoid<double>(), rows);
  r.record("Softmax(0)", nn::Softmax<double>(0), rows);
  r.record("LogSoftmax(-1)", nn::LogSoftmax<double>(-1), rows);
  r.record("Dropout(1.0)", nn::Dropout<double>(1), rows);

  r.record("BatchNorm1d(4)", nn::BatchNorm1d<double>(4), rows);
  r.record("BatchNorm1d(4, affine=False)", nn::BatchNorm1d<double>(4, {.affine = false}),
           {3, 4, 2});
  r.record("BatchNorm2d(4, 0.1, 0.3)", nn::BatchNorm2d<double>(4, {0.1, 0.3}), images);
  r.record("BatchNorm2d(4, momentum=None)", nn::BatchNorm2d<double>(4, {.momentum = std::nullopt}),
           images);
  r.record("BatchNorm2d(4, track_running_stats=False)",
           nn::BatchNorm2d<double>(4, {.track_running_stats = false}), images);
  r.record("LayerNorm(4)", nn::LayerNorm<double>(4), rows);
  r.record("LayerNorm((7, 6), 0.1, bias=False)",
           nn::LayerNorm<double>({7, 6}, {.eps = 0.1, .bias = false}), images);
  r.record("LayerNorm(4, elementwise_affine=False)",
           nn::LayerNorm<double>({4}, {.elementwise_affine = false}), rows);
  r.record("GroupNorm(2, 4, 0.1)", nn::GroupNorm<double>(2, 4, {.eps = 0.1}), images);
  r.record("RMSNorm(4)", nn::RMSNorm<double>(4), rows);
  r.record("RMSNorm(4, 0.1, False)", nn::RMSNorm<double>(4, {0.1, false}), rows);

  r.record("Sequential(Conv2d(4, 2, 3), BatchNorm2d(2), Flatten(), Sequential(Linear(40, 2)))",
           nn::Sequential<double>(nn::Conv2d<double>(4, 2, 3), nn::BatchNorm2d<double>(2),
                                  nn::Flatten<double>(),
                                  nn::Sequential<double>(nn::Linear<double>(40, 2))),
           images);
  const nn::Sequential<double> lookup(nn::Embedding<double>(5, 3, {.padding_idx = -2}),
                                      nn::Linear<double>(3, 2));
  r.record("Sequential(Embedding(5, 3, padding_idx=-2), Linear(3, 2))", lookup, {},
           "m(torch.tensor([[0, 3], [4, 0]]))", [&](const Variables&) {
             return Variables{lookup(tt::Tensor<std::int64_t>({2, 2}, {0, 3, 4, 0}))};
           });
}

inline void attention_layers(Recorder& r) {
  using Attention = nn::MultiheadAttention<double>;
  // With one shape it attends to itself; a fourth input is a mask that learns.
  const auto attend = [&](const std::string& python, const Attention& layer,
                          const std::vector<tt::Shape>& shapes, const std::string& keywords,
                          Attention::Arguments arguments) {
    const std::size_t apart = shapes.size() > 1 ? 1 : 0;
    r.record("MultiheadAttention" + python, layer, shapes,
             (apart != 0 ? "m(*x[:3], " : "m(*x * 3, ") + keywords + ")", [&](const Variables& x) {
               if (x.size() > 3) arguments.attn_mask = x[3];
               const auto [output, weights] = layer(x[0], x[apart], x[2 * apart], arguments);
               return weights.defined() ? Variables{output, weights} : Variables{output};
             });
  };
  const tt::Tensor<bool> padding({2, 3}, {false, true, false, false, false, true});
  const std::string padded = "key_padding_mask=torch.tensor([[0, 1, 0], [0, 0, 1]]).bool(), ";
  const std::string causal = "attn_mask=torch.ones(3, 3).triu(1).bool(), ";
  attend("(6, 2)", Attention(6, 2), {{3, 2, 6}}, "", {});
  attend("(6, 2)", Attention(6, 2), {{3, 6}}, "average_attn_weights=False",
         {.average_attn_weights = false});
  attend("(6, 3, batch_first=True)", Attention(6, 3, {.batch_first = true}), {{2, 3, 6}},
         causal + "need_weights=False", {.need_weights = false, .is_causal = true});
  attend("(6, 3, batch_first=True)", Attention(6, 3, {.batch_first = true}), {{3, 6}}, causal,
         {.is_causal = true});
  attend("(6, 2)", Attention(6, 2), {{3, 2, 6}}, padded + causal + "need_weights=False",
         {.key_padding_mask = padding, .need_weights = false, .is_causal = true});
  attend("(6, 2, bias=False)", Attention(6, 2, {.bias = false}), {{4, 2, 6}, {3, 2, 6}, {3, 2, 6}},
         padded, {.key_padding_mask = padding});
  attend("(6, 2, kdim=4, vdim=5)", Attention(6, 2, {.kdim = 4, .vdim = 5}),
         {{4, 2, 6}, {3, 2, 4}, {3, 2, 5}, {4, 4, 3}}, "attn_mask=x[3], need_weights=False",
         {.need_weights = false});
  for (const bool weights : {false, true}) {
    attend("(6, 2, 1.0)", Attention(6, 2, {.dropout = 1}), {{3, 2, 6}},
           weights ? "" : "need_weights=False", {.need_weights = weights});
  }
}

inline void recurrent_layers(Recorder& r) {
  struct Case {
    std::string python;
    nn::RecurrentOptions options;
    std::vector<tt::Shape> input_and_state;
  };
  for (const Case& one : std::vector<Case>{
           {"(3, 4)", {}, {{11, 2, 3}}},
           {"(3, 4, 2, False)", {2, false}, {{5, 3}, {2, 4}}},
           {"(3, 4, 2, dropout=1.0)", {.num_layers = 2, .dropout = 1}, {{1, 2, 3}}},
           {"(3, 4, 2, True, True, 0, True)", {2, true, true, 0, true}, {{2, 5, 3}, {4, 2, 4}}}}) {
    std::vector<tt::Shape> shapes = one.input_and_state;
    const bool given = shapes.size() > 1;
    const nn::GRU<double> gru(3, 4, one.options);
    r.record("GRU" + one.python, gru, shapes, "m(*x)", [&](const Variables& x) {
      const auto [output, state] = given ? gru(x[0], x[1]) : gru(x[0]);
      return Variables{output, state};
    });
    if (given) shapes.push_back(shapes[1]);
    const nn::LSTM<double> lstm(3, 4, one.options);
    r.record("LSTM" + one.python, lstm, shapes, "m(x[0], x[1:] or None)", [&](const Variables& x) {
      const auto [output, state] = given ? lstm(x[0], {x[1], x[2]}) : lstm(x[0]);
      return Variables{output, state.h, state.c};
    });
  }
}

inline void first_values(Recorder& r) {
  r.first_values("Linear(30, 900)", nn::Linear<double>(30, 900));
  r.first_values("Conv1d(8, 900, 3, groups=2)", nn::Conv1d<double>(8, 900, 3, {.groups = 2}));
  r.first_values("Conv2d(4, 900, (3, 2))", nn::Conv2d<double>(4, 900, {3, 2}));
  r.first_values("ConvTranspose2d(4, 900, 2)", nn::ConvTranspose2d<double>(4, 900, 2));
  r.first_values("Embedding(3, 900, 1)", nn::Embedding<double>(3, 900, {.padding_idx = 1}));
  r.first_values("MultiheadAttention(40, 2)", nn::MultiheadAttention<double>(40, 2));
  r.first_values("MultiheadAttention(40, 2, kdim=90)",
                 nn::MultiheadAttention<double>(40, 2, {.kdim = 90}));
  r.first_values("LSTM(5, 200)", nn::LSTM<double>(5, 200));
  r.first_values("GRU(5, 250)", nn::GRU<double>(5, 250));
  r.first_values("BatchNorm2d(3)", nn::BatchNorm2d<double>(3));
  r.first_values("GroupNorm(1, 3)", nn::GroupNorm<double>(1, 3));
  r.first_values("PReLU(3)", nn::PReLU<double>(3));
  const auto initialised = [&](const std::string& name, void (*rule)(const Variable&, double)) {
    const nn::Conv2d<double> layer(10, 40, 3, {.bias = false});
    rule(layer.weight, 0.7);
    r.first_values("initialised(Conv2d(10, 40, 3, bias=False), init." + name + ", 0.7)", layer);
  };
  initialised("xavier_uniform_", nn::init::xavier_uniform_<double>);
  initialised("kaiming_uniform_", nn::init::kaiming_uniform_<double>);
  initialised("kaiming_normal_", nn::init::kaiming_normal_<double>);
  initialised("constant_", nn::init::constant_<double>);
}

inline void record_all(const std::string& folder) {
  Recorder recorder(folder);
  plain_layers(recorder);
  attention_layers(recorder);
  recurrent_layers(recorder);
  first_values(recorder);
}

}  // namespace layers
