// Trains with a user's optimizers, schedule and module. tests/python/test_extending.py repeats each
// run in PyTorch, and checks the scripts.
#include "extending.hpp"

#include <cmath>
#include <cstdint>
#include <string>

namespace {

using Tensor = tt::Tensor<float>;
using Update = tt::optim::Update<float>;
using Variable = tt::Variable<float>;

struct Model : tt::nn::Module<float> {
  LowRank<float> body = register_module("body", LowRank<float>(tt::nn::Linear<float>(5, 6), 2, 0));
  tt::nn::Linear<float> head = register_module("head", tt::nn::Linear<float>(6, 3));

  Model() { tt::nn::init::normal_(body.up); }
  Variable operator()(const Variable& x) const { return head(tt::tanh(body(x))); }
};

template <class Optimizer>
struct Run {
  Model model;
  Optimizer optimizer;
  ExponentialLR schedule;

  Run(const typename Optimizer::Options& for_body, const typename Optimizer::Options& for_head)
      : optimizer(model.body.parameters(), for_body), schedule(with_head(for_head), 0.8) {}

  Optimizer& with_head(const typename Optimizer::Options& options) {
    optimizer.add_param_group(model.head.parameters(), options);
    return optimizer;
  }

  /// Writes a script for the step first, if `script` is not empty.
  void step(const Tensor& x, const std::string& script = "") {
    optimizer.zero_grad();
    const Variable loss = tt::mse_loss(model(x), tt::slice(x, 1, 0, 3));
    loss.backward();
    if (!script.empty()) tt::generate_test(loss, optimizer, {.path = script});
    optimizer.step();
    schedule.step();
  }
};

/// Six steps, of which another model and optimizer take the last three, from a checkpoint.
template <class Optimizer>
void train(const std::string& name, const typename Optimizer::Options& for_body,
           const typename Optimizer::Options& for_head) {
  const Tensor x = tt::randn({16, 5});
  Run<Optimizer> first(for_body, for_head);
  tt::StateDict record{{"x", x}};
  record.update(first.model.state_dict().clone(), "before.");
  first.step(x, name + "_first.py");
  first.step(x);
  first.step(x, name + "_third.py");
  tt::save_checkpoint("run.safetensors", first.model, first.optimizer, first.schedule);

  Run<Optimizer> second(for_body, for_head);
  tt::load_checkpoint("run.safetensors", second.model, second.optimizer, second.schedule);
  for (int step = 0; step < 3; ++step) second.step(x);
  record.update(second.model.state_dict(), "after.");
  record.update(second.optimizer.state_dict(), "optimizer.");
  tt::save_safetensors(name + "_run.safetensors", record);
}

/// Writes a script for the third step.
template <class Optimizer>
void write_script(const std::string& name, const typename Optimizer::Options& options) {
  const Tensor x = tt::randn({16, 5});
  Run<Optimizer> run(options, options);
  run.step(x);
  run.step(x);
  run.step(x, name + ".py");
}

/// Has `eps` under the root.
struct FaultyRMSprop : RMSprop {
  using RMSprop::RMSprop;
  void update(const Update& one, const Options& options) const override {
    tt::lerp_(one.state[0], one.grad * one.grad, 1 - options.alpha);
    tt::copy_(one.value, one.value - options.lr * one.grad / tt::sqrt(one.state[0] + options.eps));
  }
};

/// Keeps its average with `beta1`.
struct FaultyLion : Lion {
  using Lion::Lion;
  void update(const Update& one, const Options& options) const override {
    Options other = options;
    other.beta2 = options.beta1;
    Lion::update(one, other);
  }
};

/// Has no state, depends on the step, and is not element-wise.
struct NormalizedOptions {
  double lr = 0.1;
  std::int64_t delay = 2;

  void describe(tt::optim::Description& optimizer) {
    optimizer.name = "Normalized \"SGD\"";
    optimizer.option("delay", delay);
    optimizer.torch_step = "param.sub_(lr / math.sqrt(step + delay) * grad / grad.norm())  # \"\\";
  }
};

struct Normalized : tt::optim::OptimizerWith<float, NormalizedOptions> {
  using OptimizerWith::OptimizerWith;
  void update(const Update& one, const Options& options) const override {
    const double rate = options.lr / std::sqrt(static_cast<double>(one.step + options.delay));
    tt::copy_(one.value, one.value - rate * one.grad / tt::sqrt(tt::sum(one.grad * one.grad)));
  }
};

}  // namespace

int main() {
  tt::manual_seed(0);
  train<RMSprop>("rmsprop", {.lr = 0.01}, {.lr = 0.02, .alpha = 0.9, .momentum = 0.5});
  train<Lion>("lion", {.lr = 0.01}, {.lr = 0.02, .beta1 = 0.8, .weight_decay = 0.5});
  write_script<FaultyRMSprop>("faulty_rmsprop", {.eps = 1e-6});
  write_script<FaultyLion>("faulty_lion", {.lr = 0.01});
  write_script<Normalized>("normalized", {});

  // More elements than the checker takes at once of an element-wise step.
  const Variable large(tt::randn({600, 500}), true);
  const Normalized optimizer({large}, {.lr = 100});
  const Variable loss = tt::sum(large * large);
  loss.backward();
  tt::generate_test(loss, optimizer, {.path = "large.py"});
}
