// ddpm.py, line by line.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <tinytensor.hpp>
#include <utility>
#include <vector>

#include "run.hpp"

namespace {

using tt::None;
using tt::Slice;
using Tensor = tt::Tensor<float>;
using Variable = tt::Variable<float>;
using Times = tt::Variable<std::int64_t>;
using Schedule = tt::Variable<double>;

constexpr int steps = 5;

nn::Sequential<> time_embedding(int width, int dim) {
  const auto frequencies = tt::exp(-tt::arange(0, width, 2) / width * std::log(10000));
  const auto angles = tt::arange(steps).to<float>()[{Slice(), None}] * frequencies[{None, Slice()}];
  const auto table = tt::stack({angles.sin(), angles.cos()}, -1).view(steps, width);
  return nn::Sequential{nn::Embedding<>::from_pretrained(table), nn::Linear(width, dim), nn::SiLU(),
                        nn::Linear(dim, dim)};
}

struct Downsample : nn::Module<> {
  nn::Conv2d<> conv;

  explicit Downsample(int channels)
      : conv(register_module("conv", nn::Conv2d(channels, channels, 3, {.stride = 2}))) {}

  Variable operator()(const Variable& x, const Variable& /*temb*/) const {
    return conv(tt::pad(x, {0, 1, 0, 1}));
  }
};

struct Upsample : nn::Module<> {
  nn::Conv2d<> conv;

  explicit Upsample(int channels)
      : conv(register_module("conv", nn::Conv2d(channels, channels, 3, {.padding = 1}))) {}

  Variable operator()(const Variable& x, const Variable& /*temb*/) const {
    return conv(tt::interpolate(x, {.scale_factor = 2, .mode = "nearest"}));
  }
};

struct AttnBlock : nn::Module<> {
  int channels;
  nn::GroupNorm<> norm = register_module("norm", nn::GroupNorm(2, channels));
  nn::Conv2d<> to_qkv =
      register_module("to_qkv", nn::Conv2d(channels, 3 * channels, 1, {.bias = false}));
  nn::Conv2d<> proj = register_module("proj", nn::Conv2d(channels, channels, 1));

  explicit AttnBlock(int channels) : channels(channels) {}

  Variable operator()(const Variable& x) const {
    const auto [b, c, h, w] = tt::unpack<4>(x.shape());
    const auto [q, k, v] = tt::unpack<3>(to_qkv(norm(x)).view(b, c * 3, -1).chunk(3, 1));
    const auto weights =
        tt::softmax(tt::einsum("b c i, b c j -> b i j", {q, k}) * std::pow(c, -0.5), -1);
    return x + proj(tt::bmm(v, weights.transpose(1, 2)).view(b, c, h, w));
  }
};

struct ResBlock : nn::Module<> {
  int in, out, tdim;
  bool attend;
  nn::Sequential<> block1 = register_module(
      "block1",
      nn::Sequential{nn::GroupNorm(2, in), nn::SiLU(), nn::Conv2d(in, out, 3, {.padding = 1})});
  nn::Sequential<> temb_proj =
      register_module("temb_proj", nn::Sequential{nn::SiLU(), nn::Linear(tdim, out)});
  nn::Sequential<> block2 = register_module(
      "block2",
      nn::Sequential{nn::GroupNorm(2, out), nn::SiLU(), nn::Conv2d(out, out, 3, {.padding = 1})});
  nn::AnyModule<> shortcut = register_module(
      "shortcut", in != out ? nn::AnyModule(nn::Conv2d(in, out, 1)) : nn::Identity());
  nn::AnyModule<> attn =
      register_module("attn", attend ? nn::AnyModule(AttnBlock(out)) : nn::Identity());

  ResBlock(int in, int out, int tdim, bool attend) : in(in), out(out), tdim(tdim), attend(attend) {
    nn::init::xavier_uniform_(block2[-1].as<nn::Conv2d<>>()->weight, 0.5);
  }

  Variable operator()(const Variable& x, const Variable& temb) const {
    auto h = block1(x);
    h += temb_proj(temb)[{Slice(), Slice(), None, None}];
    h = block2(h);
    return attn(h + shortcut(x));
  }
};

struct UNet : nn::Module<> {
  using Layers = nn::ModuleList<nn::AnyModule<Variable, Variable>>;

  int ch, tdim = 3 * ch;
  nn::Sequential<> embed_time = register_module("time_embedding", time_embedding(ch, tdim));
  nn::Conv2d<> head = register_module("head", nn::Conv2d(1, ch, 3, {.padding = 1}));
  Layers down = register_module("down", Layers{ResBlock(ch, ch, tdim, false), Downsample(ch)});
  ResBlock middle = register_module("middle", ResBlock(ch, 2 * ch, tdim, true));
  Layers up = register_module("up", Layers{ResBlock(3 * ch, ch, tdim, false), Upsample(ch),
                                           ResBlock(2 * ch, ch, tdim, false)});
  nn::Sequential<> tail = register_module(
      "tail",
      nn::Sequential{nn::GroupNorm(2, ch), nn::SiLU(), nn::Conv2d(ch, 1, 3, {.padding = 1})});

  explicit UNet(int ch) : ch(ch) {
    for (auto& module : modules()) {
      const auto* const conv = dynamic_cast<nn::Conv2d<>*>(&module);
      if (conv != nullptr && conv->bias.defined()) nn::init::zeros_(conv->bias);
    }
  }

  Variable operator()(const Variable& x, const Times& t) const {
    const auto temb = embed_time(t);
    auto h = head(x);
    std::vector<Variable> skips;
    for (const auto& layer : down) {
      h = layer(h, temb);
      skips.push_back(h);
    }
    h = middle(h, temb);
    for (const auto& layer : up) {
      if (layer.as<ResBlock>() != nullptr) {
        h = tt::cat({h, skips.back()}, 1);
        skips.pop_back();
      }
      h = layer(h, temb);
    }
    return tail(h);
  }
};

Variable extract(const Schedule& values, const Times& t) {
  return tt::gather(values, 0, t).to<float>().view(-1, 1, 1, 1);
}

tt::Tensor<double> cosine_betas() {
  const auto x = tt::linspace<double>(0, 1, steps + 1);
  const auto kept = tt::cos((x + 0.008) / 1.008 * std::numbers::pi * 0.5).pow(2);
  return tt::clip(1 - kept[Slice(1)] / kept[Slice(None, -1)], 0.0001, 0.9);
}

struct Diffusion : nn::Module<> {
  UNet model;
  Schedule betas = register_buffer("betas", cosine_betas());
  Schedule alphas_bar = register_buffer("alphas_bar", tt::cumprod(1.0 - betas, 0));

  explicit Diffusion(UNet model) : model(register_module("model", std::move(model))) {}

  Variable operator()(const Variable& x_0, const Times& t, const Variable& noise) const {
    auto x_t = extract(alphas_bar.sqrt(), t) * x_0;
    x_t = x_t + extract((1.0 - alphas_bar).sqrt(), t) * noise;
    return tt::mse_loss(model(x_t, t), noise, {.reduction = "none"}).mean();
  }

  Variable p_sample(const Variable& x_t, int step, const Variable& noise) const {
    const tt::NoGradGuard no_grad;
    const auto t = tt::full<std::int64_t>({x_t.size(0)}, step);
    const Schedule& bar = alphas_bar;
    const auto before = tt::pad(bar, {1, 0}, {.value = 1.0})[Slice(None, -1)];
    auto x_0 = extract(bar.rsqrt(), t) * x_t - extract((1 / bar - 1).sqrt(), t) * model(x_t, t);
    x_0.clamp_(-1.0, 1.0);
    auto mean = extract(betas * before.sqrt() / (1 - bar), t) * x_0;
    mean += extract((1 - before) * (1 - betas).sqrt() / (1 - bar), t) * x_t;
    const auto log_var = extract(tt::log((betas * (1 - before) / (1 - bar)).clamp(1e-20)), t);
    const auto nonzero = (t != 0).to<float>().view(-1, 1, 1, 1);
    return mean + nonzero * (0.5 * log_var).exp() * noise;
  }
};

void update_ema(const Diffusion& ema, const Diffusion& model, double decay) {
  const tt::NoGradGuard no_grad;
  const auto averages = ema.parameters(), parameters = model.parameters();
  for (std::size_t i = 0; i < averages.size(); ++i) {
    averages[i].mul_(decay).add_(parameters[i], {.alpha = 1 - decay});
  }
}

}  // namespace

int main() {
  const Diffusion model(UNet(4));
  Run run(model);
  const auto images = run.data("images", tt::rand({4, 3, 1, 6, 6}) * 2 - 1);
  const auto times = run.data("t", tt::randint(steps, {4, 3}));
  const auto noise = run.data("noise", tt::randn_like(images));
  const auto draws = run.data("draws", tt::randn({steps + 1, 2, 1, 6, 6}));

  const Diffusion ema(UNet(4));
  ema.load_state_dict(model.state_dict());
  ema.requires_grad_(false);
  tt::optim::Adam optimizer(model.parameters(), {.lr = 2e-3});
  tt::optim::LambdaLR scheduler(optimizer, [](int step) { return std::min(step + 1, 3) / 3.0; });

  std::vector<Tensor> losses;
  for (int step = 0; step < 4; ++step) {
    optimizer.zero_grad();
    const auto loss = model(Variable(images[step]).named("x_0"), Times(times[step]).named("t"),
                            Variable(noise[step]).named("noise"));
    loss.backward();
    nn::utils::clip_grad_norm_(model.parameters(), 1.0);
    if (step == 3) tt::generate_test(loss, optimizer, {.probes = false});
    optimizer.step();
    scheduler.step();
    update_ema(ema, model, 0.75);
    losses.push_back(loss.value());
  }

  ema.eval();
  Variable x = draws[steps];
  for (int step = steps - 1; step >= 0; --step) x = ema.p_sample(x, step, draws[step]);
  run.finish({{"betas", cosine_betas()},
              {"table", time_embedding(8, 1)[0].as<nn::Embedding<>>()->weight.value()},
              {"losses", tt::stack(losses)},
              {"samples", x.value()}});
}
