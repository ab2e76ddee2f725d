// The public spellings, which must go on compiling as they stand, and what PyTorch users reach for.
#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <sstream>
#include <type_traits>

#include "expect.hpp"
#include "scratch_folder.hpp"

namespace tt = tinytensor;

namespace {

struct Net : tt::nn::Module<float> {
  tt::nn::Linear<float> fc = register_module("fc", tt::nn::Linear<float>(4, 10));
  tt::Variable<float> gain = register_parameter("gain", tt::ones({10}));
  tt::Variable<float> operator()(const tt::Variable<float>& x) const { return fc(x) * gain; }
};

/// Works in a temporary folder while it lives, for calls that write to a relative path.
struct InScratchFolder {
  InScratchFolder() { std::filesystem::current_path(folder.path); }
  InScratchFolder(const InScratchFolder&) = delete;
  InScratchFolder& operator=(const InScratchFolder&) = delete;
  ~InScratchFolder() { std::filesystem::current_path(before); }

  std::filesystem::path before = std::filesystem::current_path();
  ScratchFolder folder;
};

template <class X>
void expect_near(const X& got, float wanted) {
  CHECK(std::abs(got.item() - wanted) < 1e-5F);
}

template <class X>
concept TakesBoundForDimension = requires(X x) {
  tt::max(x, 0.0F);
}
|| requires(X x) { tt::min(x, 0.0F); };

}  // namespace

TEST_CASE("spellings: tensors") {
  tt::Tensor<float> t({2, 3}, {1, 2, 3, 4, 5, 6});
  expect_values(tt::zeros({2, 3}) + t, {2, 3}, t.to_vector());
  expect_values(tt::ones({4}), {4}, {1, 1, 1, 1});
  expect_values(tt::Tensor<float>({1}, {0}), {1}, {0});
  STATIC_CHECK(std::is_same_v<decltype(tt::rand<double>({3})), tt::Tensor<double>>);
  STATIC_CHECK(std::is_same_v<decltype(tt::relu(t)), tt::Tensor<float>>);
  STATIC_CHECK(!TakesBoundForDimension<tt::Tensor<float>>);
  CHECK((t.shape()[0] == 2 && t.numel() == 6 && t.at({1, 2}) == 6));
  CHECK(t.strides() == tt::Shape{3, 1});
  CHECK((t.contiguous().data() == t.mutable_data() && t.clone().data() != t.data()));
  std::ostringstream printed;
  printed << t;
  CHECK(printed.str().starts_with("tensor([[1."));
  if (!tt::cuda::is_available()) CHECK_REFUSES(t.to(tt::Device::cuda()), "cuda");
  float buffer[6] = {};
  auto borrowed = tt::from_blob(buffer, {2, 3});
  buffer[5] = 7;
  CHECK(borrowed.at({1, 2}) == 7);
}

TEST_CASE("spellings: a training step and its files") {
  const InScratchFolder scratch;
  tt::manual_seed(0);
  tt::Tensor<std::int64_t> labels = tt::randint(0, 10, {8});
  tt::Variable<float> w(tt::randn({10, 4}), /*requires_grad=*/true), x(tt::randn({8, 4}));
  auto h = tt::linear(x, w).named("h");
  auto loss = tt::cross_entropy(tt::relu(h), labels);
  loss.backward();
  CHECK((loss.item() > 0 && h.shape() == h.value().shape() && w.grad().shape() == w.shape()));
  {
    tt::NoGradGuard guard;
    CHECK(tt::linear(x, w).is_leaf());
  }

  generate_test(loss);
  tt::generate_test(loss, {.path = "out/step.py"});
  CHECK(std::filesystem::exists("out/step.safetensors"));
  const std::string without_step = scratch.folder.read("generated/test.py");
  std::vector<tt::Variable<float>> params{w};
  tt::optim::AdamW<float> optimizer(params, {.lr = 1e-3});
  tt::generate_test(loss, optimizer);
  CHECK(without_step.find("AdamW") == std::string::npos);
  CHECK(scratch.folder.read("generated/test.py").find("AdamW") != std::string::npos);
  optimizer.step();
  optimizer.zero_grad();
  CHECK(!w.grad().defined());
  CHECK(tt::cross_entropy(tt::relu(tt::linear(x, w)), labels).item() < loss.item());

  tt::save_safetensors("y.safetensors", {{"y", h.value()}});
  expect_values(tt::load_safetensors("y.safetensors").get<float>("y"), {8, 10}, h.to_vector());
}

TEST_CASE("spellings: arithmetic, reductions and views") {
  const auto a = learnt({2, 2}, {1, 2, 3, 4});
  const tt::Tensor<float> b({2}, {1, 2});
  expect_values((a + b) * (a - b) / b, {2, 2}, {0, 0, 8, 6});
  expect_values(-a + a * 0.5F + (2.0F - a), {2, 2}, {0.5, -1, -2.5, -4});
  expect_values(tt::matmul(a, b), {2}, {5, 11});
  const auto x = learnt({}, {1});
  expect_near(tt::pow(x + x, 2.0F) + tt::log(tt::exp(x)), 5);
  expect_near(tt::tanh(x), 0.7615942F);
  expect_near(tt::sigmoid(x), 0.7310586F);
  expect_near(tt::gelu(x), 0.8413447F);
  expect_near(tt::gelu(x, {.approximate = "tanh"}), 0.841192F);

  CHECK((tt::sum(a).item() == 10 && tt::max(a).item() == 4));
  expect_values(tt::sum(a, 1, /*keepdim=*/true), {2, 1}, {3, 7});
  expect_values(tt::sum(a, {1}), {2}, {3, 7});
  expect_values(tt::mean(tt::reshape(a, {1, 1, 2, 2}), {2, 3}), {1, 1}, {2.5});
  auto [values, indices] = tt::max(a, 1, /*keepdim=*/true);
  expect_values(values, {2, 1}, {2, 4});
  expect_values(tt::gather(a, 1, indices), {2, 1}, {2, 4});
  expect_values(tt::reshape(tt::transpose(a, 0, 1), {-1, 4}), {1, 4}, {1, 3, 2, 4});
  expect_values(tt::flatten(tt::permute(tt::unsqueeze(a, 0), {2, 0, 1}), 1), {2, 2}, {1, 3, 2, 4});
  expect_values(tt::select(tt::repeat(a, {4, 1}), 0, 2), {2}, {1, 2});
}

TEST_CASE("spellings: layers and losses") {
  const auto x = learnt({1, 1, 2, 2}, {1, 2, 3, 4});
  const auto w = learnt({1, 1, 1, 1}, {2});
  const auto b = learnt({1}, {1});
  expect_values(tt::conv2d(x, w, {.stride = 2, .padding = 1}), {1, 1, 2, 2}, {0, 0, 0, 8});
  expect_values(tt::conv2d(x, w, b), {1, 1, 2, 2}, {3, 5, 7, 9});
  expect_values(tt::max_pool2d(x, {.kernel_size = 2, .stride = 2, .padding = 1}), x.shape(),
                {1, 2, 3, 4});
  expect_near(tt::avg_pool2d(x, {.kernel_size = 2, .ceil_mode = true}), 2.5);
  auto running_mean = tt::zeros({1});
  auto running_var = tt::ones({1});
  expect_near(tt::mean(tt::batch_norm(x, running_mean, running_var, b, b, {.training = true})), 1);
  expect_near(running_mean, 0.25);
  const auto row = tt::Variable<float>(tt::ones({128}));
  expect_near(tt::mean(tt::layer_norm(row, {128}, row, row)), 1);
  expect_near(tt::linear(b, tt::reshape(w, {1, 1}), b), 3);

  const auto logits = learnt({1, 2}, {3, 3});
  const tt::Tensor<std::int64_t> labels({1}, {0});
  expect_near(tt::mse_loss(tt::softmax(logits, -1), logits), 6.25);
  expect_near(tt::nll_loss(tt::log_softmax(logits, 1), labels), std::log(2.0F));
  expect_values(tt::embedding(labels, logits), {1, 2}, {3, 3});
  const auto attended = tt::scaled_dot_product_attention(x, x, x, {.is_causal = true});
  expect_values(tt::select(attended, 2, 0), {1, 1, 2}, {1, 2});
}

TEST_CASE("spellings: modules") {
  const auto x = tt::randn({8, 4});
  Net net, target;
  target.load_state_dict(net.state_dict());
  CHECK(target(x).to_vector() == net(x).to_vector());
  CHECK(target.gain.value().data() != net.gain.value().data());
  tt::nn::Sequential<float> model(tt::nn::Linear<float>(4, 4), tt::nn::ReLU<float>(), net);
  model.to(tt::Device::cpu());
  tt::sum(model(x)).backward();
  CHECK((model.parameters().size() == 5 && net.gain.grad().defined()));
  model.eval();
  CHECK(!net.is_training());
  model.train();
  CHECK(net.is_training());
}

TEST_CASE("spellings: a user's own op") {
  const tt::CustomOp<float> square{
      .name = "square",
      .torch = "{0} ** 2",
      .forward = [](tt::Context<float>& context) -> tt::Tensor<float> {
        context.save(context.input(0) * 2);
        return context.input(0) * context.input(0);
      },
      .backward = [](const tt::Context<float>& context, const tt::Tensor<float>& grad)
          -> std::vector<tt::Tensor<float>> { return {grad * context.saved(0)}; }};
  const auto x = learnt({}, {3});
  auto y = square(x);
  y.backward();
  CHECK((y.item() == 9 && x.grad().item() == 6));
}

TEST_CASE("PyTorch's short forms are taken") {
  const auto x = learnt({1, 2, 2}, {-2, 2, 4, 4});
  expect_values(tt::max_pool2d(x, 2), {1, 1, 1}, {4});
  expect_values(tt::avg_pool2d(x, 2), {1, 1, 1}, {2});
  expect_values(tt::leaky_relu(x, 0.5), {1, 2, 2}, {-1, 2, 4, 4});
  expect_values(tt::zeros_like(x) + tt::ones_like(x) + tt::full_like(x, 2), {1, 2, 2},
                {3, 3, 3, 3});
  CHECK(tt::empty_like(x).shape() == x.shape());
  CHECK((tt::split(x, 1, 1).size() == 2 && tt::split(x, {1, 1}, 1).size() == 2));
  CHECK_REFUSES(tt::split(x, {1}, 1), "add up to 1");

  const tt::nn::BatchNorm2d norm(3, {.eps = 1e-3});
  STATIC_CHECK(std::is_same_v<decltype(tt::nn::BatchNorm1d(3)), tt::nn::BatchNorm1d<float>>);
  const tt::optim::SGD optimizer({norm.weight, norm.bias}, {.lr = 0.1});
  CHECK(optimizer.parameters().size() == 2);
}

TEST_CASE("a layer cannot be left out of training, or tied, by accident") {
  using Linear = tt::nn::Linear<float>;
  Net net;
  net.fc = Linear(4, 2);
  CHECK(net.state_dict().shape("fc.weight") == tt::Shape{2, 4});
  const Net other;
  net = other;
  CHECK(net.fc.weight.value().data() == other.state_dict().get("fc.weight").data());

  STATIC_CHECK(!std::is_constructible_v<tt::nn::ModuleList<Linear>, int, Linear>);
  STATIC_CHECK(
      !std::is_constructible_v<tt::nn::ModuleList<tt::nn::Sequential<>>, int, Linear, Linear>);
  CHECK(tt::nn::ModuleList<Linear>(3, 4, 4).parameters().size() == 6);
}

TEST_CASE("a save keeps a file private, and leaves a pipe alone") {
  namespace fs = std::filesystem;
  const ScratchFolder folder;
  const tt::StateDict state{{"x", tt::ones({1})}};
  const fs::path file = folder.write("private.safetensors", "");
  const fs::perms owner_only = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(file, owner_only);
  tt::save_safetensors(file, state);
  CHECK(fs::status(file).permissions() == owner_only);
  CHECK(tt::load_safetensors(file).get("x").item() == 1);

  const fs::path pipe = folder.path / "pipe";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  CHECK_REFUSES(tt::save_safetensors(pipe, state), "not a regular file");
  CHECK(fs::is_fifo(pipe));
}
