// What a graph fixes when an op runs, what it holds on to, and what its parameters are called.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <new>
#include <string>
#include <tinytensor/autograd/walk.hpp>
#include <vector>

#include "expect.hpp"
#include "scratch_folder.hpp"

namespace tt = tinytensor;
namespace nn = tt::nn;

namespace {

using Variable = tt::Variable<float>;
using Catch::Matchers::ContainsSubstring;

std::string script_of(const Variable& result) {
  const ScratchFolder folder;
  tt::generate_test(result, {.path = folder.path / "test.py", .probes = false});
  return folder.read("test.py");
}

std::size_t nodes_below(const Variable& root) {
  return tt::detail::Walk({&tt::detail::node_of(root), 1}, tt::detail::Walk::Follow::everything)
      .size();
}

struct Net : nn::Module<float> {
  nn::Linear<float> fc = register_module("fc", nn::Linear<float>(2, 2));
  nn::Linear<float> head = register_module("head", nn::Linear<float>(2, 2));
  Variable operator()(const Variable& x) const { return head(fc(x)); }
};

}  // namespace

TEST_CASE("a leaf that was frozen when an op ran gets no gradient from that op") {
  const Variable w = learnt({}, {3}).named("w").requires_grad_(false);
  const Variable x = learnt({}, {2});
  const Variable loss = tt::sum(w * x + w * w);
  w.requires_grad_(true);
  loss.backward();
  CHECK_FALSE(w.grad().defined());
  CHECK(x.grad().item() == 3);
  CHECK_REFUSES(tt::grad(loss, w), "do not depend");
  CHECK_REFUSES(script_of(loss), "\"w\" was thawed");

  const Variable both = loss + w * 5;
  both.backward();
  CHECK(w.grad().item() == 5);
  w.requires_grad_(false);
  both.backward();
  CHECK(w.grad().item() == 5);
}

TEST_CASE("a running mean of values that have left training holds no history") {
  const Variable w = learnt({}, {2});
  Variable of_detached(tt::zeros({}));
  Variable of_unrecorded(tt::zeros({}));
  for (int step = 0; step < 10; ++step) {
    of_detached = of_detached * 0.5 + (w * w).detach() * 0.5;
    const Variable unrecorded = [&] {
      const tt::NoGradGuard guard;
      return w * w;
    }();
    of_unrecorded = of_unrecorded * 0.5 + unrecorded * 0.5;
  }
  for (const Variable& mean : {of_detached, of_unrecorded}) {
    CHECK(nodes_below(mean) == 1);
    CHECK(mean.item() == 4 - 4.0F / 1024);
  }
  (of_detached * w).backward();
  CHECK(w.grad().item() == of_detached.item());
}

TEST_CASE("a graph without gradients can still be checked, and keeps its custom ops") {
  const Variable x(tt::ones({2}));
  CHECK_THAT(script_of(tt::tanh(x * 2)), ContainsSubstring("tanh"));
  CHECK_REFUSES(script_of(tt::tanh(x.detach())), "detached");
  const tt::CustomOp<float> twice{
      .name = "twice", .torch = "{0} * 2", .forward = [](tt::Context<float>& op) {
        return op.input(0) * 2;
      }};
  CHECK_THAT(script_of(twice(x.detach()) * 2 + x.detach()), ContainsSubstring("twice"));
}

TEST_CASE("wrapping a layer renames nothing") {
  const tt::Tensor<float> x = tt::ones({2});
  const Net net;
  const nn::Sequential<float> part(net.fc);
  CHECK(net.fc.weight.name() == "fc.weight");
  CHECK(part.named_parameters()[0].first == "0.weight");
  CHECK_THAT(script_of(part(x)), ContainsSubstring("\"fc.weight\""));
  {
    const nn::Sequential<float> whole(net);
    CHECK_THAT(script_of(whole(x)), ContainsSubstring("\"0.fc.weight\""));
    CHECK_THAT(script_of(net(x)), ContainsSubstring("\"fc.weight\""));
  }
  CHECK(net.fc.weight.name() == "fc.weight");
}

TEST_CASE("a record names a shared layer by the model that ran, even once that is gone") {
  const tt::Tensor<float> x = tt::ones({2});
  const Net pretrained;
  Net net;
  net.head = pretrained.fc;
  CHECK_THAT(script_of(net(x)), ContainsSubstring("\"head.weight\""));
  CHECK_THAT(script_of(pretrained(x)), ContainsSubstring("\"fc.weight\""));
  const Variable orphan = Net()(x);
  CHECK_THAT(script_of(orphan), ContainsSubstring("\"head.bias\""));
}

#if defined(__linux__) && !defined(TINYTENSOR_ADDRESS_SANITIZER) && !defined(__SANITIZE_THREAD__)
TEST_CASE("a graph that fills the memory ends in an exception, and is freed") {
  const pid_t child = fork();
  if (child == 0) {
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlim_t bytes = pages * static_cast<rlim_t>(sysconf(_SC_PAGESIZE)) + (rlim_t{32} << 20U);
    const rlimit limit{bytes, bytes};
    if (setrlimit(RLIMIT_AS, &limit) != 0) _exit(2);
    const Variable w = learnt({}, {1});
    try {
      Variable total = w;
      for (;;) total = w * 2 + total;
    } catch (const std::bad_alloc&) {
    } catch (const tt::Error&) {
    }
    _exit((w * 2).item() == 2 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}
#endif

TEST_CASE("a stack of 100,000 terms that are all still held passes each its gradient") {
  std::vector<Variable> terms;
  terms.reserve(100'001);
  for (int i = 0; i < 100'000; ++i) terms.push_back(learnt({}, {1}));
  terms.push_back(terms[7]);
  tt::sum(tt::stack(terms, 0) * tt::arange<float>(100'001)).backward();
  CHECK(terms[99'999].grad().item() == 99'999);
  CHECK(terms[7].grad().item() == 100'007);
}
