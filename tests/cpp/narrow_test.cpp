// What is particular to the narrow element types. narrow_oracle.py compares their ops with PyTorch.
#include <cstdint>
#include <limits>
#include <sstream>
#include <vector>

#include "expect.hpp"
#include "scratch_folder.hpp"

namespace tt = tinytensor;
using tt::bfloat16;
using tt::half;
using Bytes = tt::Tensor<std::uint8_t>;

static_assert(std::numeric_limits<half>::max() == 65504 &&
              std::numeric_limits<half>::min() == 0x1p-14);
static_assert(std::numeric_limits<bfloat16>::epsilon() == 0x1p-7 && bfloat16(257) == 256);
static_assert(std::same_as<decltype(Bytes() * 2), Bytes>);
static_assert(std::same_as<decltype(Bytes() * 0.5), tt::Tensor<float>>);
static_assert(std::same_as<decltype(Bytes() * tt::Tensor<bool>()), Bytes>);
static_assert(std::same_as<decltype(Bytes() / tt::Tensor<half>()), tt::Tensor<half>>);
static_assert(std::same_as<decltype(tt::Tensor<int>() + Bytes()), tt::Tensor<int>>);
static_assert(std::same_as<decltype(Bytes() - tt::Tensor<int>()), tt::Tensor<int>>);
static_assert(
    std::same_as<decltype(tt::Tensor<std::int64_t>() + Bytes()), tt::Tensor<std::int64_t>>);

TEST_CASE("narrow tensors print, and take only numbers that they can hold") {
  std::ostringstream out;
  out << tt::tensor<half>({0.1, -2.0}) << tt::tensor<std::int8_t>({-128, 7});
  CHECK(out.str() == "tensor([ 0.1000, -2.0000], dtype=float16)tensor([-128,    7], dtype=int8)");
  CHECK_THROWS_WITH(tt::full<std::uint8_t>({}, 256), "full: a uint8 tensor cannot hold 256");
  CHECK((tt::full<std::uint8_t>({}, 200) + 100).item() == 44);
}

TEST_CASE("a number is rounded to be compared, but not for arithmetic") {
  CHECK((tt::full<bfloat16>({}, 0.1) == 0.1).item());
  CHECK((tt::full<half>({}, 0x1p-10) * 0x1p20).item() == 1024);
}

TEST_CASE("views of narrow elements write through") {
  std::vector<bfloat16> memory{1, 2, 3, 4, 5, 6};
  const auto x = tt::from_blob(memory.data(), {2, 3});
  x.transpose(0, 1)[1] = 9;
  x[x > 8] = x[0][0].item();
  tt::diagonal(x) += 10;
  x[{1, tt::tensor({2, 0})}] = tt::tensor<bfloat16>({7, 8});
  CHECK(memory == std::vector<bfloat16>{11, 1, 3, 8, 11, 7});
}

TEST_CASE("a product in blocks gives what the whole would") {
  // Small whole numbers sum exactly in any order.
  const auto draw = [](const tt::Shape& shape) {
    return tt::cast<half>(tt::randint(-3, 4, shape));
  };
  const auto wide = [](const auto& x) { return tt::cast<float>(x); };
  const auto weight = draw({1100, 130});
  const auto bias = draw({1100});
  const auto x = draw({2, 1, 130});
  CHECK(
      tt::equal(wide(tt::linear(x, weight, bias)), tt::linear(wide(x), wide(weight), wide(bias))));
  const auto same = [&](const auto& a, const auto& b) {
    return tt::equal(wide(tt::matmul(a, b)), tt::matmul(wide(a), wide(b)));
  };
  CHECK(same(x, weight.t().contiguous()));
  CHECK(same(x[0][0], weight.t()));
  CHECK(same(weight, x[0][0]));
  CHECK(same(weight, x.mT()));
}

TEST_CASE("gradients of 16-bit values can be differentiated again") {
  const tt::Variable<bfloat16> x(tt::tensor<bfloat16>({0, 0}), true);
  const auto first = tt::grad(tt::sum(tt::exp(x * 3)), x, {.create_graph = true})[0];
  CHECK(tt::grad(first.sum(), x)[0].to_vector() == std::vector<bfloat16>{9, 9});
  // The probabilities are (1/2, 1/2), so the Hessian's first row is (1/4, -1/4).
  const auto loss = tt::cross_entropy(x.unsqueeze(0), tt::tensor({0}));
  const auto slope = tt::grad(loss, x, {.create_graph = true})[0];
  CHECK(tt::grad(slope[0], x)[0].to_vector() == std::vector<bfloat16>{0.25, -0.25});
}

TEST_CASE_METHOD(ScratchFolder, "a narrow module's file loads as it is, and into a float module") {
  const tt::nn::MultiheadAttention<bfloat16> saved(8, 2);
  tt::save_safetensors(path / "narrow.safetensors", saved.state_dict());
  const tt::StateDict state = tt::load_safetensors(path / "narrow.safetensors");
  CHECK(state.dtype("in_proj_weight") == "bfloat16");
  tt::nn::MultiheadAttention<bfloat16> narrow(8, 2);
  tt::nn::MultiheadAttention<float> wide(8, 2);
  narrow.load_state_dict(state);
  wide.load_state_dict(state);
  CHECK(tt::equal(tt::cast<float>(saved.in_proj_weight), wide.in_proj_weight));
  CHECK(tt::equal(state.get<float>("in_proj_weight"), wide.in_proj_weight));
  const auto x = tt::randn<bfloat16>({3, 8});
  CHECK(tt::equal(narrow(x, x, x).output, saved(x, x, x).output));
  const tt::StateDict bytes{{"x", tt::full<std::int8_t>({}, -5)}};
  CHECK(bytes.get<std::int64_t>("x").item() == -5);
}

TEST_CASE("batch norm updates narrow running statistics") {
  const tt::nn::BatchNorm1d<half> norm(1);
  norm(tt::tensor<half>({{4}, {6}}));
  CHECK(norm.running_mean.item() == 0.5);
  CHECK(norm.running_var.item() == half(1.1));
}
