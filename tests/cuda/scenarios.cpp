// What only a GPU does: sizes that change how a kernel is launched, late errors, and moving data.
// Usage: scenarios NAME...; those that write scripts for PyTorch put them in the current folder.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <string>
#include <thread>
#include <tinytensor.hpp>
#include <vector>

#include "expect.hpp"

#ifdef ON_SIMULATOR
#include "simulator/cuda_runtime.h"
#endif

namespace {

namespace tt = tinytensor;
namespace nn = tt::nn;
using V = tt::Variable<float>;
using Labels = tt::Tensor<std::int64_t>;

const tt::Device gpu = tt::Device::cuda();

V normal(const tt::Shape& shape) { return {tt::randn(shape).to(gpu), true}; }
V tied(const tt::Shape& shape) { return {tt::cast<float>(tt::randint(0, 9, shape)).to(gpu), true}; }
Labels below(std::int64_t count, const tt::Shape& shape) {
  return tt::randint(0, count, shape).to(gpu);
}

void write(const V& root) {
  static int count = 0;
  tt::generate_test(root, {.path = "case" + std::to_string(count++) + ".py", .probes = false});
}

// Teams of every size, along rows and down columns; lines cut into pieces; more tasks than teams.
const std::vector<tt::Shape> lines{{1100, 3, 1}, {70, 33, 1},  {9, 200, 1}, {2, 16385, 1},
                                   {2, 8200, 2}, {1, 1030, 9}, {5, 17, 70}, {2, 300, 3}};

void running_sums() {
  for (const tt::Shape& shape : lines) write(tt::cumsum(normal(shape), 1));
}

void reductions() {
  for (const tt::Shape& shape : lines) {
    write(tt::sum(normal(shape), 1));
    write(tt::max(tied(shape), 1).values);
    // PyTorch's topk gives ties in no fixed order. Ours gives the first, on every device.
    const tt::Tensor<float> ties = tied(shape).value();
    const tt::Tensor<float> host = ties.to(tt::Device::cpu());
    for (const std::int64_t kept : {shape[1] / 3, shape[1]}) {
      EXPECT(tt::topk(ties, kept, 1).indices.to_vector() ==
             tt::topk(host, kept, 1).indices.to_vector());
    }
  }
}

void rows() {
  for (const auto& [count, length] : {tt::Pair{300, 5}, {37, 129}, {6, 1500}}) {
    const V x = normal({count, length}) * 3 + 100;
    write(tt::softmax(x, 1) + tt::log_softmax(x, 1));
    write(tt::cross_entropy(x, below(length, {count}), {.label_smoothing = 0.1}));
    write(tt::layer_norm(x, {length}, normal({length}), normal({length})));
  }
  write(tt::cross_entropy(normal({16400, 2}), below(2, {16400})));
  write(tt::batch_norm(normal({5, 9, 15, 15}) + 100, tt::zeros({9}, gpu), tt::ones({9}, gpu),
                       normal({9}), normal({9}), {.training = true}));
  write(tt::embedding(below(50, {700}), normal({50, 6})));
  write(tt::batch_norm(normal({3, 20, 19, 19}) + 100, tt::zeros({20}, gpu), tt::ones({20}, gpu),
                       normal({20}), {}, {.training = true}));
  write(tt::scatter_add(normal({3, 7, 2}), 1, below(7, {3, 90, 2}), normal({3, 90, 2})));
}

// Several bands of queries, with fewer keys than queries and with more; heads that were split from
// one tensor; and, in the simulator's workspace, several tiles of heads and of one head's queries.
void attention() {
  const auto heads = [](std::int64_t length) {
    return tt::transpose(normal({2, length, 2, 4}), 1, 2);
  };
  for (const auto& [queries, keys] : {tt::Pair{300, 300}, {520, 270}, {260, 1100}}) {
    write(tt::scaled_dot_product_attention(heads(queries), heads(keys), heads(keys),
                                           {.is_causal = true}));
  }
  const V query = normal({2, 1030, 2});
  const V key = normal({1030, 2});
  write(
      tt::scaled_dot_product_attention(query, key, key, normal({2, 1, 1030}), {.dropout_p = 0.2}));
  write(tt::scaled_dot_product_attention(heads(9), heads(70), heads(70),
                                         below(2, {2, 1, 9, 70}) == 0));
}

// In the simulator's workspace these patches take several bands, which end inside an image.
void convolutions() {
  write(tt::conv2d(normal({3, 16, 31, 30}), normal({4, 8, 5, 5}), normal({4}),
                   {.padding = 2, .groups = 2}));
  write(tt::conv2d(normal({1, 8, 150, 150}), normal({2, 8, 5, 5}), {.stride = 2}));
  // Channels-last images are read in packets, and by a 1 x 1 convolution where they lie.
  const V images = tt::permute(normal({3, 31, 30, 16}), {0, 3, 1, 2});
  write(tt::conv2d(images, normal({4, 8, 5, 5}), {.padding = 2, .groups = 2}));
  write(tt::conv2d(images, normal({6, 8, 1, 1}), normal({6}), {.groups = 2}));
  write(tt::conv2d(images, normal({6, 16, 1, 1}), {.stride = 2}));
  write(tt::conv2d(tt::narrow(images, 1, 1, 12), normal({6, 12, 1, 1})));
}

// Rows that divide into packets, and rows that just fail to: by their length, start or distance.
void packets() {
  for (const auto& [width, start, length] :
       {std::array{16, 4, 8}, {16, 4, 7}, {16, 1, 8}, {15, 0, 8}}) {
    const V x = tt::narrow(normal({5, width}), 1, start, length);
    const V mixed = tt::where(x > 0, x * normal({length}), normal({5, 1}));
    write(tt::cat(std::vector{tt::tanh(x), mixed}, 1));
  }
}

// Operands whose rows have gaps, or whose batches cuBLAS cannot step through.
void products() {
  write(tt::matmul(tt::narrow(normal({5, 9}), 1, 1, 6), tt::narrow(normal({6, 11}), 1, 2, 7)));
  write(tt::matmul(tt::permute(normal({2, 5, 3, 4}), {0, 2, 1, 3}), normal({3, 4, 6})));
  write(tt::matmul(tt::expand(normal({1, 4}), {5, 4}), tt::expand(normal({4, 1}), {4, 3})));
}

void tf32() {
  tt::cuda::set_allow_tf32(true);
  const V product = tt::linear(normal({64, 256}), normal({128, 256}));
  product.backward(tt::ones_like(product.value()));
  tt::cuda::set_allow_tf32(false);
  write(product);
}

void crossing() {
  const V weight(tt::randn({6, 4}), true);
  const V there = tt::tanh(tt::linear(normal({5, 4}), tt::to(weight, gpu)));
  const tt::Device last = tt::Device::cuda(tt::cuda::device_count() - 1);
  const V loss = tt::sum(tt::to(tt::exp(tt::to(there, last)), tt::Device::cpu()) * tt::randn({6}));
  loss.backward();
  EXPECT(weight.grad().device().is_cpu());
  tt::generate_test(loss, {.path = "crossing.py"});
}

/// A model with most kinds of kernel, and its optimizer.
struct Training {
  nn::Sequential<float> model{nn::Conv2d<float>(2, 4, 3), nn::BatchNorm2d<float>(4),
                              nn::ReLU<float>(),          nn::MaxPool2d<float>(2),
                              nn::Flatten<float>(),       nn::Dropout<float>(0.2),
                              nn::Linear<float>(16, 3)};
  tt::optim::AdamW<float> optimizer{model.parameters(), {.lr = 0.01}};
  tt::Device device;

  explicit Training(tt::Device place) : device(place) { model.to(device); }

  V backward() {
    optimizer.zero_grad();
    const auto images = tt::randn({8, 2, 6, 6}).to(device);
    V loss = tt::cross_entropy(model(images), tt::randint(0, 3, {8}).to(device));
    loss.backward();
    return loss;
  }

  void train(int steps) {
    for (int step = 0; step < steps; ++step) {
      backward();
      nn::utils::clip_grad_norm_(model.parameters(), 1.0);
      optimizer.step();
    }
  }

  [[nodiscard]] std::vector<std::vector<float>> weights() const {
    std::vector<std::vector<float>> all;
    for (const V& parameter : model.parameters()) all.push_back(parameter.value().to_vector());
    return all;
  }
};

template <class T>
void write_steps(const std::string& type) {
  const tt::Variable<T> weight(tt::randn<T>({1300}).to(gpu), true);
  const auto write_second = [&](auto optimizer, const std::string& name) {
    for (int step = 0; step < 2; ++step) {
      optimizer.zero_grad();
      const auto loss = tt::sum(weight * weight);
      loss.backward();
      if (step == 1) tt::generate_test(loss, optimizer, {.path = name + type + ".py"});
      optimizer.step();
    }
  };
  write_second(tt::optim::SGD<T>({weight}, {.momentum = 0.9, .nesterov = true}), "sgd_");
  write_second(tt::optim::Adam<T>({weight}, {.weight_decay = 0.1, .amsgrad = true}), "adam_");
}

void optimizers() {
  write_steps<float>("float");
  write_steps<double>("double");
  Training run(gpu);
  run.train(2);
  tt::generate_test(run.backward(), run.optimizer, {.path = "adamw.py"});

  // More parameters than one launch takes. Adam's first step moves each weight by the rate.
  std::vector<V> many;
  many.reserve(100);
  for (std::int64_t i = 0; i < 100; ++i) many.emplace_back(tt::zeros({i % 7 * 400}, gpu), true);
  tt::optim::Adam<float> adam(many, {.lr = 0.5});
  tt::sum(tt::cat(many, 0)).backward();
  adam.step();
  EXPECT(std::ranges::all_of(tt::cat(many, 0).to_vector(),
                             [](float weight) { return std::abs(weight + 0.5F) < 1e-6F; }));
}

/// The weights after three steps on `device`, with a hook that clips the gradient.
template <class Optimizer>
tt::Tensor<float> trained_on(tt::Device device, const typename Optimizer::Options& options) {
  tt::manual_seed(1);
  const V weight(tt::randn({6, 3}).to(device), true);
  const auto x = tt::randn({9, 6}).to(device);
  weight.register_hook([](const tt::Tensor<float>& grad) { return tt::clamp(grad, -5, 5); });
  Optimizer optimizer({weight}, options);
  const auto closure = [&] {
    optimizer.zero_grad();
    const V loss = tt::mse_loss(tt::matmul(x, weight), tt::narrow(x, 1, 0, 3));
    loss.backward();
    return loss;
  };
  for (int step = 0; step < 3; ++step) {
    if constexpr (requires { optimizer.step(closure); }) {
      optimizer.step(closure);
    } else {
      closure();
      optimizer.step();
    }
  }
  return weight.value().to(tt::Device::cpu());
}

template <class Optimizer>
void expect_same_as_on_cpu(const typename Optimizer::Options& options) {
  const auto difference = trained_on<Optimizer>(gpu, options) - trained_on<Optimizer>({}, options);
  EXPECT(tt::amax(tt::abs(difference)).item() < 1e-4F);
}

void composed_optimizers() {
  expect_same_as_on_cpu<tt::optim::RMSprop<float>>({.momentum = 0.5, .centered = true});
  expect_same_as_on_cpu<tt::optim::Adagrad<float>>({.lr = 0.1, .initial_accumulator_value = 1});
  expect_same_as_on_cpu<tt::optim::Muon<float>>({.lr = 0.1});
  expect_same_as_on_cpu<tt::optim::LBFGS<float>>(
      {.max_iter = 2, .max_eval = 9, .line_search_fn = "strong_wolfe"});
}

void transformer() {
  nn::TransformerEncoderLayer<float> layer(8, 2, {.dim_feedforward = 4, .dropout = 0});
  layer.to(gpu);
  nn::init::orthogonal_(layer.linear1.weight);
  const nn::GRUCell<float> cell(8, 3);
  cell.to(gpu);
  write(cell(nn::TransformerEncoder(layer, 1)(normal({5, 8}), {.is_causal = true})));
}

void checkpoints() {
  Training first(gpu);
  first.train(2);
  tt::save_checkpoint("gpu.safetensors", first.model, first.optimizer);
  const auto saved = first.weights();
  first.train(2);

  Training host(tt::Device::cpu());
  tt::load_checkpoint("gpu.safetensors", host.model, host.optimizer);
  EXPECT(host.weights() == saved && host.model.parameters()[0].device().is_cpu());
  tt::save_checkpoint("cpu.safetensors", host.model, host.optimizer);

  // By way of the CPU, a resumed run gives the same bits.
  Training resumed(gpu);
  tt::load_checkpoint("cpu.safetensors", resumed.model, resumed.optimizer);
  resumed.train(2);
  EXPECT(resumed.weights() == first.weights() && resumed.weights() != saved);
  EXPECT(resumed.model.parameters()[0].device() == gpu);
}

void monitor() {
  Training run(gpu);
  tt::debug::Monitor<float> watcher(run.optimizer, {.print = false});
  for (int step = 0; step < 3; ++step) watcher.step(run.backward());
  EXPECT(watcher.history().size() == 3 && watcher.findings().empty());
  run.optimizer.zero_grad();
  const V loss = tt::sum(tt::log(run.model.parameters()[0]));
  loss.backward();
  watcher.step(loss);
  EXPECT(!watcher.findings().empty());
}

void errors() {
  const V x = normal({2, 3});
  const auto twice = (x.value().to(tt::Device::cpu()) * 2).to_vector();
  const auto refused = [&](const std::string& words, const std::function<void()>& action) {
    expect::refusal(words, action);
    EXPECT((x * 2).value().to_vector() == twice);
  };
  const auto on_gpu = [](const tt::Shape& shape, const std::vector<std::int64_t>& values) {
    return Labels(shape, values).to(gpu);
  };
  refused("add: its inputs are on different devices, cuda:0 and cpu", [&] { x + tt::ones({3}); });
  refused("out of memory: cannot allocate 4398046511104 bytes on cuda:0", [] {
    tt::empty({1 << 20, 1 << 20}, gpu);
  });
  refused("cannot use cuda:99: the last CUDA device is",
          [] { tt::ones({1}, tt::Device::cuda(99)); });
  refused("cross_entropy: label 3 at position 1 is out of range for 3 classes", [&] {
    const V loss = tt::cross_entropy(x, on_gpu({2}, {0, 3}));
    loss.backward();
    static_cast<void>(loss.item());
  });
  refused("gather: index -1 is out of range for dimension 1, of size 3", [&] {
    tt::gather(x, 1, on_gpu({1, 2}, {0, -1}));
    tt::cuda::synchronize();
  });
  refused("scatter_add: index 1099511627776 is out of range for dimension 0, of size 2", [&] {
    tt::scatter_add(x, 0, on_gpu({1, 1}, {std::int64_t{1} << 40}), x);
    tt::cuda::synchronize();
  });
}

// The error comes late, so whatever would change a weight in between must not.
void bad_label() {
  Training run(gpu);
  run.train(1);
  const auto before = run.weights();
  const V first = run.model.parameters()[0];
  expect::refusal("label 3 at position 1 is out of range", [&] {
    run.optimizer.zero_grad();
    const Labels labels = Labels({2}, {0, 3}).to(gpu);
    tt::cross_entropy(run.model(tt::randn({2, 2, 6, 6}).to(gpu)), labels).backward();
    run.optimizer.step();
    tt::copy_(first.value(), first.value() - first.grad());
    run.train(1);
    tt::cuda::synchronize();
  });
  EXPECT(run.weights() == before);
  run.train(1);
  EXPECT(run.weights() != before);
}

// With one element whose square overflows float, the GPU gives what the CPU does.
void huge_element() {
  const tt::Tensor<float> host = tt::randn({40, 300});
  tt::fill_(tt::select(tt::select(host, 0, 3), 0, 7), 1e20);
  const auto results = [&](tt::Device device) {
    const V x(host.to(device), true);
    const tt::Tensor<float> variance = tt::ones({300}, device);
    const V columns =
        tt::batch_norm(x, tt::zeros({300}, device), variance, {}, {}, {.training = true});
    tt::sum(x * x.value()).backward();
    const std::vector<V> all{columns,
                             V(variance),
                             tt::layer_norm(x, {300}),
                             tt::rms_norm(x, {300}),
                             tt::var(x, 1),
                             tt::std(x, 0),
                             V(nn::utils::clip_grad_norm_<float>({x}, 1))};
    std::vector<float> values;
    for (const V& one : all) std::ranges::copy(one.to_vector(), std::back_inserter(values));
    return values;
  };
  EXPECT(std::ranges::equal(results(gpu), results(tt::Device::cpu()), [](float got, float wanted) {
    return std::abs(got - wanted) <= 1e-5F * (1 + std::abs(wanted)) && std::isfinite(wanted);
  }));
  const float small = tt::log_softmax(tt::Tensor<float>({2}, {0, -18}).to(gpu), 0).at({0});
  EXPECT(std::abs(small / std::exp(-18.0F) + 1) < 1e-5F);
}

void transfers() {
  // More than the ring of stages holds, and each source is overwritten as soon as `to` returns.
  const Labels host = tt::empty<std::int64_t>({3});
  std::vector<Labels> sent;
  for (std::int64_t i = 0; i < 200; ++i) {
    std::fill_n(host.mutable_data(), 3, i);
    sent.push_back(host.to(gpu));
  }
  for (std::int64_t i = 0; i < 200; ++i) EXPECT(sent[i].at({2}) == i);
  const Labels large = tt::arange(300'001);
  EXPECT(large.to(gpu).to_vector() == large.to_vector());
  EXPECT(tt::zeros({0, 3}).to(gpu).to_vector().empty());

  std::vector<float> sums(4);
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&sums, i] {
      sums[i] = tt::sum(tt::matmul(tt::full({8, 8}, i, gpu), tt::ones({8, 8}).to(gpu))).item();
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT(sums == std::vector<float>{0, 512, 1024, 1536});
}

#ifdef ON_SIMULATOR
void never_waits() {
  Training run(gpu);
  const V table = normal({10, 4});
  run.train(1);
  tt::cuda::synchronize();
  const std::uint64_t before = simulator::host_waits();
  run.train(3);
  const V x =
      tt::layer_norm(tt::embedding(below(10, {2, 5}), table), {4}, normal({4}), normal({4}));
  tt::mean(tt::gelu(tt::scaled_dot_product_attention(x, x, x, {.is_causal = true}))).backward();
  EXPECT(simulator::host_waits() == before);
  static_cast<void>(table.grad().to_vector());
  EXPECT(simulator::host_waits() == before + 1);
}
#endif

// A correct kernel, one that writes one element too many, and one that adds to its output.
void sweeps() {
  for (const std::string name : {"correct", "overrun", "adds"}) {
    const auto forward = [&](tt::Context<float>& context) {
      const tt::Tensor<float> x = context.input(0);
      tt::Tensor<float> out = tt::empty_like(x);
      tt::copy_(out, name == "adds" ? out + x * 2 : x * 2);
      if (name == "overrun" && x.numel() % 4 != 0) {
        tt::copy_(tt::from_blob(out.mutable_data() + x.numel(), {1}, gpu), tt::ones({1}, gpu));
      }
      return out;
    };
    const auto backward = [](const auto&, const tt::Tensor<float>& grad) {
      return std::vector{grad * 2};
    };
    const auto input = [](tt::Sweep& sweep) { return tt::randn({sweep.size("n", 1, 20)}).to(gpu); };
    tt::generate_kernel_test(tt::CustomOp<float>{"twice", "2 * {0}", forward, backward}, input,
                             {.path = name + ".py"});
  }
}

// Takes 9 GiB, so it needs a real GPU.
void past_four_billion() {
  constexpr std::int64_t side = 65'537;
  const auto numbers = tt::arange(side).to(gpu);
  const auto diagonal = tt::unsqueeze(numbers, 1) == numbers;
  const auto flipped = tt::transpose(diagonal, 0, 1).contiguous();
  for (const auto& each : {diagonal, flipped}) {
    EXPECT(each.at({-1, -1}) && each.at({40'000, 40'000}) && !each.at({-1, -2}));
  }
}

}  // namespace

int main(int argc, char** argv) {
  return expect::run({{"reductions", reductions},
                      {"running_sums", running_sums},
                      {"rows", rows},
                      {"convolutions", convolutions},
                      {"products", products},
                      {"attention", attention},
                      {"packets", packets},
                      {"tf32", tf32},
                      {"crossing", crossing},
                      {"optimizers", optimizers},
                      {"composed_optimizers", composed_optimizers},
                      {"transformer", transformer},
                      {"checkpoints", checkpoints},
                      {"monitor", monitor},
                      {"errors", errors},
                      {"bad_label", bad_label},
                      {"huge_element", huge_element},
                      {"transfers", transfers},
                      {"sweeps", sweeps},
#ifdef ON_SIMULATOR
                      {"never_waits", never_waits},
#endif
                      {"past_four_billion", past_four_billion}},
                     argc, argv);
}
