// Ops as methods of Tensor and Variable.
#include <cstdint>
#include <type_traits>

#include "expect.hpp"

namespace tt = tinytensor;

namespace {

template <class X>
concept SqueezesEmptyBraces = requires(X x) {
  x.squeeze({});
};

/// `x` is [[1, 2, 3], [4, 5, 6]].
template <class X>
void check_methods(const X& x) {
  STATIC_CHECK(std::is_same_v<decltype(x.sum()), X>);
  STATIC_CHECK(!SqueezesEmptyBraces<X>);
  CHECK(x.sum().item() == 21);
  expect_values(x.sum(1), {2}, {6, 15});
  expect_values(x.sum({0, 1}, true), {1, 1}, {21});
  expect_values(x.reshape({-1}), {6}, {1, 2, 3, 4, 5, 6});
  expect_values(x.view(-1, x.size(0)), {3, 2}, {1, 2, 3, 4, 5, 6});
  expect_values(x.permute(1, 0).flatten(), {6}, {1, 4, 2, 5, 3, 6});
  expect_values((x - 3).transpose(0, 1).relu(), {3, 2}, {0, 1, 0, 2, 0, 3});
  expect_values(x.argmax(1), {2}, {2, 2});
  expect_values(x.argmax({}, true), {1, 1}, {5});
  expect_values(x.var({0}, {.correction = 0}), {3}, {2.25, 2.25, 2.25});
  expect_values(x.std(1), {2}, {1, 1});
  expect_values(x.max(0).values, {3}, {4, 5, 6});
  expect_values(x.add(x, {.alpha = 2}).slice(1, {}, 1), {2, 1}, {3, 12});
  expect_values(x.clamp({}, 2).split({1, 2}, 1)[1], {2, 2}, {2, 2, 2, 2});
  expect_values(x.where(x.gt(4), 0), {2, 3}, {0, 0, 0, 0, 5, 6});
  expect_values(x.template to<std::int64_t>().type_as(x).cpu(), {2, 3}, x.to_vector());
  CHECK(x.to(tt::Device::cpu()).device().is_cpu());
  expect_values(x.transpose(0, 1).view({6}), {6}, {1, 4, 2, 5, 3, 6});
  CHECK(x.transpose(0, 1).contiguous().is_contiguous());
}

}  // namespace

TEST_CASE("a method takes the arguments of its function") {
  const auto x = learnt({2, 3}, {1, 2, 3, 4, 5, 6});
  check_methods(x);
  check_methods(x.value());
}

TEST_CASE("clone and contiguous stay in the graph") {
  const auto x = tt::Tensor<float>({2, 2}, {1, 2, 3, 4}).requires_grad_();
  CHECK(x.clone().value().data() != x.value().data());
  CHECK(x.contiguous().value().data() == x.value().data());
  (x.clone() * x.transpose(0, 1).contiguous()).sum().backward();
  expect_values(x.grad(), {2, 2}, {2, 6, 4, 8});
}
