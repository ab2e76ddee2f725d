// Winograd's convolution against a direct sum, on operands that would show its weaknesses. Each
// output is judged on its own, against double, and relative to the size of its own terms.
#include <algorithm>
#include <array>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <cstddef>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "expect.hpp"
#include "settings.hpp"

namespace tt = tinytensor;
using tt::detail::Index;
using tt::detail::Isa;

namespace {

using Floats = tt::Tensor<float>;

/// The input, the weight and the output's gradient; or the output and the two gradients.
template <class T>
using Three = std::array<tt::Tensor<T>, 3>;

constexpr std::array passes{"forward", "input's gradient", "weight's gradient"};

template <class T>
Three<T> by_convolution(const Three<T>& operands, tt::Pair padding) {
  const tt::Variable<T> input(operands[0], true);
  const tt::Variable<T> weight(operands[1], true);
  const auto output = tt::conv2d(input, weight, {.padding = padding});
  output.backward(operands[2]);
  return {output.value(), input.grad(), weight.grad()};
}

template <class T>
Three<T> by_direct_sums(const Three<T>& operands, tt::Pair padding) {
  const auto& [input, weight, upstream] = operands;
  const auto patches = tt::unfold(input, {.kernel_size = 3, .padding = padding});
  const auto rows = [](const tt::Tensor<T>& x) { return tt::flatten(tt::transpose(x, 0, 1), 1); };
  const auto back =
      tt::unfold(upstream, {.kernel_size = 3, .padding = {2 - padding.height, 2 - padding.width}});
  return {tt::matmul(tt::flatten(weight, 1), patches),
          tt::matmul(rows(tt::flip(weight, {2, 3})), back),
          tt::matmul(rows(upstream), tt::transpose(rows(patches), 0, 1))};
}

Three<double> widened(const Three<float>& x) {
  return {tt::cast<double>(x[0]), tt::cast<double>(x[1]), tt::cast<double>(x[2])};
}

/// The largest error, relative to the output's own terms. It is infinite if an output without terms
/// is not zero, or if one differs from the exact one in being infinite or NaN.
double worst_error(const Floats& result, const tt::Tensor<double>& exact,
                   const tt::Tensor<double>& squared_terms) {
  const auto got = tt::cast<double>(tt::reshape(result, exact.shape()));
  const auto error = tt::abs(got - exact) / (tt::sqrt(squared_terms) + tt::abs(exact));
  const auto same = tt::logical_or(got == exact, tt::logical_and(tt::isnan(got), tt::isnan(exact)));
  const double worst = tt::amax(tt::flatten(tt::masked_fill(error, same, 0)), 0).item();
  return std::isnan(worst) ? HUGE_VAL : worst;
}

void expect_near_a_direct_sum(const Three<float>& operands, tt::Pair padding = 1) {
  const Three<double> wide = widened(operands);
  const Three<double> exact = by_direct_sums(wide, padding);
  const Three<double> squares =
      by_direct_sums<double>({wide[0] * wide[0], wide[1] * wide[1], wide[2] * wide[2]}, padding);
  const Three<float> direct = by_direct_sums(operands, padding);
  const Three<float> ours = by_convolution(operands, padding);
  for (std::size_t pass = 0; pass < 3; ++pass) {
    CAPTURE(passes[pass]);
    const double usual = worst_error(direct[pass], exact[pass], squares[pass]);
    REQUIRE(usual < 1e-5);
    CHECK(worst_error(ours[pass], exact[pass], squares[pass]) <= 10 * usual);
  }
}

/// About the fewest channels and pixels for which all three passes use tiles, on every instruction
/// set.
Three<float> normal_operands() {
  return {tt::randn({2, 32, 28, 28}), tt::randn({32, 32, 3, 3}), tt::randn({2, 32, 28, 28})};
}

/// Multiplies about this share of the elements.
Floats scaled_at_random(const Floats& x, double share, double factor) {
  return tt::where(tt::rand(x.shape()) < share, x * factor, x);
}

/// Multiplies the first `count` slices along a dimension.
Floats scaled_at_start(const Floats& x, int dim, Index count, double factor) {
  return tt::cat(
      {tt::narrow(x, dim, 0, count) * factor, tt::narrow(x, dim, count, x.size(dim) - count)}, dim);
}

Floats with_uneven(const Floats& x, int dim) {
  tt::Shape shape{1, 1, 1, 1};
  shape[dim] = x.size(dim);
  return x * tt::exp(tt::randn(shape) * 4);
}

}  // namespace

TEST_CASE("Winograd's error stays within ten times a direct sum's, for each output") {
  using Change = Floats (*)(const Floats&);
  // For a weight, a sample is a filter, and a row or a column is one of taps.
  const std::vector<std::pair<std::string, Change>> changes{
      {"outliers of 1e2", [](const Floats& x) { return scaled_at_random(x, 1e-3, 1e2); }},
      {"outliers of 1e3", [](const Floats& x) { return scaled_at_random(x, 1e-3, 1e3); }},
      {"outliers of 1e6", [](const Floats& x) { return scaled_at_random(x, 1e-2, 1e6); }},
      {"outliers of 1e30", [](const Floats& x) { return scaled_at_random(x, 3e-4, 1e30); }},
      {"heavy tails", [](const Floats& x) { return x * tt::exp(tt::randn(x.shape()) * 2); }},
      {"a bright row", [](const Floats& x) { return scaled_at_start(x, 2, 1, 1e6); }},
      {"a dark side",
       [](const Floats& x) { return scaled_at_start(x, 3, x.size(3) / 3 + 1, 1e-6); }},
      {"a side of zeros",
       [](const Floats& x) { return scaled_at_start(x, 3, x.size(3) / 3 + 1, 0); }},
      {"uneven samples", [](const Floats& x) { return with_uneven(x, 0); }},
      {"uneven channels", [](const Floats& x) { return with_uneven(x, 1); }},
      {"sparse", [](const Floats& x) { return scaled_at_random(x, 0.9, 0); }},
      {"nearly empty", [](const Floats& x) { return scaled_at_random(x, 0.997, 0); }},
      {"nearly negligible", [](const Floats& x) { return scaled_at_random(x, 0.997, 1e-10); }},
      {"a large mean", [](const Floats& x) { return x + 1000; }},
      {"tiny outliers", [](const Floats& x) { return scaled_at_random(x, 1e-3, 1e6) * 1e-29; }}};
  tt::manual_seed(1);
  for (const auto& [name, change] : changes) {
    for (std::size_t operand = 0; operand < 3; ++operand) {
      CAPTURE(name, operand);
      Three<float> operands = normal_operands();
      operands[0] = tt::relu(operands[0]);
      operands[operand] = change(operands[operand]);
      expect_near_a_direct_sum(operands);
    }
  }
}

TEST_CASE("a huge pixel that meets only zero weights spoils no output") {
  tt::manual_seed(1);
  const Three<float> normal = normal_operands();
  const auto images = [](const Floats& x) {
    return scaled_at_random(scaled_at_start(x, 2, 1, 1e8), 1e-3, 1e8);
  };
  for (const Floats& weight :
       {scaled_at_random(normal[1], 0.02, 0), scaled_at_random(normal[1], 0.5, 0),
        scaled_at_start(normal[1], 2, 1, 0), scaled_at_start(normal[1], 1, 8, 0)}) {
    expect_near_a_direct_sum({images(normal[0]), weight, images(normal[2])});
  }
}

TEST_CASE("a pixel that is not finite, or nearly so, does what it does in a direct sum") {
  using Limits = std::numeric_limits<float>;
  tt::manual_seed(1);
  for (const float value : {Limits::infinity(), Limits::quiet_NaN(), Limits::max()}) {
    for (const std::size_t operand : {0, 2}) {
      CAPTURE(value, operand);
      Three<float> operands = normal_operands();
      for (Floats& each : operands) each = each / 16;
      // Neighbours, whose sum overflows.
      std::fill_n(operands[operand].mutable_data() + 47, 2, value);
      expect_near_a_direct_sum(operands);
    }
  }
}

TEST_CASE("Winograd's tiles are exact for small integers, at any size and on any threads") {
  const Settings settings;
  const Isa isa = GENERATE(Isa::portable, Isa::avx2, Isa::avx512);
  if (isa > tt::detail::widest_isa()) SKIP("this processor has no " << to_string(isa));
  tt::detail::active_isa() = isa;
  tt::set_num_threads(GENERATE(1, 3));
  tt::manual_seed(1);
  // Weights of zero would send it all to the direct kernel.
  const auto odd = [](const tt::Shape& shape) {
    return tt::cast<float>(tt::randint(-2, 2, shape) * 2 + 1);
  };
  struct Layer {
    Index batch, inputs, outputs;
    tt::Pair image, padding;
  };
  for (const auto& [batch, inputs, outputs, image, padding] :
       {Layer{1, 33, 37, {43, 45}, 1}, Layer{50, 32, 35, {6, 6}, {0, 2}},
        Layer{1, 35, 32, {10, 203}, 0}, Layer{1, 131, 150, {14, 14}, 1}}) {
    CAPTURE(batch, inputs, outputs);
    const Three<float> operands{odd({batch, inputs, image.height, image.width}),
                                odd({outputs, inputs, 3, 3}),
                                odd({batch, outputs, image.height + 2 * padding.height - 2,
                                     image.width + 2 * padding.width - 2})};
    const Three<float> direct = by_direct_sums(operands, padding);
    const Three<float> ours = by_convolution(operands, padding);
    for (std::size_t pass = 0; pass < 3; ++pass) {
      CAPTURE(passes[pass]);
      REQUIRE(tt::equal(tt::flatten(ours[pass]), tt::flatten(direct[pass])));
    }
  }
}
