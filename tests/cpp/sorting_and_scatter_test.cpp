// What PyTorch's samples leave out of sorting, scatters and the further views: integers, bools,
// ties, the spellings in braces, and the errors.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "expect.hpp"

namespace tt = tinytensor;
using Whole = tt::Tensor<std::int64_t>;

TEST_CASE("view takes the result of a convolution") {
  const auto y =
      tt::conv2d(tt::arange(4.0).view(1, 1, 2, 2), tt::Tensor<float>({2, 1, 1, 1}, {1, 10}));
  expect_values(y.view(1, -1), {1, 8}, {0, 1, 2, 3, 0, 10, 20, 30});
}

TEST_CASE("diagonal, unfold and unbind are views") {
  const auto x = tt::zeros<std::int64_t>({3, 3});
  x.diagonal() = 1;
  x.view(-1).unfold(0, 1, 7) = 2;
  tt::fill_(x.unbind(1)[2], 3);
  expect_values(x, {3, 3}, {2, 0, 3, 0, 1, 3, 0, 2, 3});
}

TEST_CASE("lists and options can be written in braces") {
  const auto x = tt::arange(4);
  CHECK(tt::tensor_split(x, {1})[0].numel() == 1);
  CHECK(x.tensor_split({1})[0].numel() == 1);
  CHECK(x.tensor_split(1)[0].numel() == 4);
  expect_values(x.unflatten(0, {2, -1}).roll({1, 1}, {0, 1}).t(), {2, 2}, {3, 1, 2, 0});
  expect_values(tt::argsort(x, {.dim = 0}), {4}, {0, 1, 2, 3});
  expect_values(x.argsort({.descending = true}), {4}, {3, 2, 1, 0});
  expect_values(tt::column_stack({learnt({1}, {5}), tt::ones({1})}), {1, 2}, {5, 1});
  expect_values(x.bincount({.minlength = 5}), {5}, {1, 1, 1, 1, 0});
  expect_values(x.bincount(x, {.minlength = 5}), {5}, {0, 1, 2, 3, 0});
}

TEST_CASE("sort keeps the order of equal elements on a long line") {
  tt::Generator generator(1);
  const Whole x = tt::randint(0, 50, {20000}, generator);
  const std::vector<std::int64_t> keys = x.to_vector();
  for (const bool descending : {false, true}) {
    std::vector<std::int64_t> order(keys.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](std::int64_t i, std::int64_t j) {
      const std::int64_t rise = keys[j] - keys[i];
      return rise == 0 ? i < j : descending ? rise < 0 : rise > 0;
    });
    expect_values(x.argsort(0, descending), {20000}, order);
  }
}

TEST_CASE("NaN sorts as the largest, and is the median") {
  const tt::Tensor<float> x({5}, {NAN, 2, NAN, INFINITY, -1});
  expect_values(x.argsort(), {5}, {4, 1, 3, 0, 2});
  expect_values(x.argsort(0, true), {5}, {0, 2, 3, 1, 4});
  const tt::Tensor<float> split_by_nan({3}, {1, NAN, 1});
  expect_values(split_by_nan.unique({.return_counts = true, .dim = 0}).counts, {2}, {2, 1});
  CHECK(x.median(0).indices.item() == 0);
  CHECK(std::isnan(tt::zeros({0}).median().item()));
}

TEST_CASE("bools are sorted, scattered and reduced") {
  const tt::Tensor<bool> x({4}, {false, true, true, false});
  expect_values(x.sort().values, {4}, {false, false, true, true});
  expect_values(x.cummax(0).indices, {4}, {0, 1, 2, 2});
  expect_values(x.diff(), {3}, {true, false, true});
  expect_values(x.unique(), {2}, {false, true});
  expect_values(x.index_fill(0, Whole({2}, {-1, -1}), true), {4}, {false, true, true, true});
  CHECK(x.prod().item() == 0);
  CHECK(x.any().item());
  CHECK_FALSE(x.all().item());
  CHECK(x.narrow(0, 0, 0).all().item());
}

TEST_CASE("scatter_reduce combines integers") {
  const Whole x({3}, {1, 10, 100});
  const Whole index({3}, {0, 1, 0});
  const Whole source({3}, {-2, 3, -4});
  expect_values(x.scatter(0, index, source), {3}, {-4, 3, 100});
  expect_values(x.scatter(0, index, 2, {.reduce = "multiply"}), {3}, {4, 20, 100});
  expect_values(x.clone().index_add_(0, index, source), {3}, {-5, 13, 100});
  expect_values(x.scatter_reduce(0, index, source, "prod"), {3}, {8, 30, 100});
  expect_values(x.scatter_reduce(0, index, source, "mean"), {3}, {-2, 6, 100});
  expect_values(x.scatter_reduce(0, index, source, "amax", {.include_self = false}), {3},
                {-2, 3, 100});
}

TEST_CASE("unique removes the repeated edges of a graph") {
  const Whole edges({2, 4}, {1, 0, 1, 0, 2, 3, 2, 1});
  const auto [values, inverse, counts] =
      edges.unique({.return_inverse = true, .return_counts = true, .dim = 1});
  expect_values(values, {2, 3}, {0, 0, 1, 1, 3, 2});
  expect_values(inverse, {4}, {2, 1, 2, 0});
  expect_values(counts, {3}, {1, 1, 2});
  expect_values(tt::repeat_interleave(Whole({3}, {2, 0, 1})), {3}, {0, 0, 2});
}

TEST_CASE("sorting, scatters and counting say what is wrong with their input") {
  const auto x = tt::zeros({2, 3});
  const Whole labels({2}, {0, 3});
  CHECK_REFUSES(tt::one_hot(labels, 3), "one_hot: label 3 is out of range for 3 classes");
  CHECK_REFUSES(tt::one_hot(-labels), "one_hot: the input holds -3");
  CHECK_REFUSES(tt::one_hot(Whole({0}, {})), "labels to infer it from");
  CHECK_REFUSES(tt::bincount(labels, x), "must have the shape of the input");
  CHECK_REFUSES(x.unflatten(1, {2, -1}), "do not make up dimension 1");
  CHECK_REFUSES(x.unfold(1, 4, 1), "a window of 4 does not fit");
  CHECK_REFUSES(x.repeat_interleave(-labels, 0), "must not be negative");
  CHECK_REFUSES(x.repeat_interleave(labels, 1), "must have 1 or 3 elements");
  CHECK_REFUSES(x.index_add(0, labels, x), "index 3 is out of range");
  CHECK_REFUSES(x.index_fill(0, -labels, 1), "index -3 is out of range");
  CHECK_REFUSES(x.scatter_reduce(1, labels.view(1, 2), x, "max"), "reduce is \"max\"");
  CHECK_REFUSES(tt::searchsorted(x, x.t()), "may differ only in their last size");
  CHECK_REFUSES(tt::searchsorted(x, x, {.right = true, .side = "left"}), "right is true");

  const auto zeros = learnt({2}, {0, 0});
  const auto product = tt::ones({1}).scatter_reduce(0, labels * 0, zeros, "prod");
  CHECK_REFUSES(tt::grad(product, zeros, {.create_graph = true}), "two zeros meet");
}
