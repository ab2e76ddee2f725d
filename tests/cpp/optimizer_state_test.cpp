// Optimizers whose options change, that are moved, or that are given a state which is not theirs.
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cstdint>
#include <memory>
#include <optional>
#include <tinytensor.hpp>
#include <utility>
#include <vector>

#include "expect.hpp"
#include "scratch_folder.hpp"

namespace tt = tinytensor;
namespace optim = tt::optim;

namespace {

using Variable = tt::Variable<float>;
using Linear = tt::nn::Linear<float>;
using SGD = optim::SGD<float>;
using Adam = optim::Adam<float>;

void step_on(optim::Optimizer<float>& optimizer, float gradient = 1) {
  optimizer.zero_grad();
  for (const Variable& each : optimizer.parameters()) each.backward(tt::full_like(each, gradient));
  optimizer.step();
}

struct Trainer {
  Variable w = learnt({}, {0});
  SGD optimizer{{w}, {.lr = 1}};
  optim::StepLR<float> schedule{optimizer, {.step_size = 1, .gamma = 0.5}};
  tt::debug::Monitor<float> monitor{optimizer, {.print = false}};

  void step() {
    optimizer.zero_grad();
    const Variable loss = w * 1;
    loss.backward();
    monitor.step(loss);
    schedule.step();
  }
};

/// Two layers of one shape, so that only their places tell their parameters apart.
struct Twins : tt::nn::Module<float> {
  Linear first = register_module("first", Linear(2, 2));
  Linear second = register_module("second", Linear(2, 2));
};

}  // namespace

TEST_CASE("A momentum that is switched on later starts undamped, and outlasts a pause") {
  const Variable w = learnt({}, {0});
  SGD optimizer({w}, {.lr = 1, .dampening = 0.5});
  // The velocity is 1, then 1/2 + 1/2, is left alone, and then is 1/2 + 3/2.
  step_on(optimizer);
  optimizer.options().momentum = 0.5;
  step_on(optimizer);
  CHECK(w.item() == -2);
  step_on(optimizer);
  CHECK(w.item() == -3);
  optimizer.options().momentum = 0;
  step_on(optimizer, 4);
  CHECK(w.item() == -7);
  optimizer.options().momentum = 0.5;
  step_on(optimizer, 3);
  CHECK(w.item() == -9);
}

TEST_CASE("Options that changed in training resume, wherever the run stopped") {
  const int stop = GENERATE(range(0, 12));
  // Even moments change an option, and odd ones take a step.
  const auto resumes = [&]<class Optimizer>(typename Optimizer::Options options, auto change) {
    const auto live = [&](Optimizer& optimizer, int from, int to) {
      for (int now = from; now < to; ++now) {
        now % 2 == 0 ? change(optimizer.options(), now / 2) : step_on(optimizer, 12.F - now);
      }
    };
    const Variable whole = learnt({}, {1});
    const Variable parts = learnt({}, {1});
    Optimizer unbroken({whole}, options);
    Optimizer before({parts}, options);
    Optimizer after({parts}, options);
    live(unbroken, 0, 12);
    live(before, 0, stop);
    after.load_state_dict(before.state_dict());
    live(after, stop, 12);
    CHECK(parts.item() == whole.item());
  };
  resumes.operator()<SGD>({.lr = 0.1, .dampening = 0.3}, [](optim::SGDOptions& options, int step) {
    if (step > 0) options.momentum = step % 2 * 0.9;
  });
  resumes.operator()<Adam>({.lr = 0.1}, [](optim::AdamOptions& options, int step) {
    if (step > 0) options.amsgrad = step % 2 == 1;
    if (step == 3) options.betas = {0.5, 0.1};
  });
}

TEST_CASE("Options that never changed are those of the program that loads") {
  const Variable w = learnt({}, {1});
  Adam saved({w}, {.weight_decay = 0.5});
  saved.options().eps = 0.5;
  step_on(saved);
  const tt::StateDict early = saved.state_dict().clone();
  Adam other({w}, {.weight_decay = 0.25});
  other.load_state_dict(early);
  CHECK(other.options() == optim::AdamOptions{.weight_decay = 0.25});

  saved.options().maximize = true;
  tt::StateDict late = saved.state_dict();
  saved.load_state_dict(early);
  CHECK_FALSE(saved.options().maximize);
  late.set("param_groups.0.beta1", tt::full<double>({}, 2));
  CHECK_REFUSES(saved.load_state_dict(late), "betas must be");
}

TEST_CASE("A schedule and a monitor follow an optimizer that is moved") {
  auto first = std::make_unique<Trainer>();
  first->step();
  std::vector<Trainer> all;
  all.push_back(std::move(*first));
  first.reset();
  all[0].step();
  all.resize(20);
  all[0].step();
  std::swap(all[0], all[1]);
  all[1].step();
  CHECK(all[1].w.item() == -1.875);
  CHECK(all[1].optimizer.lr() == 0.0625);
  CHECK(all[1].monitor.history().size() == 4);
  CHECK(all[0].optimizer.lr() == 1);
}

TEST_CASE("What was moved from, or has lost its optimizer, throws") {
  // NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  Trainer old;
  std::optional<Trainer> moved(std::move(old));
  CHECK_REFUSES(old.optimizer.step(), "moved from");
  CHECK_REFUSES(old.optimizer.zero_grad(), "moved from");
  CHECK_REFUSES(old.optimizer.set_lr(1), "moved from");
  CHECK_REFUSES(old.optimizer.parameters(), "moved from");
  CHECK_REFUSES(old.optimizer.state_dict(), "moved from");
  CHECK_REFUSES(old.optimizer.load_state_dict({}), "moved from");
  CHECK_REFUSES(old.optimizer.add_param_group({moved->w}, {}), "moved from");
  CHECK_REFUSES(optim::LinearLR<float>(old.optimizer), "moved from");
  CHECK_REFUSES(old.schedule.step(), "moved from");
  CHECK_REFUSES(old.monitor.step(moved->w), "moved from");
  // NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)

  moved->optimizer = SGD({moved->w}, {.lr = 1});
  CHECK_REFUSES(moved->schedule.step(), "had another assigned");
  optim::LinearLR<float> orphan(moved->optimizer);
  moved.reset();
  CHECK_REFUSES(orphan.step(), "was destroyed");
}

TEST_CASE("The state of another class, or of other groups, is refused") {
  const ScratchFolder folder;
  const auto path = folder.path / "run";
  const Linear model(2, 2);
  Adam adam(model.parameters(), {.lr = 0.5});
  const optim::StepLR<float> steps(adam, {.step_size = 1});
  step_on(adam);
  tt::save_checkpoint(path, adam, steps);

  optim::AdamW<float> adamw(model.parameters(), {.lr = 0.25});
  optim::CosineAnnealingLR<float> cosine(adamw, {.T_max = 5});
  CHECK_REFUSES(adamw.load_state_dict(adam.state_dict()), "is Adam, but AdamW is needed");
  CHECK_REFUSES(cosine.load_state_dict(steps.state_dict()), "is StepLR, but CosineAnnealingLR");
  CHECK_REFUSES(tt::load_checkpoint(path, adamw, cosine), "\"optimizer.class\" is Adam,");
  CHECK_REFUSES(tt::load_checkpoint(path, adam, cosine), "\"schedule.class\" is StepLR,");
  CHECK_REFUSES(adamw.load_state_dict(tt::load_safetensors(path).under("optimizer.")), "is Adam,");
  CHECK(adamw.lr() == 0.25);
  CHECK_FALSE(adamw.state_dict().contains("state.0.exp_avg"));

  const optim::SequentialLR<float> one(adamw, {cosine, cosine}, {2});
  optim::SequentialLR<float> other(adamw, {optim::LinearLR<float>(adamw), cosine}, {2});
  CHECK_REFUSES(other.load_state_dict(one.state_dict()), "but SequentialLR(LinearLR, Cosine");

  const Variable extra = learnt({}, {0});
  adam.add_param_group({extra}, {});
  Adam regrouped({model.weight}, {});
  regrouped.add_param_group({model.bias, extra}, {});
  CHECK_REFUSES(regrouped.load_state_dict(adam.state_dict()), "is 2 + 1, but 1 + 2 is needed");
}

TEST_CASE("The state of reordered parameters is refused") {
  tt::manual_seed(1);
  const ScratchFolder folder;
  const auto path = folder.path / "run";
  const Twins saved;
  Adam optimizer({saved.first.weight, saved.second.weight}, {});
  step_on(optimizer);
  tt::save_checkpoint(path, saved, optimizer);

  const Twins fresh;
  const std::vector<float> before = fresh.first.weight.to_vector();
  Adam reordered({fresh.second.weight, fresh.first.weight}, {});
  CHECK_REFUSES(tt::load_checkpoint(path, reordered, fresh), "what is now parameter 1");
  CHECK_REFUSES(reordered.load_state_dict(optimizer.state_dict()), "what is now parameter 1");
  CHECK(fresh.first.weight.to_vector() == before);

  // The same order passes, whether the weights come with the state or after it.
  Adam same({fresh.first.weight, fresh.second.weight}, {});
  same.load_state_dict(optimizer.state_dict());
  tt::load_checkpoint(path, fresh, same);

  const Variable a = learnt({2}, {1, 2});
  const Variable b = learnt({2}, {3, 4});
  CHECK_REFUSES(Adam({b, a}, {}).load_state_dict(Adam({a, b}, {}).state_dict()), "parameter 1");
}

TEST_CASE("Two optimizers that change places in a checkpoint are refused") {
  tt::manual_seed(1);
  const ScratchFolder folder;
  const auto path = folder.path / "run";
  const Linear actor(2, 2);
  const Linear critic(2, 2);
  Adam of_actor(actor.parameters());
  Adam of_critic(critic.parameters());
  tt::save_checkpoint(path, actor, critic, of_actor, of_critic);
  CHECK_REFUSES(tt::load_checkpoint(path, actor, critic, of_critic, of_actor),
                "\"optimizer.state.0\" was saved for \"model.weight\"");

  // A weight that was edited in the file is still the same parameter.
  tt::StateDict edited = tt::load_safetensors(path);
  edited.set("model.weight", tt::ones({2, 2}));
  tt::save_safetensors(path, edited);
  tt::load_checkpoint(path, actor, critic, of_actor, of_critic);
  expect_values(actor.weight, {2, 2}, {1, 1, 1, 1});
}

TEST_CASE("A stored checkpoint with metadata and changed options resumes, and is checked") {
  // Saved after the first two steps of the momentum that is switched on later, above, from 0
  // and 10.
  const char* const path = TINYTENSOR_SOURCE_DIR "/tests/fixtures/checkpoint_v1_noted.safetensors";
  const Variable w = learnt({}, {0});
  const Variable v = learnt({}, {0});
  SGD optimizer({w, v}, {});
  optim::StepLR<float> schedule(optimizer, {.step_size = 9});
  SGD reordered({v, w}, {});
  optim::LambdaLR<float> other(optimizer, [](std::int64_t) { return 1.0; });
  CHECK_REFUSES(tt::load_checkpoint(path, w, v, reordered, schedule), "what is now parameter 1");
  CHECK_REFUSES(tt::load_checkpoint(path, w, v, optimizer, other), "is StepLR");
  tt::load_checkpoint(path, w, v, optimizer, schedule);
  step_on(optimizer);
  CHECK(w.item() == -3);
  CHECK(v.item() == 7);
}
