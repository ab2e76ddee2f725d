// From a few readings of a shock wave, a network learns the whole solution u of Burgers' equation,
// and the viscosity nu, which it is not told.
#include "burgers.hpp"

#include <iostream>
#include <tinytensor.hpp>

#include "command_line.hpp"

namespace {

using namespace burgers;

void run(const CommandLine& line) {
  tt::manual_seed(line.number("--seed", 0));
  const Pinn model({2, 16, 16, 1});
  // The equation must hold at many points. Only at the sensors is u known.
  const Tensor points = grid(33, 7);
  const auto x = points[{Slice(), Slice(0, 1)}].clone().requires_grad_();
  const auto t = points[{Slice(), Slice(1, 2)}].clone().requires_grad_();
  const Tensor sensors = grid(13, 5);
  const Tensor readings = exact(sensors);

  const auto closure = [&] {
    model.zero_grad();
    auto loss = model(x, t, sensors, readings);
    loss.backward();
    return loss;
  };
  const auto report = [&](const char* method, int step) {
    std::cout << method << " step " << step << ": loss " << closure().item() << ", nu "
              << model.log_nu.exp().item() << std::endl;
  };

  // Adam finds the rough shape, and L-BFGS then makes it accurate.
  tt::optim::Adam adam(model.parameters(), {.lr = 1e-2});
  for (int step = 1, steps = line.number("--adam", 300); step <= steps; ++step) {
    closure();
    adam.step();
    if (step % 100 == 0) report("Adam", step);
  }
  tt::optim::LBFGS lbfgs(model.parameters(), {.max_iter = 25,
                                              .tolerance_grad = 1e-9,
                                              .tolerance_change = tt::finfo<double>().eps,
                                              .history_size = 50,
                                              .line_search_fn = "strong_wolfe"});
  for (int step = 1, steps = line.number("--lbfgs", 12); step <= steps; ++step) {
    lbfgs.step(closure);
    report("L-BFGS", step);
  }

  const Tensor unseen = grid(100, 50);
  std::cout << "largest error of u: " << (model.solution(unseen) - exact(unseen)).abs().max().item()
            << "\nnu: " << model.log_nu.exp().item() << ", and in truth " << true_nu << '\n';
  if (line.has("--check")) tt::generate_test(closure());
}

}  // namespace

int main(int argc, char** argv) {
  return run_example(argc, argv, "burgers [--adam STEPS] [--lbfgs STEPS] [--seed N] [--check]",
                     run);
}
