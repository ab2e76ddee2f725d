// Writes the scripts of tests/python/test_proofs.py: checks that must not pass without a proof.
#include <cmath>
#include <thread>

#include "kernel_cases.hpp"

namespace {

using namespace kernel_cases;
namespace utils = tt::nn::utils;

void ops_without_a_rule() {
  const auto wrong = [](Context& context) { return context.input(0) * 100 + 7; };
  const Data a = tt::randn({4, 4});
  const Data identity = tabulate({4, 4}, [](Index i) { return i % 5 == 0 ? 1.0F : 0.0F; });
  const Var definite = constant(tt::matmul(a, tt::transpose(a, 0, 1)) + identity);
  write("wrong_cholesky", kernel("torch.linalg.cholesky({0})", wrong)(definite));
  write("wrong_sort", kernel("{0}.sort().values", wrong)(constant(a)), false);

  // It reads the upper triangle, where PyTorch reads the lower, so its input must stay symmetric.
  const Op cholesky = kernel("torch.linalg.cholesky({0})", [](Context& context) {
    const float* in = context.input(0).data();
    Data out = tt::zeros({4, 4});
    float* lower = out.mutable_data();
    for (int i = 0; i < 4; ++i) {
      for (int j = 0; j <= i; ++j) {
        float rest = in[4 * j + i];
        for (int k = 0; k < j; ++k) rest -= lower[4 * i + k] * lower[4 * j + k];
        lower[4 * i + j] = i == j ? std::sqrt(rest) : rest / lower[4 * j + j];
      }
    }
    return out;
  });
  write("cholesky", cholesky(definite));

  const Op nan =
      kernel("{0}.abs()", [](Context& context) { return tt::pow(tt::sqrt(context.input(0)), 2); });
  write("makes_nan", tt::sum(nan(constant(a))));
}

Op times(float factor) {
  return kernel("2 * {0}", [=](Context& context) { return context.input(0) * factor; });
}

Var loss_with(const Data& target) {
  return tt::mse_loss(learnt(tt::randn(target.shape())), target);
}

void calls_outside_the_graph() {
  const Data x = tt::randn({3, 4});
  const Op right = times(2);
  const Op wrong = times(2.5);
  write("tensors", loss_with(right(x)));
  const Data target = wrong(x);
  const Var loss = loss_with(target + 1);
  write("wrong_on_tensors", loss);
  write("wrong_on_tensors_again", loss);
  write("wrong_result_used_again", loss_with(target), false);
  write("after_a_wrong_one", loss_with(x));

  const Data prepared = wrong(x) + 1;
  for (int step = 0; step < 3; ++step) write("wrong_before_a_loop", loss_with(prepared));

  write("wrong_after_a_right_one", loss_with(right(x) + wrong(x)));
  Var result;
  {
    const tt::NoGradGuard no_graph;
    result = wrong(learnt(x));
  }
  write("wrong_without_grad", loss_with(result.value() * 2));
  Data made;
  std::thread([&] { made = wrong(x); }).join();
  write("wrong_on_a_thread", loss_with(made * 2));

  made = times(2)(x);
  write("gone", loss_with(made * 2));
  made = times(2.5)(x);
  write("wrong_and_gone", loss_with(made * 2));

  const Op hidden =
      kernel("{0}.clamp(max=50)", [](Context& context) { return context.input(0).clone(); });
  write("wrong_on_large_values", loss_with(hidden(x) * 2));

  const Op rows = kernel("{0}[{1}]", [](Context& context) {
    return tt::embedding(context.input<Index>(1), context.input(0));
  });
  write("integer_inputs", loss_with(rows(x, Labels({5}, {2, 0, 1, 1, 2})) * 2));

  // The inner op is wrong, but the outer one makes up for that, and only the outer one counts.
  Op outer = kernel("5 * {0}", [&](Context& context) { return wrong(context.input(0)) * 2; });
  outer.name = "outer";
  write("nested", tt::sum(outer(constant(x))));
  for (Index length = 1; length <= 1000; ++length) made = right(tt::randn({length}));
  write("many_calls", loss_with(x));
}

void calls_too_large_to_keep() {
  const Data table = tt::ones({9000, 1000});
  const auto first = [](Context& context) { return tt::select(context.input(0), 0, 0).clone(); };
  const Data made = kernel("{0}[0]", first)(table);
  write("large_and_gone", loss_with(made * 2));
  const Op wrong = kernel("{0}[0] * 2", first);
  write("wrong_and_large", loss_with(wrong(table) * 2), false);
}

void stored_gradients() {
  const auto step = [](const char* name,
                       const std::function<void(const Var&, const Var&, const Var&)>& after) {
    const Var w = learnt(tt::randn({5, 6}), "w");
    const Var b = learnt(tt::randn({5}), "b");
    const Var loss = tt::sum(tt::tanh(tt::linear(tt::randn({7, 6}), w, b)));
    loss.backward();
    after(loss, w, b);
    write(name, loss, false);
  };
  using V = const Var&;
  step("clipped", [](V, V w, V b) { utils::clip_grad_norm_({w, b}, 0.5); });
  step("clipped_not_at_all", [](V, V w, V b) { utils::clip_grad_norm_({w, b}, 1000); });
  step("clipped_by_largest", [](V, V w, V b) {
    utils::clip_grad_norm_({w, b}, 0.5, {.norm_type = infinity});
  });
  step("clipped_by_value", [](V, V w, V b) { utils::clip_grad_value_({w, b}, 0.25); });
  step("clipped_twice", [](V, V w, V b) {
    utils::clip_grad_norm_({b}, 2, {.norm_type = 1});
    utils::clip_grad_value_({w, b}, 0.25);
  });
  step("clipped_with_another", [](V, V w, V b) {
    const Var other = learnt(tt::randn({3}));
    tt::sum(other * 9).backward();
    utils::clip_grad_norm_({w, other, b}, 0.5);
  });
  step("accumulated", [](V loss, V, V) { loss.backward(); });
  step("edited", [](V, V w, V b) {
    tt::fill_(b.grad(), 1);
    utils::clip_grad_norm_({w, b}, 0.5);
  });
  // A write that the library cannot notice stands in for a fault in its own clipping.
  step("wrongly_clipped", [](V, V w, V b) {
    utils::clip_grad_norm_({w, b}, 0.5);
    *const_cast<float*>(b.grad().data()) *= 1.1F;
  });
}

void calls_that_throw() {
  const Var x = learnt(tt::randn({3}));
  const auto rewrite = [&](const std::string& name, const Var& root) {
    write(name, tt::sum(x * x));
    try {
      write(name, root);
    } catch (const tt::Error& error) {
      std::cout << name << ": " << error.what() << '\n';
    }
  };
  const Data changed = tt::ones({3});
  const Var loss = tt::sum(x * changed);
  tt::fill_(changed, 2);
  rewrite("stale/changed", loss);
  rewrite("stale/no_graph", [&] {
    const tt::NoGradGuard no_graph;
    return tt::sum(x);
  }());
}

void recurrent() {
  const tt::nn::LSTM<float> lstm(3, 4);
  const auto [output, state] = lstm(constant(tt::randn({5, 2, 3})));
  write("lstm", tt::sum(output * output));
}

}  // namespace

int main(int argc, char** argv) {
  return run_groups(argc, argv,
                    {ops_without_a_rule, calls_outside_the_graph, calls_too_large_to_keep,
                     stored_gradients, calls_that_throw, recurrent});
}
