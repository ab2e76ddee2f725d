// Compound assignment, and the methods that work in place.
#include "expect.hpp"

namespace tt = tinytensor;

using Tensor = tt::Tensor<float>;
using Variable = tt::Variable<float>;

TEST_CASE("compound assignment writes into a Tensor, and into a temporary view") {
  Tensor x({2, 2}, {1, 2, 3, 4});
  const Tensor same = x;
  (x += 1) *= Tensor({2}, {1, 2});
  same -= Variable(tt::ones({}));
  x.select(0, 1) /= 2;
  x *= x > 1;
  expect_values(same, {2, 2}, {0, 5, 1.5, 4.5});
  x += x.transpose(0, 1);
  expect_values(same, {2, 2}, {0, 6.5, 6.5, 9});

  auto mask = x > 0;
  mask &= x < 9;
  mask |= x == 0;
  expect_values(mask, {2, 2}, {true, true, true, false});

  CHECK_REFUSES(x += tt::ones({3, 2, 2}), "+=: the result has shape [3, 2, 2]");
  CHECK_REFUSES(x += learnt({}, {1}), "would lose a gradient");
  CHECK_REFUSES((x + x) += 1, "no view");
  CHECK_REFUSES(x.expand(2, 2, 2) += 1, "share memory");
}

TEST_CASE("compound assignment rebinds a Variable while gradients are recorded") {
  Variable w = learnt({2}, {1, 2});
  Variable total = tt::zeros({});
  const Variable before = total;
  for (int i = 0; i < 2; ++i) {
    Variable h = w.relu();
    h *= w;
    total += h.sum();
  }
  total.backward();
  CHECK((total.item() == 10 && before.item() == 0));
  expect_values(w.grad(), {2}, {4, 8});

  CHECK_REFUSES(w += 1, "is a leaf that needs a gradient");
  CHECK_REFUSES(total += w, "the result has shape [2]");
  CHECK_REFUSES(before += total, "would lose a gradient");
  expect_values(w, {2}, {1, 2});
}

TEST_CASE("under a NoGradGuard, compound assignment trains a model") {
  const tt::nn::Linear model(1, 1, {.bias = false});
  model.weight.value() = 3;
  model(tt::ones({1})).pow(2).sum().backward();
  model.weight.grad() *= 0.5;
  const tt::NoGradGuard guard;
  for (auto w : model.parameters()) w -= 0.25 * w.grad();
  CHECK(model.weight.item() == 2.25);
  for (const auto& w : model.parameters()) w -= 0.25 * w.grad();
  CHECK(model.weight.item() == 1.5);
  CHECK(model.weight.requires_grad());
}

TEST_CASE("a method with an underscore works in place, unless a graph needs the old value") {
  const Tensor x = tt::empty({3}).fill_(2);
  x.mul_(tt::arange(3)).add_(x, {.alpha = 2}).clamp_({}, 10).masked_fill_(x == 0, -1);
  expect_values(x, {3}, {-1, 6, 10});
  x.addcmul_(x, x, {.value = 0.25}).floor_().clamp_max_(20);
  expect_values(x, {3}, {-1, 15, 20});
  x.slice(0, 1).zero_();
  expect_values(x, {3}, {-1, 0, 0});

  Variable buffer = x;
  buffer.copy_(tt::ones({})).sub_(3);
  buffer.neg_();
  expect_values(x, {3}, {2, 2, 2});

  Variable w = learnt({3}, {-1, 2, 3});
  Variable h = w * w;
  h.masked_fill_(w < 0, 0).mul_(w);
  h.sum().backward();
  expect_values(w.grad(), {3}, {0, 12, 27});
  const Variable fixed = w * w;

  CHECK_REFUSES(w.relu_(), "relu_: ");
  CHECK_REFUSES(w.zero_(), "needs a gradient");
  CHECK_REFUSES(fixed.relu_(), "would lose a gradient");
  CHECK_REFUSES(h.select(0, 0).relu_(), "no view of another value");
}

TEST_CASE("a write to one of several handles reaches them all, or throws") {
  const Variable w = learnt({2}, {-1, 2});
  Variable h = w * 3;
  {
    Variable other = h;
    CHECK_REFUSES(other.relu_(), "has no copy");
    CHECK_REFUSES(h[0] = 0, "has no copy");
    CHECK_REFUSES(h.index_put_({0}, 0), "has no copy");
  }
  CHECK_REFUSES(h.contiguous().relu_(), "has no copy");
  CHECK_REFUSES(h[tt::Slice()].relu_(), "no view of another value");

  // Neither the ops that used it nor a checkpoint count as handles.
  const Variable square = h * h;
  h[tt::Ellipsis] *= 2;
  h[tt::Slice()][1] += 1;
  const auto block = [](const Variable& in) {
    Variable inner = in + 1;
    return Variable(inner.relu_());
  };
  const Variable out = tt::checkpoint(block, h);
  expect_values(out, {2}, {0, 14});
  (out + square).sum().backward();
  expect_values(w.grad(), {2}, {-18, 6 + 36});

  expect_values((w * 3).relu_().mul_(2), {2}, {0, 12});

  auto mask = w > 0;
  const auto same_mask = mask;
  mask[0] = true;
  expect_values(same_mask, {2}, {true, true});
}

TEST_CASE("uniform_ and normal_ scale the generator's draws") {
  tt::Generator ours(1);
  tt::Generator same(1);
  const Tensor x = tt::zeros({2, 3});
  x.transpose(0, 1).uniform_(-1, 3, ours);
  expect_values(x.transpose(0, 1), {3, 2}, (tt::rand({3, 2}, same) * 4 - 1).to_vector());
  expect_values(x.normal_(5, 2, ours), {2, 3}, (tt::randn({2, 3}, same) * 2 + 5).to_vector());
  CHECK_REFUSES(x.uniform_(1, 0), "is above");
  CHECK_REFUSES(x.normal_(0, -1), "is negative");
}
