// Tensors, random numbers, memory, threads and the vector maths.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <catch2/generators/catch_generators.hpp>
#include <chrono>
#include <cstdint>
#include <limits>
#include <numeric>
#include <sstream>
#include <string>
#include <tinytensor/backend/cpu/parallel.hpp>
#include <utility>

#include "expect.hpp"
#include "settings.hpp"

namespace tt = tinytensor;
namespace detail = tinytensor::detail;

namespace {

std::string printed(const auto& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

/// The largest error in units in the last place, over floats from all of the format's range.
double worst_ulps(tt::Tensor<float> (*ours)(const tt::Tensor<float>&), double (*exact)(double)) {
  using Limits = std::numeric_limits<float>;
  std::vector<float> inputs{0.0F, -0.0F, Limits::infinity(), -Limits::infinity()};
  for (std::uint64_t bits = 1; bits < (std::uint64_t{1} << 32U); bits += 100003) {
    inputs.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  }
  const auto results = ours({{static_cast<std::int64_t>(inputs.size())}, inputs}).to_vector();
  double worst = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const double wanted = exact(inputs[i]);
    const auto rounded = static_cast<float>(wanted);
    const bool same = std::isnan(wanted)
                          ? std::isnan(results[i])
                          : std::bit_cast<int>(rounded) == std::bit_cast<int>(results[i]);
    if (same) continue;
    if (!std::isfinite(rounded) || std::isnan(results[i]) || wanted == 0) return HUGE_VAL;
    const double ulp = std::nextafter(std::abs(rounded), Limits::infinity()) - std::abs(rounded);
    worst = std::max(worst, std::abs(results[i] - wanted) / ulp);
  }
  return worst;
}

}  // namespace

TEST_CASE("a tensor holds its values in row-major order") {
  const tt::Tensor<float> t({2, 3}, {1, 2, 3, 4, 5, 6});
  CHECK(t.strides() == tt::Shape{3, 1});
  CHECK(t.at({1, 2}) == 6);
  CHECK(t.at({-2, -1}) == 3);
  CHECK(tt::Tensor<float>({1}, {0}).item() == 0);
  CHECK(reinterpret_cast<std::uintptr_t>(t.data()) % 64 == 0);
  expect_values(tt::transpose(t, 0, 1), {3, 2}, {1, 4, 2, 5, 3, 6});
  expect_values(tt::Tensor<bool>({2}, {true, false}), {2}, {true, false});
  expect_values(tt::arange(5, 0, -2), {3}, {5, 3, 1});
  expect_values(tt::arange(0, 1, 0.25), {4}, {0, 0.25, 0.5, 0.75});
}

TEST_CASE("views share elements, and clones do not") {
  const tt::Tensor<float> t({2, 2}, {1, 2, 3, 4});
  const auto column = tt::select(t, 1, 1);
  const auto copy = t.clone();
  t.mutable_data()[3] = 9;
  expect_values(column, {2}, {2, 9});
  CHECK(copy.at({1, 1}) == 4);
  CHECK(t.contiguous().data() == t.data());
  CHECK(tt::reshape(t, {4}).data() == t.data());
  CHECK(tt::repeat(t, {1, 1}).data() != t.data());
  CHECK(tt::sum(tt::unsqueeze(t, 0), 0).data() != t.data());
}

TEST_CASE("from_blob borrows memory") {
  std::array<float, 6> buffer{1, 2, 3, 4, 5, 6};
  const auto columns = tt::from_blob(buffer.data(), {2, 3}, {1, 2});
  CHECK(columns.data() == buffer.data());
  buffer[2] = 7;
  expect_values(columns, {2, 3}, {1, 7, 5, 2, 4, 6});
  expect_values(tt::from_blob(buffer.data(), {2}, {3}), {2}, {1, 4});
  CHECK_REFUSES(tt::from_blob(static_cast<float*>(nullptr), {2}), "null");
  CHECK_REFUSES(tt::from_blob(buffer.data(), {2, 3}, tt::Shape{1}), "rank");
}

TEST_CASE("any chain of views reshapes to the same row-major elements") {
  tt::Generator generator(1);
  const auto below = [&](std::int64_t count) {
    return tt::randint(0, count, {}, generator).item();
  };
  for (int round = 0; round < 300; ++round) {
    auto t = tt::randn({1 + below(4), 1 + below(4), 1 + below(4), 1 + below(4)}, generator);
    t = tt::slice(tt::permute(t, tt::randperm(4, generator).to_vector()), below(4), 0, {},
                  1 + below(2));
    if (below(2) == 0) t = tt::expand(tt::narrow(t, 1, 0, 1), {-1, 2, -1, -1});
    std::vector<float> expected;
    for (std::int64_t i = 0; i < t.numel(); ++i) {
      const tt::Shape s = t.shape();
      expected.push_back(
          t.at({i / s[3] / s[2] / s[1], i / s[3] / s[2] % s[1], i / s[3] % s[2], i % s[3]}));
    }
    REQUIRE(t.to_vector() == expected);
    REQUIRE((t * 1).to_vector() == expected);
    REQUIRE(tt::reshape(t, {t.size(below(4)), 1, -1}).to_vector() == expected);
  }
}

TEST_CASE("element-wise results keep channels-last memory") {
  const auto images = tt::permute(tt::randn({2, 4, 5, 3}), {0, 3, 1, 2});
  CHECK(tt::relu(images).strides() == images.strides());
  CHECK((tt::ones({3, 1, 1}) * images).strides() == images.strides());
}

TEST_CASE("element counts pass 32 bits") {
  const auto logits = tt::expand(tt::ones({}), {64, 1024, 50257});
  CHECK(logits.numel() == 3'293'642'752);
  CHECK(tt::flatten(logits).at({3'293'642'751}) == 1);
}

TEST_CASE("bad shapes and indices are refused") {
  CHECK_REFUSES(tt::Tensor<float>({2, 2}, {1, 2, 3}), "needs 4 values, but 3");
  CHECK_REFUSES(tt::zeros({2, -1}), "negative");
  CHECK_REFUSES(tt::zeros({1LL << 40, 1LL << 40}), "too many elements");
  CHECK_REFUSES(tt::zeros({1, 1, 1, 1, 1, 1, 1, 1, 1}), "at most 8 dimensions");
  CHECK_REFUSES(tt::zeros({2}).item(), "2 elements");
  CHECK_REFUSES(tt::zeros({2, 3}).at({2, 0}), "out of range");
  CHECK_REFUSES(tt::zeros({2}).shape()[1], "no dimension 1");
  CHECK_REFUSES(tt::Tensor<float>().to_vector(), "undefined");
  CHECK_REFUSES(tt::arange(0, 5, 0), "steps of 0");
  CHECK_REFUSES(tt::randint(3, 3, {1}), "below");
}

TEST_CASE("tensors print readably") {
  CHECK(printed(tt::Tensor<float>({2, 2}, {1, -2.5, 30, 4})) ==
        "tensor([[ 1.0000, -2.5000],\n        [30.0000,  4.0000]])");
  CHECK(printed(tt::full<double>({}, 1e-7)) == "tensor(1.0000e-07, dtype=float64)");
  CHECK(printed(tt::zeros({0, 3})) == "tensor([], shape=[0, 3])");
  CHECK(printed(tt::arange(2000)) ==
        "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=[2000])");
  CHECK(printed(tt::relu(learnt({1}, {2})).named("h")) == "tensor([2.0000], name=h, op=relu)");
}

TEST_CASE("random numbers repeat, and have the right moments") {
  tt::manual_seed(7);
  const auto first = tt::randn({5}).to_vector();
  const tt::Generator saved = tt::default_generator();
  const auto second = tt::randn({5}).to_vector();
  CHECK(first != second);
  tt::default_generator() = saved;
  CHECK(tt::randn({5}).to_vector() == second);
  tt::manual_seed(7);
  CHECK(tt::randn({5}).to_vector() == first);
  tt::manual_seed(7);
  CHECK(tt::randn_like(tt::zeros({5})).to_vector() == first);
  CHECK(tt::rand_like(learnt({2, 1}, {3, 4})).shape() == tt::Shape{2, 1});

  // Five standard errors at 40,000 draws.
  const auto normal = tt::randn({40000});
  CHECK(std::abs(tt::mean(normal).item()) < 0.025);
  CHECK(std::abs(tt::mean(normal * normal).item() - 1) < 0.036);
  const auto uniform = tt::rand({40000});
  CHECK(std::abs(tt::mean(uniform).item() - 0.5) < 0.0073);
  CHECK((tt::min(uniform).item() >= 0 && tt::max(uniform).item() < 1));
  const auto dice = tt::randint(-2, 4, {600});
  CHECK((tt::min(dice).item() == -2 && tt::max(dice).item() == 3));
  auto order = tt::randperm(50).to_vector();
  CHECK(order != tt::arange(50).to_vector());
  std::sort(order.begin(), order.end());
  CHECK(order == tt::arange(50).to_vector());
}

TEST_CASE("a parallel loop covers each item once, and passes errors on") {
  const Settings settings;
  tt::set_num_threads(GENERATE(1, 2, 5));
  std::vector<int> visits(1001);
  detail::parallel_for(1001, 100'000, [&](std::int64_t begin, std::int64_t end) {
    detail::parallel_for(end - begin, 100'000, [&](std::int64_t first, std::int64_t last) {
      for (std::int64_t i = first; i < last; ++i) ++visits[static_cast<std::size_t>(begin + i)];
    });
  });
  CHECK(visits == std::vector<int>(1001, 1));
  CHECK_REFUSES(tt::gather(tt::zeros({3}), 0, tt::full<std::int64_t>({200'000}, 3)), "index 3");
  CHECK_REFUSES(tt::set_num_threads(0), "between 1 and");
}

TEST_CASE("vector maths is accurate, and IEEE at the edges") {
  const Settings settings;
  const auto isa = GENERATE(detail::Isa::portable, detail::Isa::avx2, detail::Isa::avx512);
  if (isa > detail::widest_isa()) return;
  detail::active_isa() = isa;
  CAPTURE(to_string(isa));
  CHECK(worst_ulps(tt::sqrt, [](double x) { return std::sqrt(x); }) == 0);
  CHECK(worst_ulps(tt::exp, [](double x) { return std::exp(x); }) < 2);
  CHECK(worst_ulps(tt::log, [](double x) { return std::log(x); }) < 3);
  CHECK(worst_ulps(tt::tanh, [](double x) { return std::tanh(x); }) < 3);
  CHECK(worst_ulps(tt::erf, [](double x) { return std::erf(x); }) < 4);
}

TEST_CASE("every tail of a vector is computed, and nothing past it") {
  const Settings settings;
  detail::active_isa() =
      std::min(detail::widest_isa(),
               GENERATE(detail::Isa::portable, detail::Isa::avx2, detail::Isa::avx512));
  for (std::int64_t count = 1; count <= 70; ++count) {
    const auto size = static_cast<std::size_t>(count);
    const auto ones = tt::ones({count});
    REQUIRE((ones * 2).to_vector() == std::vector<float>(size, 2));
    REQUIRE(tt::sum(ones).item() == static_cast<float>(count));
    REQUIRE(tt::max(-ones).item() == -1);
    REQUIRE(tt::sum(tt::ones({5, count}), 0).to_vector() == std::vector<float>(size, 5));
    REQUIRE(tt::matmul(ones, ones).item() == static_cast<float>(count));
    REQUIRE(tt::matmul(tt::ones({7, 3}), tt::ones({3, count})).to_vector() ==
            std::vector<float>(7 * size, 3));
  }
}

namespace {

/// Goes forward one second each time it is read.
struct SteppingClock {
  using time_point = std::chrono::steady_clock::time_point;
  static time_point now() {
    static time_point time;
    return time += std::chrono::seconds(1);
  }
};

}  // namespace

TEST_CASE("the profiler counts each op once, with the ops that it calls") {
  const auto x = learnt({2, 2}, {1, 2, 3, 4});
  tt::optim::SGD<float> optimizer({x});
  tt::Profiler<SteppingClock> profiler;
  tt::mean(tt::matmul(tt::matmul(x, x), x)).backward();
  optimizer.step();
  std::string summary;
  for (const tt::ProfileRow& row : profiler.rows()) {
    summary += detail::text(row.op, ' ', row.phase, ' ', row.calls, ' ', row.seconds, "; ");
  }
  CHECK(summary ==
        "matmul forward 2 2; matmul backward 2 2; mean forward 1 1; mean backward 1 1; "
        "leaf backward 1 1; optimizer step 1 1; ");
  CHECK_THAT(printed(profiler), Catch::Matchers::ContainsSubstring("25.0%   2000.000"));
  profiler.reset();
  CHECK(profiler.rows().empty());
}

TEST_CASE("kernels read and write memory that is not aligned for a vector") {
  const auto row = tt::narrow(tt::arange<float>(101), 0, 1, 100);
  const auto matrix = tt::reshape(row, {10, 10});
  CHECK((row + row).at({99}) == 200);
  CHECK(tt::sum(row).item() == 5050);
  CHECK(tt::linear(tt::ones({2, 10}), matrix).at({1, 9}) == 955);
  CHECK(tt::matmul(tt::ones({2, 10}), matrix).at({1, 9}) == 550);
}
