// The examples of docs/extending.md. A test holds the page to this file.
#pragma once

#include <cstdint>
#include <string>
#include <tinytensor.hpp>

namespace tt = tinytensor;

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double momentum = 0;

  void describe(tt::optim::Description& optimizer) {
    optimizer.name = "RMSprop";
    optimizer.option("alpha", alpha);
    optimizer.option("eps", eps);
    optimizer.option("momentum", momentum);
    optimizer.state("square_avg");                        // one.state[0]
    optimizer.state_if(momentum > 0, "momentum_buffer");  // one.state[1]
    optimizer.torch_class = "RMSprop";
  }

  void check() const {
    if (alpha < 0 || alpha > 1) throw tt::Error("RMSprop: alpha must be from 0 to 1");
  }
};

struct RMSprop : tt::optim::OptimizerWith<float, RMSpropOptions> {
  using OptimizerWith::OptimizerWith;

  void update(const tt::optim::Update<float>& one, const Options& options) const override {
    tt::lerp_(one.state[0], one.grad * one.grad, 1 - options.alpha);
    auto direction = one.grad / (tt::sqrt(one.state[0]) + options.eps);
    if (options.momentum > 0) {
      direction = direction + options.momentum * one.state[1];
      tt::copy_(one.state[1], direction);
    }
    tt::copy_(one.value, one.value - options.lr * direction);
  }
};

struct LionOptions {
  double lr = 1e-4;
  double beta1 = 0.9;
  double beta2 = 0.99;
  double weight_decay = 0;

  void describe(tt::optim::Description& optimizer) {
    optimizer.name = "Lion";
    optimizer.option("beta1", beta1);
    optimizer.option("beta2", beta2);
    optimizer.option("weight_decay", weight_decay);
    optimizer.state("exp_avg");
    optimizer.torch_step = R"(
        direction = torch.sign(beta1 * exp_avg + (1 - beta1) * grad)
        param = param * (1 - lr * weight_decay) - lr * direction
        exp_avg = beta2 * exp_avg + (1 - beta2) * grad
    )";
  }
};

struct Lion : tt::optim::OptimizerWith<float, LionOptions> {
  using OptimizerWith::OptimizerWith;

  void update(const tt::optim::Update<float>& one, const Options& options) const override {
    const auto blend = options.beta1 * one.state[0] + (1 - options.beta1) * one.grad;
    const auto sign = tt::cast<float>(blend > 0) - tt::cast<float>(blend < 0);
    tt::copy_(one.value, one.value * (1 - options.lr * options.weight_decay) - options.lr * sign);
    tt::lerp_(one.state[0], one.grad, 1 - options.beta2);
  }
};

struct ExponentialLR : tt::optim::LRScheduler<float> {
  ExponentialLR(tt::optim::Optimizer<float>& optimizer, double gamma)
      : LRScheduler(
            optimizer,
            [gamma](std::int64_t step, double current, double /*initial*/) {
              return step == 0 ? current : current * gamma;
            },
            "ExponentialLR") {}
};

template <tt::Floating T = float>
class LowRank : public tt::nn::Module<T> {
 public:
  LowRank(const tt::nn::Linear<T>& frozen, std::int64_t rank, double drop)
      : base(this->register_module("base", frozen)),
        down(this->register_parameter("down", tt::empty<T>({rank, base.weight.size(1)}))),
        up(this->register_parameter("up", tt::zeros<T>({base.weight.size(0), rank}))),
        scale(this->register_buffer("scale", tt::full<T>({}, 1.0 / rank))),
        drop_(drop) {
    base.requires_grad_(false);
    tt::nn::init::kaiming_uniform_(down);
    this->set_description("rank=" + std::to_string(rank));
  }

  tt::Variable<T> operator()(const tt::Variable<T>& x) const {
    const auto kept = tt::dropout(x, drop_, this->is_training());
    return base(x) + tt::linear(tt::linear(kept, down), up) * scale;
  }

  tt::nn::Linear<T> base;
  tt::Variable<T> down, up, scale;

 private:
  double drop_;
};
