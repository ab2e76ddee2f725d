// State dicts, damaged safetensors files, and checkpoints that do not fit.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdint>
#include <string>
#include <tinytensor.hpp>
#include <tinytensor/data/loader.hpp>
#include <vector>

#include "scratch_folder.hpp"

namespace tt = tinytensor;
using Catch::Matchers::ContainsSubstring;

namespace {

using Names = std::vector<std::string>;

std::string eight_bytes(std::uint64_t number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string file_of(const std::string& header, const std::string& data = "") {
  return eight_bytes(header.size()) + header + data;
}

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets,
                  const std::string& dtype = "U8") {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + '}';
}

/// All that a checkpoint holds, with something of each kind.
struct Run {
  explicit Run(std::int64_t outputs, std::int64_t rows = 5)
      : model(2, outputs), loader({.batch_size = 2, .shuffle = true}, tt::randn({rows, 2})) {}

  void advance() {
    optimizer.zero_grad();
    tt::sum(model(std::get<0>(loader.next()))).backward();
    optimizer.step();
    schedule.step();
    average = tt::rand({3}, generator);
    best = average.at({0});
    ++step;
  }

  void save(const std::filesystem::path& path) const {
    tt::save_checkpoint(path, model, target, optimizer, schedule, loader, generator, average, best,
                        step);
  }

  void load(const std::filesystem::path& path) {
    tt::load_checkpoint(path, model, target, optimizer, schedule, loader, generator, average, best,
                        step);
  }

  [[nodiscard]] std::string bytes() const {
    const ScratchFolder folder;
    save(folder.path / "run");
    return folder.read("run");
  }

  tt::nn::Linear<float> model;
  tt::nn::Linear<float> target{1, 1};
  tt::optim::SGD<float> optimizer{model.parameters(), {.momentum = 0.9}};
  tt::optim::StepLR<float> schedule{optimizer, {.step_size = 1}};
  tt::data::DataLoader<float> loader;
  tt::Generator generator{~std::uint64_t{0}};
  tt::Tensor<float> average = tt::zeros({3});
  float best = 0;
  int step = 0;
};

}  // namespace

TEST_CASE("A StateDict keeps its order, and converts only between float and double") {
  tt::StateDict state{{"b", tt::full({2}, 0.5)}, {"a.x", tt::arange(3)}};
  state.set("b", tt::full({1}, 0.25));
  CHECK(state.names() == Names{"b", "a.x"});
  CHECK(state.get<double>("b").item() == 0.25);
  CHECK(state.under("a.").names() == Names{"x"});
  state.update(state, "again.");
  CHECK(state.names() == Names{"b", "a.x", "again.b", "again.a.x"});
  CHECK_THROWS_WITH(state.get<float>("a.x"), ContainsSubstring("holds int64"));
  CHECK_THROWS_WITH(state.get<float>("c"), ContainsSubstring("\"c\""));
  CHECK_THROWS_WITH(state.set("c", tt::Tensor<float>()), ContainsSubstring("undefined"));
  CHECK_THROWS_WITH((tt::StateDict{{"a", tt::ones({})}, {"a", tt::ones({})}}),
                    ContainsSubstring("twice"));
}

TEST_CASE("Views are saved in row-major order, and names that a file cannot hold are refused") {
  const ScratchFolder folder;
  const std::string path = folder.path / "new/folder/y.safetensors";
  tt::save_safetensors(path, {{"y", tt::transpose(tt::Tensor<float>({2, 2}, {1, 2, 3, 4}), 0, 1)}});
  CHECK_THROWS_WITH(tt::save_safetensors(path, {{"\xff", tt::ones({})}}),
                    ContainsSubstring("UTF-8"));
  CHECK_THROWS_AS(tt::save_safetensors(path, {{"__metadata__", tt::ones({})}}), tt::Error);
  CHECK(tt::load_safetensors(path).get<float>("y").to_vector() == std::vector<float>{1, 3, 2, 4});
}

TEST_CASE("A header may be any JSON that means the same") {
  const ScratchFolder folder;
  std::string header =
      "\r\n{ \"__metadata__\" : null,\t" +
      entry(R"(\u0041\u00e9\u20AC\ud83d\ude00\/\n)", "[ 2 ]", "[1 , 3]") +
      R"(, "flag": {"data_offsets": [0, 1], "more": [{"a": -1.5e3}, true, "]"], "shape": [],)" +
      R"( "dtype": "BOOL"}})";
  // This length starts with the same two bytes as a pickle.
  header.resize(0x280, ' ');
  const auto state = tt::load_safetensors(folder.write("file", file_of(header, "\7\5\xff")));
  CHECK(state.names() == Names{"Aé€😀/\n", "flag"});
  CHECK(state.get<std::int64_t>("Aé€😀/\n").to_vector() == std::vector<std::int64_t>{5, 255});
  CHECK(state.get<bool>("flag").item());
  CHECK(tt::load_safetensors(folder.write("empty", file_of("{}"))).names().empty());
}

TEST_CASE("A damaged safetensors file is refused, with its name and the reason") {
  const auto of = [](const std::string& entries, const std::string& data = "") {
    return file_of('{' + entries + '}', data);
  };
  const std::string two = entry("a", "[2]", "[0,2]");
  const std::vector<std::pair<std::string, std::string>> files{
      {"", "only 0 bytes"},
      {eight_bytes(~std::uint64_t{0}) + "{}", "the limit is 100000000"},
      {eight_bytes(99'000'000) + "{}", "truncated"},
      {of(two, "x"), "truncated"},
      {of(two, "xyz"), "too long"},
      {of(two + ',' + entry("b", "[2]", "[1,3]"), "xyz"), "overlaps"},
      {of(entry("a", "[2]", "[1,3]"), "xyz"), "gap"},
      {of(two + ',' + entry("a", "[1]", "[2,3]"), "xyz"), "twice"},
      {of(entry("a", "[2]", "[2,0]"), "xy"), "takes 2 bytes"},
      {of(entry("a", "[1000000000000]", "[0,1000000000000]")), "truncated"},
      {of(entry("a", "[4294967296,4294967296]", "[0,0]")), "too many elements"},
      {of(entry("a", "[0,4294967296,4294967296]", "[0,0]")), "too many elements"},
      {of(entry("a", "[99999999999999999999]", "[0,0]")), "below 2^63"},
      {of(entry("a", "[-1]", "[0,0]")), "not negative"},
      {of(entry("a", "[1.5]", "[0,1]"), "x"), "expected ']'"},
      {of(entry("a", "[1,1,1,1,1,1,1,1,1]", "[0,1]"), "x"), "at most 8 dimensions"},
      {of(entry("a", "[1]", "[0,1,1]"), "x"), "two data_offsets"},
      {of(entry("a", "[1]", "[0,1]", "F4"), "x"), "\"F4\" is not supported"},
      {of(R"("a":{})"), "needs a dtype"},
      {of(R"("a":{"more":)" + std::string(100'000, '[')), "nested"},
      {of(R"("__metadata__":{"a":1})"), "expected '\"'"},
      {of(entry("\xff", "[0]", "[0,0]")), "UTF-8"},
      {of(entry(R"(\ud83d)", "[0]", "[0,0]")), "surrogate"},
      {of(entry(R"(\ude00)", "[0]", "[0,0]")), "UTF-8"},
      {of(entry(R"(\q)", "[0]", "[0,0]")), "escape"},
      {file_of("{} x"), "expected the end"},
      {"version https://git-lfs", "git lfs pull"},
      {"<!DOCTYPE html>", "web page"},
      {"\x1f\x8b\x08\x08 packed", "gunzip"}};
  const ScratchFolder folder;
  for (const auto& [bytes, reason] : files) {
    CHECK_THROWS_WITH(tt::load_safetensors(folder.write("bad", bytes)),
                      ContainsSubstring("bad\": ") && ContainsSubstring(reason));
  }
  CHECK_THROWS_WITH(tt::load_safetensors(folder.path / "none"), ContainsSubstring("No such file"));
  CHECK_THROWS_WITH(tt::load_safetensors(folder.path), ContainsSubstring("directory"));

  const std::string whole = of(two, "xy");
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CHECK_THROWS_AS(tt::load_safetensors(folder.write("cut", whole.substr(0, size))), tt::Error);
    if (size + 3 > two.size()) continue;
    CHECK_THROWS_AS(tt::load_safetensors(folder.write("cut", file_of('{' + two.substr(0, size)))),
                    tt::Error);
  }
}

TEST_CASE("A checkpoint restores every kind of part") {
  const ScratchFolder folder;
  Run first(3);
  first.advance();
  first.save(folder.path / "run");
  first.advance();
  const std::string expected = first.bytes();

  Run second(3);
  std::swap(second.loader, first.loader);
  second.load(folder.path / "run");
  CHECK(second.bytes() == folder.read("run"));
  second.advance();
  CHECK(second.bytes() == expected);
}

TEST_CASE("A checkpoint that does not fit lists every problem and changes nothing") {
  const ScratchFolder folder;
  const auto path = folder.path / "run";
  Run saved(3);
  saved.advance();
  saved.save(path);

  Run other(4, 6);
  const std::string before = other.bytes();
  CHECK_THROWS_WITH(other.load(path),
                    ContainsSubstring("\"model.weight\" is float32 [3, 2], but float32 [4, 2]") &&
                        ContainsSubstring("model.bias") &&
                        ContainsSubstring("optimizer.state.1.momentum_buffer") &&
                        ContainsSubstring("the state is for 5 rows"));
  CHECK(other.bytes() == before);

  tt::optim::Adam<float> adam(saved.model.parameters());
  CHECK_THROWS_WITH(tt::load_checkpoint(path, saved.model, adam),
                    ContainsSubstring("\"optimizer.state.0.exp_avg\" is missing") &&
                        ContainsSubstring("\"schedule.last_epoch\" is unexpected"));

  const auto refuses = [&](const tt::StateDict& changes, const std::string& version,
                           const std::string& reason) {
    tt::StateDict changed = tt::load_safetensors(path);
    changed.update(changes);
    changed.metadata = {{version.empty() ? "other" : "tinytensor_checkpoint", version}};
    tt::save_safetensors(folder.path / "changed", changed);
    CHECK_THROWS_WITH(saved.load(folder.path / "changed"), ContainsSubstring(reason));
  };
  refuses({}, "2", "version 2");
  refuses({}, "", "not a checkpoint");
  refuses({{"optimizer.state.0.step", tt::full<std::int64_t>({}, -1)}}, "1", "not a count");
  refuses({{"optimizer.param_groups.0.lr", tt::full({}, NAN)}}, "1", "at least 0");
  refuses({{"number2.value", tt::full<std::int64_t>({}, 1e12)}}, "1", "cannot hold");
}
