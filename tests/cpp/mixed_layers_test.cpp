// What tests/ports cannot show of the parts that it uses: who shares what, and what is refused.
#include <cmath>
#include <cstdint>
#include <sstream>
#include <string>
#include <tinytensor.hpp>
#include <type_traits>
#include <vector>

#include "expect.hpp"

namespace tt = tinytensor;
namespace nn = tt::nn;
namespace rnn = nn::utils::rnn;

namespace {

using Tensor = tt::Tensor<float>;
using Variable = tt::Variable<float>;
using Linear = nn::Linear<float>;
using Names = std::vector<std::string>;

struct Bypass : nn::Module<> {
  nn::AnyModule<> path = register_module("path", nn::AnyModule(Linear(2, 3)));
  Variable operator()(const Variable& x) const { return path(x); }
};

struct Doubled : nn::Module<> {
  Variable twice;
  explicit Doubled(const Variable& x) : twice(register_buffer("twice", x * 2)) {}
};

}  // namespace

TEST_CASE("An AnyModule stands for the module inside it") {
  const Bypass net;
  CHECK(net.state_dict().names() == Names{"path.weight", "path.bias"});
  Linear* const inside = net.path.as<Linear>();
  REQUIRE(inside != nullptr);
  CHECK((inside->in_features() == 2 && inside->out_features() == 3));
  CHECK(net.path.as<nn::Identity<>>() == nullptr);
  CHECK((&net.children()[0] == inside && &net.path.modules()[0] == inside));
  net.apply([](Linear& layer) { nn::init::ones_(layer.weight); });
  net.path.apply([](Linear& layer) { nn::init::constant_(layer.bias, 5); });
  net.path.register_forward_hook([](auto&, auto&, auto& output) { return -output; });
  expect_values(net(tt::ones({2})), {3}, {-7, -7, -7});
  net.eval();
  CHECK_FALSE(inside->is_training());
  std::ostringstream summary;
  summary << net << net.path;
  CHECK(summary.str().find("(path): Linear(2, 3)") != std::string::npos);
  CHECK(summary.str().find("AnyModule") == std::string::npos);
  CHECK_FALSE(nn::AnyModule(net).runs_hooks());
}

TEST_CASE("Assigning to an AnyModule changes the class in every copy of its parent") {
  Bypass net;
  const nn::Sequential<> outer{net};
  net.path = nn::Identity();
  CHECK(outer.parameters().empty());
  expect_values(outer(tt::ones({2})), {2}, {1, 1});

  const nn::ModuleList<nn::AnyModule<>> list{nn::ReLU(), nn::ReLU(), Linear(1, 1)};
  list[-2] = Linear(1, 2, {.bias = false});
  list[2].as<Linear>()->bias = {};
  CHECK(list.state_dict().names() == Names{"1.weight", "2.weight"});
  CHECK_REFUSES(list[-4], "index -4 is out of range for 3");
}

TEST_CASE("The layers of a Sequential can be called one by one") {
  const Tensor table({2, 1}, {3, -4});
  const nn::Sequential<> net{nn::Embedding<>::from_pretrained(table),
                             [](const Variable& x) { return x + 1; }, nn::AnyModule(nn::ReLU())};
  expect_values(net[0](tt::arange(2)), {2, 1}, {3, -4});
  expect_values(net[1](table), {2, 1}, {4, -3});
  expect_values(net[-1](table), {2, 1}, {3, 0});
  std::vector<bool> found;
  for (const auto& layer : net) found.push_back(layer.as<nn::ReLU<>>() != nullptr);
  CHECK(found == std::vector{false, false, true});
  CHECK_REFUSES(net[0](table), "layer 0 takes int64 indices");
  CHECK_REFUSES(net[1](tt::arange(2)), "layer 1 does not take int64 indices");
  CHECK_REFUSES(net[3], "index 3 is out of range for 3");
  static_assert(!std::is_assignable_v<decltype(net[0]), decltype(net[1])>);
}

TEST_CASE("Pretrained embeddings are frozen unless asked, and keep their padding row") {
  const Tensor table({2, 1}, {3, -4});
  CHECK_FALSE(nn::Embedding<>::from_pretrained(table).weight.requires_grad());
  const auto layer = nn::Embedding<>::from_pretrained(table, false, {.padding_idx = 1});
  layer(tt::arange(2)).sum().backward();
  expect_values(layer.weight, {2, 1}, {3, -4});
  expect_values(layer.weight.grad(), {2, 1}, {1, 0});
  CHECK_REFUSES(nn::Embedding<>::from_pretrained(tt::ones({2})), "must be a matrix");
}

TEST_CASE("A buffer can be computed from a Variable that needs no gradient") {
  expect_values(Doubled(tt::ones({1})).state_dict().get("twice"), {1}, {2});
  CHECK_REFUSES(Doubled(learnt({1}, {1})), "would lose its gradient");
}

TEST_CASE("Packing refuses lengths that do not fit") {
  const Tensor x = tt::zeros({3, 2, 1});
  CHECK_REFUSES(rnn::pack_padded_sequence(x, {1, 2}), "enforce_sorted = false");
  CHECK_REFUSES(rnn::pack_padded_sequence(x, {4, 1}), "the length 4 is not from 1 to 3");
  CHECK_REFUSES(rnn::pack_padded_sequence(x, {1, 0}), "the length 0 is not from 1 to 3");
  CHECK_REFUSES(rnn::pack_padded_sequence(x, {1, 1, 1}), "2 sequences, and there are 3 lengths");
  auto packed = rnn::pack_padded_sequence(x, {1, 3}, {.enforce_sorted = false});
  expect_values(packed.batch_sizes, {3}, {2, 1, 1});
  expect_values(rnn::pad_packed_sequence(packed).lengths, {2}, {1, 3});
  CHECK_REFUSES(rnn::pad_packed_sequence(packed, {.total_length = 2}), "a sequence has 3 steps");
  CHECK_REFUSES(nn::GRU(2, 1)(packed), "2 features");
  const nn::GRU gru(1, 1);
  gru.register_forward_hook([](auto&, auto&, auto& output) { return output * 0 + 2; });
  expect_values(gru(packed).output.data, {4, 1}, {2, 2, 2, 2});
  packed.batch_sizes = tt::tensor({1, 3});
  CHECK_REFUSES(gru(packed), "never rise");
  packed.batch_sizes = tt::tensor({2, 1});
  CHECK_REFUSES(gru(packed), "do not add up to the 4 rows");
}

TEST_CASE("unpack, clip, bernoulli_, and integers in a mask") {
  CHECK_REFUSES(tt::unpack<3>(tt::Shape{2, 3}), "expected 3 values, but there are 2");
  Tensor x({3}, {-2, 0, 2});
  expect_values(x.clip({}, 1), {3}, {-2, 0, 1});
  expect_values(tt::clip(x, -x), {3}, {2, 0, 2});
  expect_values(x.clip_(-1, 1), {3}, {-1, 0, 1});

  tt::Generator generator(1);
  const Tensor drawn = x.new_empty(10'000).bernoulli_(0.2, generator);
  CHECK(drawn.equal(drawn * drawn));
  CHECK(std::abs(drawn.mean().item() - 0.2) < 0.02);  // five standard deviations
  CHECK_REFUSES(x.bernoulli_(1.5), "not from 0 to 1");

  const auto mask = tt::empty<bool>({3}).bernoulli_(0);
  mask[0] = 1;
  mask.narrow(0, 2, 1).fill_(1);
  expect_values(mask, {3}, {true, false, true});
}
