// vit.py, line by line.
#include <cmath>
#include <cstdint>
#include <numbers>
#include <tinytensor.hpp>
#include <vector>

#include "run.hpp"

namespace {

using tt::None;
using tt::Slice;
using Tensor = tt::Tensor<float>;
using Labels = tt::Tensor<std::int64_t>;
using Variable = tt::Variable<float>;

struct DropPath : nn::Module<> {
  double keep_prob;

  explicit DropPath(double drop_prob) : keep_prob(1 - drop_prob) {}

  Variable operator()(const Variable& x) const {
    if (!is_training()) return x;
    return x * x.new_empty(x.size(0), 1, 1).bernoulli_(keep_prob).div_(keep_prob);
  }
};

struct Attention : nn::Module<> {
  int dim, heads;
  nn::Linear<> qkv = register_module("qkv", nn::Linear(dim, dim * 3));
  nn::Dropout<> attn_drop = register_module("attn_drop", nn::Dropout(0.1));
  nn::Linear<> proj = register_module("proj", nn::Linear(dim, dim));

  Attention(int dim, int heads) : dim(dim), heads(heads) {}

  Variable operator()(const Variable& x) const {
    const auto [b, n, c] = tt::unpack<3>(x.shape());
    const auto all = qkv(x).reshape(b, n, 3, heads, c / heads).permute(2, 0, 3, 1, 4);
    const auto [q, k, v] = tt::unpack<3>(all.unbind(0));
    auto attn = q.matmul(k.transpose(-2, -1)) * std::pow(dim / double(heads), -0.5);
    attn = attn_drop(attn.softmax(-1));
    return proj(attn.matmul(v).transpose(1, 2).reshape(b, n, c));
  }
};

struct Block : nn::Module<> {
  int dim, heads;
  double rate;
  nn::LayerNorm<> norm1 = register_module("norm1", nn::LayerNorm(dim, {.eps = 1e-6}));
  Attention attn = register_module("attn", Attention(dim, heads));
  nn::AnyModule<> drop_path =
      register_module("drop_path", rate > 0 ? nn::AnyModule(DropPath(rate)) : nn::Identity());
  nn::LayerNorm<> norm2 = register_module("norm2", nn::LayerNorm(dim, {.eps = 1e-6}));
  nn::Sequential<> mlp = register_module(
      "mlp", nn::Sequential{nn::Linear(dim, 2 * dim), nn::GELU(), nn::Linear(2 * dim, dim)});

  Block(int dim, int heads, double rate) : dim(dim), heads(heads), rate(rate) {}

  Variable operator()(Variable x) const {
    x = x + drop_path(attn(norm1(x)));
    return x + drop_path(mlp(norm2(x)));
  }
};

struct VisionTransformer : nn::Module<> {
  int grid, patch, dim, classes;
  Variable cls_token = register_parameter("cls_token", tt::zeros({1, 1, dim}));
  Variable pos_embed = register_parameter("pos_embed", tt::zeros({1, grid* grid + 1, dim}));
  nn::Conv2d<> patch_embed =
      register_module("patch_embed", nn::Conv2d(3, dim, patch, {.stride = patch}));
  nn::ModuleList<Block> blocks = register_module("blocks", nn::ModuleList<Block>());
  nn::LayerNorm<> norm = register_module("norm", nn::LayerNorm(dim, {.eps = 1e-6}));
  nn::Linear<> head = register_module("head", nn::Linear(dim, classes));

  VisionTransformer(int grid, int patch, int dim, int depth, int heads, int classes)
      : grid(grid), patch(patch), dim(dim), classes(classes) {
    for (const float rate : tt::linspace(0, 0.1, depth).to_vector()) {
      blocks.push_back(Block(dim, heads, rate));
    }
    nn::init::trunc_normal_(cls_token, {.std = 0.02});
    nn::init::trunc_normal_(pos_embed, {.std = 0.02});
    apply(init_weights);
  }

  static void init_weights(nn::Linear<>& m) {
    nn::init::trunc_normal_(m.weight, {.std = std::pow(m.in_features(), -0.5)});
    nn::init::constant_(m.bias, 0);
  }

  Variable positions(std::int64_t h, std::int64_t w) const {
    auto patches = pos_embed[{Slice(), Slice(1)}].reshape(1, grid, grid, -1).permute(0, 3, 1, 2);
    patches = tt::interpolate(patches, {.size = {h, w}, .mode = "bicubic", .align_corners = false});
    patches = patches.permute(0, 2, 3, 1).view(1, h * w, -1);
    return tt::cat({pos_embed[{Slice(), 0}].unsqueeze(0), patches}, 1);
  }

  Variable operator()(const Variable& images) const {
    auto x = patch_embed(images);
    const auto [b, c, h, w] = tt::unpack<4>(x.shape());
    x = x.flatten(2).transpose(1, 2);
    x = tt::cat({cls_token.expand(b, -1, -1), x}, 1);
    x = x + positions(h, w);
    for (const Block& block : blocks) x = block(x);
    return head(norm(x)[{Slice(), 0}]);
  }
};

Tensor smoothed(const Labels& target, int classes, double smoothing) {
  const double off = smoothing / classes;
  auto table = tt::full({target.size(0), classes}, off);
  return table.scatter_(1, target.view(-1, 1), 1 - smoothing + off);
}

Tensor accuracy(const Tensor& output, const Labels& target, int k) {
  auto [values, pred] = output.topk(k, 1, true, true);
  pred = pred.t();
  const auto correct = pred.eq(target.view(1, -1).expand_as(pred));
  return correct[Slice(None, k)].reshape(-1).to<float>().sum(0, true).mul_(100.0 / target.size(0));
}

double warm_cosine(std::int64_t step) {
  return step < 2 ? (step + 1) / 2.0 : 0.5 * (1 + std::cos(std::numbers::pi * (step - 1) / 4));
}

}  // namespace

int main() {
  const VisionTransformer model(2, 4, 12, 2, 3, 5);
  model.eval();
  Run run(model);
  const Tensor images = run.data("images", tt::randn({4, 6, 3, 12, 16}));
  const Labels labels = run.data("labels", tt::randint(5, {4, 6}));
  const Tensor lams = run.data("lam", tt::rand({4}));

  std::vector<Variable> decay, no_decay;
  for (const auto& [name, parameter] : model.named_parameters()) {
    const bool plain = parameter.dim() <= 1 || name == "cls_token" || name == "pos_embed";
    (plain ? no_decay : decay).push_back(parameter);
  }
  tt::optim::AdamW optimizer(decay, {.lr = 3e-3, .weight_decay = 0.05});
  optimizer.add_param_group(no_decay, {.lr = 3e-3, .weight_decay = 0});
  tt::optim::LambdaLR scheduler(optimizer, warm_cosine);

  std::vector<Tensor> losses, norms;
  std::vector<double> rates;
  for (int step = 0; step < 4; ++step) {
    const Tensor x = images[step].clone();
    const Labels target = labels[step];
    const float lam = lams[step].item();
    const Tensor flipped = x.flip(0).mul_(1 - lam);
    x.mul_(lam).add_(flipped);
    const auto soft = smoothed(target, 5, 0.1) * lam + smoothed(target.flip(0), 5, 0.1) * (1 - lam);
    const auto loss = tt::sum(-soft * tt::log_softmax(model(x), -1), -1).mean();
    optimizer.zero_grad();
    loss.backward();
    norms.push_back(nn::utils::clip_grad_norm_(model.parameters(), 1.0));
    if (step == 3) tt::generate_test(loss, optimizer, {.probes = false});
    optimizer.step();
    scheduler.step();
    losses.push_back(loss.value());
    rates.push_back(scheduler.get_last_lr()[0]);
  }

  const tt::NoGradGuard no_grad;
  const Tensor logits = model(images[0]).value();
  run.finish({{"losses", tt::stack(losses)},
              {"norms", tt::stack(norms)},
              {"rates", tt::Tensor<double>({4}, rates)},
              {"logits", logits},
              {"top2", accuracy(logits, labels[0], 2)}});
}
