// Sweeps that test the sweep itself. Usage: sweep_cases NAME; it writes test.py.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>
#include <tinytensor.hpp>
#include <tuple>
#include <vector>

namespace {

namespace tt = tinytensor;
using Tensor = tt::Tensor<float>;

/// A thread that is there before the sweep, and that a forked child would wait for in vain.
class Worker {
 public:
  ~Worker() {
    state_ = -1;
    state_.notify_all();
    thread_.join();
  }

  void visit() {
    state_ = 1;
    state_.notify_all();
    state_.wait(1);
  }

 private:
  std::atomic<int> state_ = 0;
  std::thread thread_{[this] {
    for (state_.wait(0); state_ == 1; state_.wait(0)) {
      state_ = 0;
      state_.notify_all();
    }
  }};
};

void sweep_named(const std::string& name, Worker* worker) {
  const auto forward = [&](tt::Context<float>& context) {
    const Tensor x = context.input(0);
    const std::int64_t n = x.numel();
    if (worker != nullptr) worker->visit();
    if (name.starts_with("aborts") && n > 21) std::abort();
    if (name == "exits" && n > 21) std::exit(0);  // NOLINT(concurrency-mt-unsafe)
    if (name == "throws" && n % 3 == 0) throw std::runtime_error("no thirds");
    if (name == "writes_input") const_cast<float*>(x.data())[0] += 1;
    if (name == "needs_alignment" && reinterpret_cast<std::uintptr_t>(x.data()) % 32 != 0) {
      std::abort();
    }
    if (name == "strays_in_process" && n > 21) {
      std::thread([&] {
        static_cast<void>(static_cast<const volatile float*>(x.data())[n]);
      }).join();
    }
    return x * (name == "fixture" && n == 3 ? 3 : 2);
  };
  const auto make_inputs = [&](tt::Sweep& sweep) {
    if (name == "empty_range") sweep.size("k", 5, 4);
    if (name == "no_step") sweep.size("k", 1, 4, 0);
    if (name == "unclear_step") sweep.size("k", 33, 63, 32);
    if (name == "drawn_twice") sweep.size("n", 1, 4);
    if (name == "too_large") return tt::randn({sweep.size("n", 1LL << 40U, 1LL << 41U)});
    const auto n = sweep.size("n", 1,
                              name == "fixture"     ? 4
                              : name == "unreached" ? 1LL << 40U
                                                    : 40);
    if (name == "maker_throws" && n == 7) throw std::runtime_error("unlucky");
    sweep.require(name != "nothing_runs");
    if (name == "choices") sweep.require(n % sweep.choice("group", {2, 5}) == 0);
    return tt::randn({n});
  };
  const char* const meaning = name == "bad_expression" ? "2 * {0}.view(3)" : "2 * {0}";
  tt::generate_kernel_test(tt::CustomOp<float>{"twice", meaning, forward}, make_inputs,
                           {.path = "test.py",
                            .probes = name != "fixture",
                            .effort = name == "unreached" ? 0.01 : 1,
                            .alignment = name == "needs_alignment" ? 32U : 1U,
                            .in_process = name.ends_with("in_process")});
}

/// `k` looks like a used length, but every element counts, and an index does not show a NaN.
void sweep_argmax(bool refuses_nan) {
  const auto forward = [=](tt::Context<std::int64_t>& context) {
    const Tensor x = context.input<float>(0);
    if (refuses_nan && std::isnan(x.data()[x.numel() - 1])) std::abort();
    const std::int64_t best = std::max_element(x.data(), x.data() + x.numel()) - x.data();
    return tt::full<std::int64_t>({1}, best);
  };
  tt::generate_kernel_test(tt::CustomOp<std::int64_t>{"best", "{0}.argmax(0, True)", forward},
                           [](tt::Sweep& sweep) {
                             const auto n = sweep.size("n", 1, 40);
                             sweep.size("k", 1, n);
                             return tt::cast<float>(tt::randperm(n)) + 0.5;
                           },
                           {.path = "test.py"});
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string name = argc == 2 ? argv[1] : "";
  if (name == "own_thread") {
    Worker worker;
    sweep_named(name, &worker);
  } else if (name.ends_with("_nan")) {
    sweep_argmax(name == "refused_nan");
  } else {
    sweep_named(name, nullptr);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 3;
}
