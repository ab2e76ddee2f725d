// Writes a test for each of some graphs made under autocast: autocast_graphs FOLDER [cuda].
#include <filesystem>
#include <tinytensor.hpp>
#include <vector>

namespace tt = tinytensor;
namespace nn = tt::nn;
using Variable = tt::Variable<float>;

namespace {

/// It has a checkpoint, a custom op, a composed op, a tied weight and a write.
void decoder(const std::filesystem::path& folder, tt::Device device) {
  const tt::CustomOp<float> twice{
      .name = "twice",
      .torch = "2 * {0}",
      .forward = [](auto& call) { return call.input(0) * 2; },
      .backward = [](const auto& /*call*/,
                     const auto& grad) { return tt::InputGradients{grad * 2}; }};
  const auto leaf = [&](const tt::Shape& shape) {
    return Variable((tt::randn(shape) * 0.3).to(device), true);
  };
  const nn::TransformerEncoderLayer<float> layer(16, 2, {.dim_feedforward = 24});
  layer.to(device);
  const auto ids = tt::randint(0, 11, {5, 2}).to(device);
  const Variable table = leaf({11, 16});
  Variable loss;
  {
    const tt::AutocastGuard guard;
    const Variable x = tt::checkpoint([&] { return layer(tt::embedding(ids, table)); });
    const Variable hidden = tt::linear(x, leaf({16, 16}), leaf({16})).named("hidden");
    Variable h = tt::gelu(hidden).named("active");
    h = tt::rms_norm(h * (h > 0.1), {16}, leaf({16})) * leaf({});
    h[0] = x[1];
    h += twice(h);
    const Variable logits = tt::addmm(leaf({11}), h.flatten(0, 1), table.transpose(0, 1));
    loss = tt::cross_entropy(logits, ids.flatten()) + tt::softmax(logits, 1).square().mean();
  }
  loss.backward();
  tt::generate_test(loss, {.path = folder / "decoder.py"});
  const tt::AutocastGuard guard;
  tt::generate_test(loss, {.path = folder / "decoder_inside.py"});
}

/// Running statistics, an optimizer, and a loss that is stored narrow.
void images(const std::filesystem::path& folder, tt::Device device) {
  const nn::Sequential<float> model{nn::Conv2d<float>(2, 4, 3), nn::BatchNorm2d<float>(4),
                                    nn::ReLU<float>(),          nn::MaxPool2d<float>(2),
                                    nn::Flatten<float>(),       nn::Linear<float>(16, 3)};
  model.to(device);
  const tt::optim::Adam<float> optimizer(model.parameters());
  Variable output;
  {
    const tt::AutocastGuard guard;
    output = model(tt::randn({3, 2, 6, 6}).to(device));
  }
  const Variable loss = tt::mean(tt::tanh(output));
  loss.backward();
  tt::generate_test(loss, optimizer, {.path = folder / "images.py"});
}

/// Wide enough for the kernels that multiply pairs of bfloat16, or that stream their weights. The
/// operands are scaled by `first` and `second`.
void products(const std::filesystem::path& path, float first, float second) {
  const auto leaf = [&](const tt::Shape& shape, float scale) {
    return Variable(tt::randn(shape) * scale, true);
  };
  Variable loss;
  {
    const tt::AutocastGuard guard;
    const Variable image = leaf({2, 16, 5, 6}, first);
    const std::vector<Variable> results{
        tt::linear(leaf({19, 801}, first), leaf({70, 801}, second), leaf({70}, first * second)),
        tt::linear(leaf({3, 131}, first), leaf({140, 131}, second)),
        tt::matmul(leaf({1, 131}, first), leaf({131, 70}, second)),
        tt::matmul(leaf({2, 17, 32}, first), leaf({2, 32, 18}, second)),
        tt::conv2d(image, leaf({17, 16, 3, 3}, second), {.padding = 1}),
        tt::conv_transpose2d(image, leaf({16, 18, 3, 3}, second), {.stride = 2})};
    loss = leaf({}, 1);
    for (const Variable& each : results) {
      // The terms have one sign: a sum that cancels is too small for its check to be sharp.
      const auto sizes = tt::rand(each.shape());
      loss = loss + tt::sum(each * tt::where(each.value() < 0, -sizes, sizes));
    }
  }
  loss.backward();
  tt::generate_test(loss, {.path = path, .probes = false});
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 2) return 2;
  const tt::Device device = count > 2 ? tt::Device::cuda() : tt::Device::cpu();
  decoder(arguments[1], device);
  images(arguments[1], device);
  if (device.is_cuda()) return 0;
  const std::filesystem::path folder = arguments[1];
  products(folder / "products.py", 1, 1);
  products(folder / "subnormal_terms.py", 0x1p-64F, 0x1p-63F);
  products(folder / "subnormal_factors.py", 0x1p-127F, 0x1p40F);
}
