// Writes the scripts that tests/python/test_custom_ops.py checks: kernels with several results,
// updated inputs, strides and mixed types, each right and with faults.
//   custom_op_cases FOLDER
#include <bit>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <string>
#include <tinytensor.hpp>
#include <tuple>
#include <vector>

namespace tt = tinytensor;

namespace {

using Index = std::int64_t;
using Var = tt::Variable<float>;
using Data = tt::Tensor<float>;
using Ids = tt::Tensor<Index>;
using Context = tt::Context<float>;

template <class T>
void write(const std::string& name, const tt::Variable<T>& root, bool probes = true) {
  tt::generate_test(root, {.path = name + ".py", .probes = probes});
}

Var parameter(const char* name, const tt::Shape& shape) {
  return Var(tt::randn(shape), true).named(name);
}

void several_results(const std::string& name) {
  const tt::CustomOp<float, float, Index> centre{
      .name = "centre",
      .torch = "{0} - {0}.mean(1, True), {0}.mean(1), ({0} > 0).sum(1)",
      .forward =
          [&](Context& context) {
            const Data x = context.input(0);
            const Ids count = tt::sum(tt::cast<Index>(x > 0), {1});
            return std::tuple{x - tt::mean(x, {1}, true),
                              tt::mean(x, {1}) * (name == "results_wrong_mean" ? 1.01 : 1),
                              name == "results_wrong_unused" ? count + 1 : count};
          },
      .backward =
          [&](const Context& context, const Data& dy, const Data& dmean) {
            const Index width = name == "results_wrong_gradient" ? 1 : context.input(0).size(1);
            return std::vector{dy - tt::mean(dy, {1}, true) + tt::unsqueeze(dmean, 1) / width};
          }};
  const auto [y, mean, count] = centre(tt::tanh(parameter("x", {4, 6})).named("h"));
  const Var loss = tt::sum(tt::tanh(y.named("y"))) + tt::sum(tt::exp(mean.named("mean")));
  loss.backward();
  write(name, loss);
}

/// Writes input 1 into the cache, input 0, at the row that input 2 names.
void store(Context& context, const std::string& name) {
  const Data cache = context.input(0);
  const Index at = context.input<Index>(2).item();
  tt::copy_(tt::narrow(cache, 0, at, 1), context.input(1));
  if (name.ends_with("clears_the_rest")) tt::fill_(tt::narrow(cache, 0, cache.size(0) - 1, 1), 0);
  if (name.ends_with("third_step") && at == 2) tt::fill_(tt::narrow(cache, 0, 0, 1), 1);
}

void decode(const std::string& name) {
  const tt::CustomOp<float> attend{
      .name = "attend",
      .torch = "F.softmax({1} @ {0}.index_copy_(0, {2}, {1})[: int({2}) + 1].T, 1).sum(1) * {1}",
      .forward =
          [&](Context& context) {
            store(context, name);
            return context.input(1).clone();
          },
      .updates = {0}};
  const tt::CustomOp<void> append{.name = "append",
                                  .torch = "{0}.index_copy_(0, {2}, {1})",
                                  .forward = [&](Context& context) { store(context, name); },
                                  .updates = {0}};
  const Data layers = tt::zeros({2, 8, 4});
  const Var shown = Var(layers).named("layers");
  Var x(tt::randn({1, 4}));
  const Data weight = tt::randn({4, 4});
  for (Index step = 0; step < 4; ++step) {
    const Ids at({1}, {step});
    for (const Index layer : {0, 1}) {
      const Data cache = tt::select(layers, 0, layer);
      x = tt::tanh(tt::matmul(x, weight));
      if (name.starts_with("cache")) {
        x = attend(cache, x, at);
        continue;
      }
      append(cache, x, at);
      x = x + tt::sum(tt::narrow(tt::select(shown, 0, layer), 0, 0, step + 1), {0});
      x = tt::matmul(tt::matmul(x, tt::transpose(cache, 0, 1)), cache) / 8;
    }
  }
  const std::vector<float> left = layers.to_vector();
  write(name + "_first", x, false);
  write(name, x);
  if (layers.to_vector() != left) throw tt::Error("generate_test changed the cache");
}

/// After the first step of training, the running mean is no longer copied.
void running_mean(const std::string& name) {
  const float rate = name == "running_wrong" ? 0.9F : 0.1F;
  const tt::CustomOp<float> track{
      .name = "track",
      .torch = "{0} - {1}.lerp_({0}.mean(0).detach(), 0.1)",
      .forward =
          [=](Context& context) {
            const Data mean = context.input(1);
            tt::copy_(mean, mean + (tt::mean(context.input(0), {0}) - mean) * rate);
            return context.input(0) - mean;
          },
      .backward =
          [](const Context&, const Data& grad) {
            return std::tuple{grad, Data()};
          },
      .updates = {1}};
  const Var x = parameter("x", {5, 3});
  const Var mean = Var(tt::zeros({3})).named("running_mean");
  Var loss;
  for (int step = 0; step < 3; ++step) {
    x.zero_grad();
    loss = tt::sum(tt::tanh(track(x, mean).named("y")));
    loss.backward();
  }
  write(name, loss, false);
}

void strides(const std::string& name) {
  tt::CustomOp<float> twice{.name = "twice", .torch = "2 * {0}", .forward = [&](Context& context) {
                              const Data x = context.input(0);
                              const Index rows = name.ends_with("ignored") ? 5 : x.strides()[0];
                              const Index columns = name == "strides" ? x.strides()[1] : 1;
                              Data y = tt::empty(x.shape());
                              for (Index i = 0; i < x.numel(); ++i) {
                                y.mutable_data()[i] = 2 * x.data()[i / 5 * rows + i % 5 * columns];
                              }
                              return y;
                            }};
  if (name.starts_with("strides")) twice.strided = true;
  if (name.starts_with("rows")) twice.strided_rows = {0};
  write(name, twice(Var(tt::randn({3, 5}))));
}

using Bytes = tt::Tensor<std::uint8_t>;
using Brain = tt::Tensor<tt::bfloat16>;

/// Q4_0 blocks and a bfloat16 gain in, float out.
void block_product(const std::string& name) {
  const tt::CustomOp<float> product{
      .name = "product",
      .torch = "F.linear({0}, dequantize_q4_0({1})) * {2}",
      .forward = [&](Context& context) {
        const Bytes blocks = context.input<std::uint8_t>(1);
        const Data weights = tt::empty({blocks.size(0), blocks.size(1) / 18 * 32});
        for (Index i = 0; i < weights.numel(); ++i) {
          const std::uint8_t* block = blocks.data() + i / 32 * 18;
          const auto bits = static_cast<std::uint16_t>(block[0] + 256 * block[1]);
          const bool high = (i % 32 >= 16) != (name == "blocks_swapped");
          const int code = high ? block[2 + i % 16] / 16 : block[2 + i % 16] % 16;
          weights.mutable_data()[i] = float{std::bit_cast<tt::half>(bits)} * float(code - 8);
        }
        return tt::linear(context.input(0), weights) *
               tt::cast<float>(context.input<tt::bfloat16>(2));
      }};
  const Bytes blocks = tt::cast<std::uint8_t>(tt::randint(0, 256, {6, 36}));
  for (Index at = 1; at < blocks.numel(); at += 18) blocks.mutable_data()[at] = 0x2c;
  write(name, product(Var(tt::randn({3, 64})), blocks, tt::cast<tt::bfloat16>(tt::randn({6}))));
}

void quantiser(const std::string& name) {
  const tt::CustomOp<std::int8_t, float> quantise{
      .name = "quantise",
      .torch = "({0} / (s := {0}.abs().amax(1, True) / 127 + 1e-12)).round().to(torch.int8), s",
      .forward = [&](auto& context) {
        const Data x = context.template input<float>(0);
        const Data scales = tt::amax(tt::abs(x), {1}, true) / 127 + 1e-12;
        const Data codes = name == "quantiser" ? tt::round(x / scales) : tt::trunc(x / scales);
        return std::tuple{tt::cast<std::int8_t>(codes), scales};
      }};
  write(name, std::get<0>(quantise(Var(tt::randn({4, 32})))));
}

/// It rounds after each step, and declares nothing.
void sixteen_bits(const std::string& name) {
  const double slope = name == "bfloat16_wrong" ? 2.2 : 2;
  const tt::CustomOp<tt::bfloat16, float> scaled{
      .name = "scaled",
      .torch = "{0} * {0} * {1}, {0}.float().sum(1)",
      .forward =
          [](tt::Context<tt::bfloat16>& context) {
            const Brain x = context.input(0);
            return std::tuple{x * x * tt::cast<tt::bfloat16>(context.input<float>(1)),
                              tt::sum(tt::cast<float>(x), {1})};
          },
      .backward =
          [=](const tt::Context<tt::bfloat16>& context, const Brain& dy, const Data& dsum) {
            const Data x = tt::cast<float>(context.input(0));
            const Data g = tt::cast<float>(dy);
            const Data dx = g * x * context.input<float>(1) * slope + tt::unsqueeze(dsum, 1);
            return std::tuple{tt::cast<tt::bfloat16>(dx), tt::sum(g * x * x, {0})};
          }};
  const auto x = tt::cast<tt::bfloat16>(parameter("x", {8, 32}));
  const auto [y, total] = scaled(x, parameter("gain", {32}));
  const Var loss = tt::sum(tt::tanh(tt::cast<float>(y))) + tt::sum(tt::tanh(total));
  loss.backward();
  write(name, loss);
}

void half_cache(const std::string& name) {
  const tt::CustomOp<float> scores{
      .name = "scores",
      .torch = "{1} @ {0}.index_copy_(0, {2}, {1}).T",
      .forward =
          [&](Context& context) {
            const tt::Tensor<tt::half> cache = context.input<tt::half>(0);
            const Index rows = name == "half_cache" ? 1 : 2;
            tt::copy_(tt::narrow(cache, 0, context.input<Index>(2).item(), rows),
                      tt::cast<tt::half>(context.input(1)));
            return tt::linear(context.input(1), tt::cast<float>(cache));
          },
      .updates = {0}};
  const Var root = Var(tt::ones({1})) + 1;
  const tt::Tensor<tt::half> cache = tt::zeros<tt::half>({8, 16});
  const tt::NoGradGuard inference;
  for (Index step = 0; step < 3; ++step) {
    static_cast<void>(scores(cache, tt::randn({1, 16}), Ids({1}, {step})));
  }
  write(name, root);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  std::filesystem::create_directories(arguments.at(0));
  std::filesystem::current_path(arguments[0]);
  const auto each = [](void (*make)(const std::string&), const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      tt::manual_seed(0);
      make(name);
    }
  };
  each(several_results,
       {"results", "results_wrong_mean", "results_wrong_unused", "results_wrong_gradient"});
  each(decode,
       {"cache", "cache_clears_the_rest", "cache_third_step", "append", "append_third_step"});
  each(block_product, {"blocks", "blocks_swapped"});
  each(quantiser, {"quantiser", "quantiser_truncates"});
  each(sixteen_bits, {"bfloat16", "bfloat16_wrong"});
  each(half_cache, {"half_cache", "half_cache_two_rows"});
  each(running_mean, {"running", "running_wrong"});
  each(strides, {"strides", "strides_of_rows_only", "rows", "rows_ignored", "dense_ignored"});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
