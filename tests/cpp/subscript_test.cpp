// What `[]` does to handles and graphs. test_subscripts.py compares its elements with PyTorch's.
#include <cstdint>
#include <utility>

#include "expect.hpp"

namespace tt = tinytensor;
using namespace tt::indexing;

using Tensor = tt::Tensor<float>;
using Variable = tt::Variable<float>;
using Indices = tt::Tensor<std::int64_t>;

TEST_CASE("integers and slices give views, and masks and index tensors copies") {
  const Tensor x({2, 3}, {1, 2, 3, 4, 5, 6});
  CHECK(x[0][1].item() == 2);
  CHECK(x[{-1, Slice(1)}].data() == x.data() + 4);
  expect_values(x.index({Ellipsis, None, Slice(None, None, 2)}), {2, 1, 2}, {1, 3, 4, 6});
  expect_values(x[{tt::arange(2), x.argmin(1)}], {2}, {1, 4});

  Tensor chosen = x[x > 4];
  chosen[0] = 0;
  chosen += 1;
  expect_values(chosen, {2}, {1, 7});
  CHECK_REFUSES(std::move(chosen) = 0, "no view");
  expect_values(x, {2, 3}, {1, 2, 3, 4, 5, 6});
}

TEST_CASE("assigning to a subscript writes into a Tensor of any type") {
  const Tensor x({4}, {1, 2, 3, 4});
  x[Indices({4}, {1, 2, 3, 0})] = x;
  expect_values(x, {4}, {4, 1, 2, 3});
  x[x > 2] = x[x < 3];
  x[Slice(2)][x[Slice(2)] > 0] += 5;
  expect_values(x, {4}, {1, 1, 7, 7});
  x.index_put_({Indices({2}, {0, 0})}, 2, true).index_put_({-1}, 0);
  expect_values(x, {4}, {5, 1, 7, 0});

  const Indices ids({3}, {1, 2, 0});
  ids[ids] = tt::arange(3);
  expect_values(ids, {3}, {2, 0, 1});
  const auto mask = ids > 0;
  mask[mask] = false;
  mask[1] = true;
  expect_values(mask, {3}, {false, true, false});
}

TEST_CASE("a bad index, or a write that nothing would see, throws and writes nothing") {
  const Tensor x = tt::ones({2, 3});
  CHECK_REFUSES(x[2], "index 2 is out of range for dimension 0 of shape [2, 3]");
  CHECK_REFUSES((x[{0, Indices({2}, {0, -4})}] = 0), "index -4 is out of range for dimension 1");
  CHECK_REFUSES((x[{0, 0, 0}]), "takes 3 dimensions");
  CHECK_REFUSES((x[{Ellipsis, Ellipsis}]), "only one Ellipsis");
  CHECK_REFUSES(x[Slice(None, None, -1)], "flip");
  CHECK_REFUSES(x[x[0] > 0], "mask [3] does not match shape [2, 3]");
  CHECK_REFUSES(x[Indices()], "undefined");
  CHECK_REFUSES(Tensor()[0], "undefined");
  CHECK_REFUSES(x[x > 0] = tt::zeros({2}), "does not broadcast");
  CHECK_REFUSES(x[x > 0][0] = 0, "would be lost");
  CHECK_REFUSES(x[tt::arange(2)][0][0] = 0, "would be lost");
  CHECK_REFUSES((x + x)[0] = 0, "would be lost");
  CHECK_REFUSES(x.expand(2, 2, 3)[tt::arange(1)] = 0, "share memory");
  CHECK_REFUSES(x.masked_scatter(x > 0, tt::zeros({5})), "only 5 elements");
  expect_values(x, {2, 3}, {1, 1, 1, 1, 1, 1});
}

TEST_CASE("assigning to a subscript of a named Variable carries the gradient") {
  const Variable w = learnt({2}, {2, 3});
  Variable out = tt::zeros({3, 2});
  for (int t = 0; t < 2; ++t) out[t] = w * (t + 1);
  out[2][0] = out[0][1];
  out[out > 5] *= w[0];
  out.index_put_({0, 0}, 7);
  expect_values(out, {3, 2}, {7, 3, 4, 12, 3, 0});
  out.sum().backward();
  expect_values(w.grad(), {2}, {2 + 6, 1 + 4 + 1});
}

TEST_CASE("an assignment to a subscript that would lose a gradient throws") {
  Variable w = learnt({2}, {2, 3});
  const Variable fixed = w * w;
  Variable h = w * w;
  Variable part = h[Slice(1)];
  const Tensor plain = tt::zeros({2});
  CHECK_REFUSES(w[0] = 1, "is a leaf that needs a gradient");
  CHECK_REFUSES(fixed[0] = 1, "would lose a gradient");
  CHECK_REFUSES(part[0] = 1, "no view of another value");
  CHECK_REFUSES(h.view({2})[0] = 1, "would lose a gradient");
  CHECK_REFUSES(plain[0] = w[0], "would lose a gradient");

  Variable buffer = plain;
  buffer[1] = 4;
  const tt::NoGradGuard guard;
  plain[0] = w[0];
  w[w > 2] = 9;
  expect_values(plain, {2}, {2, 4});
  expect_values(w, {2}, {2, 9});
}
