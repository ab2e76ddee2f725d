// CustomOp in training: several results, updated and strided inputs, and what a call costs.
#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <string>
#include <tinytensor.hpp>
#include <tuple>
#include <vector>

#include "bytes_held.hpp"
#include "expect.hpp"
#include "scratch_folder.hpp"

namespace tt = tinytensor;

namespace {

using Data = tt::Tensor<float>;
using Var = tt::Variable<float>;
using Context = tt::Context<float>;

tt::CustomOp<float> adding() {
  return {.name = "adding",
          .torch = "{0}.add_({1}).sum()",
          .forward =
              [](Context& context) {
                tt::copy_(context.input(0), context.input(0) + context.input(1));
                return tt::sum(context.input(0));
              },
          .updates = {0}};
}

struct CountsCopies {
  explicit CountsCopies(int& count) : copies(&count) {}
  CountsCopies(const CountsCopies& other) : copies(other.copies) { ++*copies; }
  CountsCopies& operator=(const CountsCopies&) = delete;
  ~CountsCopies() = default;

  int* copies;
};

}  // namespace

TEST_CASE("a custom op's backward kernel runs once for all its results") {
  int runs = 0;
  const tt::CustomOp<float, bool, double> three{
      .name = "three",
      .torch = "2 * {0}, {0} > 1, {0} * {1}",
      .forward =
          [](Context& context) {
            const Data x = context.input(0);
            return std::tuple{x * 2, x > 1, tt::cast<double>(x) * context.input<double>(1)};
          },
      .backward =
          [&](const Context& context, const Data& first, const tt::Tensor<double>& third) {
            ++runs;
            CHECK(context.output<bool>(1).to_vector() == (context.input(0) > 1).to_vector());
            return std::tuple{first * 2 + tt::cast<float>(third * context.input<double>(1)),
                              third * tt::cast<double>(context.input(0))};
          }};
  const Var x(Data({2}, {1, 2}), true);
  const tt::Variable<double> w(tt::Tensor<double>({2}, {10, 20}), true);
  const auto [twice, large, product] = three(x, w);
  CHECK_FALSE(large.requires_grad());
  const Var loss = tt::sum(twice) + tt::cast<float>(tt::sum(product));
  loss.backward();
  CHECK(runs == 1);
  CHECK(x.grad().to_vector() == std::vector<float>{12, 22});
  CHECK(w.grad().to_vector() == std::vector<double>{1, 2});
  CHECK(tt::grad(tt::sum(twice), x)[0].to_vector() == std::vector<float>{2, 2});

  const ScratchFolder folder;
  generate_test(loss, {.path = folder.path / "test.py"});
  runs = 0;
  loss.backward();
  CHECK(runs == 1);
  const auto slope = tt::grad(loss, x, {.create_graph = true})[0];
  CHECK_REFUSES(tt::sum(slope).backward(), "three: its second derivative is not supported");
}

TEST_CASE("a custom op updates a view where it lies") {
  const Data whole({2, 2}, {1, 2, 3, 4});
  const Var weight(Data({2}, {1, 1}), true);
  const Var earlier = tt::sum(weight * tt::select(whole, 0, 0));
  CHECK(adding()(tt::select(whole, 1, 1), Data({2}, {10, 20})).item() == 36);
  CHECK(whole.to_vector() == std::vector<float>{1, 12, 3, 24});
  CHECK_REFUSES(earlier.backward(), "changed after it was used");
}

TEST_CASE("an update that makes no sense is refused") {
  const Data x = tt::ones({2});
  tt::CustomOp<float> op = adding();
  CHECK_REFUSES(op(Var(x.clone(), true), x), "input 0, which needs a gradient");
  CHECK_REFUSES(op(Var(x) + 1, x), "input 0, which is the result of an op");
  CHECK_REFUSES(op(x, x), "input 1 is the same memory");
  CHECK_REFUSES(op(tt::expand(tt::ones({1}), {2}), x), "which is expanded");
  op.updates = {2};
  CHECK_REFUSES(op(x.clone(), x), ".updates names an input that is not there");
  op.updates = {};
  CHECK_REFUSES(op(x.clone(), x), "the kernel wrote into input 0");
}

TEST_CASE("only the inputs that are declared strided arrive so") {
  std::vector<tt::Shape> seen;
  const tt::CustomOp<float> op{.name = "looking",
                               .torch = "{0}",
                               .forward =
                                   [&](Context& context) {
                                     for (std::size_t i = 0; i < 4; ++i) {
                                       seen.push_back(context.input(i).strides());
                                     }
                                     return context.input(0);
                                   },
                               .strided = {0},
                               .strided_rows = {1, 2}};
  const Data turned = tt::transpose(tt::ones({3, 2}), 0, 1);
  const Data cut = tt::narrow(tt::ones({2, 5}), 1, 0, 3);
  CHECK(op(Var(turned), turned, cut, cut).is_contiguous());
  CHECK(seen == std::vector<tt::Shape>{{1, 2}, {3, 1}, {5, 1}, {3, 1}});
}

TEST_CASE("generate_test finds the writes that training does not look for") {
  const ScratchFolder folder;
  const Var x(tt::randn({3, 4}), true);
  const auto test = [&](const Var& root) { generate_test(root, {.path = folder.path / "t.py"}); };
  tt::CustomOp<float> op{
      .name = "scribbling",
      .torch = "{0}",
      .forward = [](Context& context) { return context.input(0).clone(); },
      .backward = [](const Context&, const Data& grad) { return std::vector{grad}; }};
  SECTION("into an input") {
    op.forward = [](Context& context) {
      *const_cast<float*>(context.input(0).data()) = 7;
      return context.input(0);
    };
    CHECK_REFUSES(test(op(x)), "scribbling: the kernel wrote into input 0");
  }
  SECTION("into a gradient") {
    op.backward = [](const Context&, const Data& grad) {
      *const_cast<float*>(grad.data()) = 7;
      return std::vector{grad};
    };
    CHECK_REFUSES(test(op(x)), "scribbling: the kernel wrote into the gradient");
  }
  SECTION("between the rows of an updated input") {
    op.updates = op.strided_rows = {1};
    op.forward = [](Context& context) {
      context.input(1).mutable_data()[4] = 0;
      return context.input(0);
    };
    CHECK_REFUSES(test(op(Var(x.value()), tt::zeros({2, 4}))),
                  "wrote between the elements of input 1");
  }
}

TEST_CASE("a step of training copies no tensor and no kernel of a custom op") {
  constexpr std::int64_t elements = 1 << 16;
  const Var x(tt::ones({elements}), true);
  const Data state = tt::zeros({elements});
  int copies = 0;
  const BytesHeld* held = nullptr;
  std::int64_t in_forward = 0;
  const void* made = nullptr;
  const tt::CustomOp<float, float> op{
      .name = std::string(100, 'n'),
      .torch = "{0} + 0, {1}.add_(1)[0]",
      .forward =
          [&, counter = CountsCopies(copies)](Context& context) {
            in_forward = held->now();
            context.input(1).mutable_data()[0] += 1;
            const Data y = context.input(0).clone();
            made = y.data();
            context.save(context.input(0));
            context.save(y);
            return std::tuple{y, tt::zeros({})};
          },
      .backward =
          [&, counter = CountsCopies(copies)](const Context& context, const Data& grad,
                                              const Data&) {
            CHECK(context.saved(0).data() == x.value().data());
            CHECK(context.saved(1).data() == made);
            return std::tuple{grad, Data()};
          },
      .updates = {1}};
  const Data seed = tt::ones({elements});
  const auto step = [&] {
    const BytesHeld bytes;
    held = &bytes;
    const Var y = std::get<0>(op(x, state));
    CHECK(y.value().data() == made);
    static_cast<void>(tt::grad(tt::sum(y * seed), x));
    return bytes.peak();
  };
  step();
  copies = 0;
  const std::int64_t peak = step();
  CHECK(copies == 0);
  CHECK(in_forward == 0);
  // The result, the product and one gradient.
  CHECK(peak <= 3 * elements * 4);
}
