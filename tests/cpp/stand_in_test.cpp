// Where PyTorch gives a view and our memory order forces a copy, no write is lost in silence.
#include <functional>
#include <vector>

#include "expect.hpp"

namespace tt = tinytensor;

namespace {

using Data = tt::Tensor<float>;

/// 0, 1, 2, 3 in one channel and ten times that in the other, channels-last.
Data convolved() {
  return tt::conv2d(tt::arange(4.0).view(1, 1, 2, 2), Data({2, 1, 1, 1}, {1, 10}));
}

}  // namespace

TEST_CASE("a copy that stands in for a view can be read, and loses no write") {
  const std::vector<std::function<Data(const Data&)>> forms{[](const Data& y) { return y.view(-1); },
                                                            [](const Data& y) { return y.reshape(1, -1); },
                                                            [](const Data& y) { return y.flatten(1); },
                                                            [](const Data& y) { return y[0].ravel(); },
                                                            [](const Data& y) { return y.contiguous(); },
                                                            [](const Data& y) { return tt::contiguous(y); }};
  for (const auto& form : forms) {
    const Data source = convolved();
    for (const Data& y : {source, source.clone(), source.relu(), tt::zeros_like(source),
                          tt::ones({2, 3}).softmax(0).unsqueeze(0)}) {
      const std::vector<float> before = y.to_vector();
      const Data flat = form(y);
      CHECK(flat.to_vector() == before);
      CHECK_REFUSES(form(y)[0] = 1, "this write would be lost");
      CHECK_REFUSES(form(y) += 1, "this write would be lost");
      CHECK_REFUSES(form(y).narrow(0, 0, 1) = 1, "this write would be lost");
      CHECK_REFUSES(form(y).zero_(), "this write would be lost");
      CHECK_REFUSES(flat[flat >= 0] = 1, "this write would be lost");
      CHECK_REFUSES(flat.mutable_data(), "this write would be lost");
      CHECK(y.to_vector() == before);

      const Data kept = flat.clone();
      y += 1;
      CHECK_REFUSES(flat.to_vector(), "out of date");
      CHECK_REFUSES(flat + 1, "out of date");
      CHECK(kept.to_vector() == before);
    }
  }
  const Data plain = tt::ones({2, 3});
  CHECK_REFUSES(plain.t().view(-1).zero_(), "this write would be lost");
}

TEST_CASE("writes that lose nothing are allowed around a stand-in") {
  Data y = convolved();
  y -= y.view(1, -1).amax(1);
  y.copy_(y.flatten().view_as(y));
  y[y == -30] = 7;
  expect_values(y, {1, 2, 2, 2}, {7, -29, -28, -27, 7, -20, -10, 0});

  // PyTorch copies here too.
  y.transpose(2, 3).flatten().zero_();
  const Data transposed = tt::ones({2, 3}).t() + 1;
  transposed.contiguous().zero_();
  CHECK((y.at({0, 0, 0, 0}) == 7 && transposed.at({0, 0}) == 2));

  const Data other = y.flatten();
  y = y.contiguous();
  y.view(-1)[1] = 5;
  y *= 2;
  expect_values(y, {1, 2, 2, 2}, {14, 10, -56, -54, 14, -40, -20, 0});
  CHECK_REFUSES(other.to_vector(), "out of date");
}

TEST_CASE("a stand-in in a graph refuses a write as a view does, and gradients are their own") {
  const tt::Variable<float> images(convolved(), true);
  const tt::Variable<float> y = images * 2;
  auto flat = y.flatten();
  CHECK_REFUSES(flat[0] = 1, "no view of another value");
  auto alone = (images * 2).flatten();
  alone[0] = 1;
  CHECK(alone.at({0}) == 1);

  const tt::Variable<float> shift(tt::zeros({8}), true);
  const auto total = images + shift.view_as(images);
  total.register_hook(
      [](const Data& grad) { CHECK_REFUSES(grad.flatten().zero_(), "this write would be lost"); });
  (total * convolved()).sum().backward();
  images.grad() *= 2;
  shift.grad() += 1;
  expect_values(images.grad(), {1, 2, 2, 2}, {0, 2, 4, 6, 0, 20, 40, 60});
  expect_values(shift.grad(), {8}, {1, 2, 3, 4, 1, 11, 21, 31});
}
