// The port of burgers.py: Adam and then L-BFGS, on the model of examples/burgers.hpp.
#include "../../examples/burgers.hpp"

#include <tinytensor.hpp>
#include <vector>

#include "run.hpp"

int main() {
  using burgers::Tensor;
  using burgers::Variable;
  using tt::Slice;
  const burgers::Pinn model({2, 8, 8, 1});
  Run run(model);
  const Tensor points = burgers::grid(9, 5);
  const auto x = points[{Slice(), Slice(0, 1)}].clone().requires_grad_().named("x");
  const auto t = points[{Slice(), Slice(1, 2)}].clone().requires_grad_().named("t");
  const auto sensors = Variable(burgers::grid(7, 3)).named("sensors");
  const auto readings = Variable(burgers::exact(sensors.value())).named("readings");
  std::vector<Tensor> losses;

  const auto closure = [&] {
    model.zero_grad();
    auto loss = model(x, t, sensors, readings);
    loss.backward();
    losses.push_back(loss.value());
    return loss;
  };

  tt::optim::Adam adam(model.parameters(), {.lr = 1e-2});
  for (int step = 0; step < 10; ++step) {
    const auto loss = closure();
    if (step == 9) tt::generate_test(loss, adam, {.probes = false});
    adam.step();
  }
  tt::optim::LBFGS lbfgs(model.parameters(), {.max_iter = 15,
                                              .max_eval = 100,
                                              .tolerance_grad = 1e-9,
                                              .tolerance_change = tt::finfo<double>().eps,
                                              .history_size = 10,
                                              .line_search_fn = "strong_wolfe"});
  for (int step = 0; step < 2; ++step) lbfgs.step(closure);

  tt::StateDict results = model.state_dict();
  results.set("log_losses", tt::stack(losses).log());
  run.finish(results);
}
