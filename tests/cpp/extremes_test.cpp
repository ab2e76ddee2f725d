// Results that float can hold are right, even where a square on the way to them is not.
#include <cmath>
#include <cstddef>
#include <vector>

#include "expect.hpp"

namespace tt = tinytensor;

namespace {

/// Each element is within 1e-5 of the largest of `wanted`, which are finite.
template <class Got, class Wanted>
void expect_close(const Got& got, const Wanted& wanted) {
  const double size = tt::amax(tt::abs(wanted)).item();
  REQUIRE((std::isfinite(size) && size > 0));
  CHECK(tt::amax(tt::abs(tt::cast<double>(got) - wanted)).item() <= 1e-5 * size);
}

/// `op` gives in float what it gives in double, and so does its gradient by either way.
template <class Op>
void expect_as_in_double(const tt::Tensor<float>& values, const Op& op) {
  const tt::Variable<float> narrow(values, true);
  const tt::Variable<double> wide(tt::cast<double>(values), true);
  expect_close(op(narrow), op(wide));
  const tt::Tensor<float> seed = tt::randn(op(narrow).shape());
  const auto wanted = tt::grad(tt::sum(op(wide) * tt::cast<double>(seed)), wide)[0];
  for (const bool create_graph : {false, true}) {
    expect_close(tt::grad(tt::sum(op(narrow) * seed), narrow, {.create_graph = create_graph})[0],
                 wanted);
  }
}

tt::Tensor<float> with_one(float huge, const tt::Shape& shape) {
  tt::Tensor<float> x = tt::randn(shape);
  x.mutable_data()[5] = huge;
  return x;
}

}  // namespace

TEST_CASE("one huge element overflows no variance, deviation or norm") {
  tt::manual_seed(0);
  expect_as_in_double(with_one(1e20F, {300}), [](const auto& x) { return tt::var(x); });
  expect_as_in_double(with_one(1e20F, {300}), [](const auto& x) { return tt::mse_loss(x, x * 0); });
  for (const float huge : {1e20F, -1e30F}) {
    const tt::Tensor<float> row = with_one(huge, {1, 300});
    expect_as_in_double(row, [](const auto& x) { return tt::std(x, 1); });
    expect_as_in_double(row, [](const auto& x) { return tt::layer_norm(x, {300}); });
    expect_as_in_double(row, [](const auto& x) { return tt::rms_norm(x, {300}); });
    expect_as_in_double(row, [](const auto& x) { return tt::group_norm(x, 1); });
    expect_as_in_double(tt::transpose(with_one(huge, {1, 75, 4}), 1, 2),
                        [](const auto& x) { return tt::group_norm(x, 2); });
    expect_as_in_double(with_one(huge, {300, 1}), [](const auto& x) {
      return tt::batch_norm(x, {}, {}, {}, {}, {.training = true});
    });
  }
}

TEST_CASE("a huge element leaves the deviation of other rows as it was, however small") {
  const tt::Tensor<float> x({3, 3}, {0, 0x1p70F, 0x1p71F, 1, 2, 3, 0, 0x1p-90F, 0x1p-89F});
  expect_values(tt::std(x, 1), {3}, {0x1p70F, 1, 0x1p-90F});
}

TEST_CASE("one huge gradient is clipped, and does not zero the others") {
  const tt::Variable<float> weight = learnt({2}, {0, 0});
  weight.backward(tt::Tensor<float>({2}, {3e20F, 4e20F}));
  expect_close(tt::nn::utils::clip_grad_norm_<float>({weight}, 1), tt::full<double>({}, 5e20));
  expect_close(weight.grad(), tt::Tensor<double>({2}, {0.6, 0.8}));
}

TEST_CASE("log_softmax keeps a log-probability close to zero") {
  expect_close(tt::select(tt::log_softmax(tt::Tensor<float>({3}, {-18, 0, -18}), 0), 0, 1),
               tt::full<double>({}, -std::log1p(2 * std::exp(-18.0))));
  expect_close(tt::select(tt::log_softmax(tt::Tensor<double>({3}, {-40, 0, -40}), 0), 0, 1),
               tt::full<double>({}, -std::log1p(2 * std::exp(-40.0))));
  expect_close(tt::log_softmax(tt::ones({3}), 0), tt::full<double>({3}, -std::log(3.0)));
}

TEST_CASE("a NaN weight reaches only the elements that it has a part in") {
  const tt::Tensor<float> weight({1, 1, 1, 3}, {NAN, 1, 1});
  const auto out = tt::conv_transpose2d(tt::ones({1, 1, 1, 3}), weight, {.padding = {0, 1}});
  CHECK(std::isnan(out.at({0, 0, 0, 1})));
  CHECK(out.at({0, 0, 0, 2}) == 2);
}
