// Lists a set of faulty and correct decoder kernels, and writes the PyTorch test of any of them.
// build: optimized
#include <algorithm>
#include <charconv>
#include <exception>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "attention.hpp"
#include "gated.hpp"
#include "mixers.hpp"
#include "norms.hpp"
#include "quantised.hpp"
#include "rotary.hpp"
#include "softmax.hpp"

namespace held_out {
namespace {

Cases all_cases() {
  Cases all;
  for (const auto family : {norms::cases, rotary::cases, attention::cases, softmax::cases,
                            gated::cases, quantised::cases, mixers::cases}) {
    for (Case& entry : family()) all.push_back(std::move(entry));
  }
  return all;
}

int list() {
  for (const Case& entry : all_cases()) {
    std::cout << entry.name << '\t';
    if (!entry.cause.empty()) {
      std::cout << entry.op.name << '\t' << entry.phase << '\t' << entry.cause;
    }
    std::cout << '\n';
  }
  return 0;
}

int write(const std::string& name, std::uint64_t seed, const std::string& folder) {
  const Cases all = all_cases();
  const auto entry = std::ranges::find(all, name, &Case::name);
  if (entry == all.end()) {
    std::cerr << "there is no graph named " << name << '\n';
    return 2;
  }
  tt::manual_seed(seed);
  tt::generate_test(entry->run(), {.path = folder + "/" + name + ".py"});
  return 0;
}

std::optional<std::uint64_t> parse_seed(const std::string& text) {
  std::uint64_t seed = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, seed);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return seed;
}

}  // namespace
}  // namespace held_out

int main(int count, char** arguments) try {
  const std::vector<std::string> words(arguments + 1, arguments + count);
  if (words.size() == 1 && words[0] == "list") return held_out::list();
  if (words.size() == 4 && words[0] == "write") {
    const auto seed = held_out::parse_seed(words[2]);
    if (seed) return held_out::write(words[1], *seed, words[3]);
  }
  std::cerr << "usage: " << arguments[0] << " list | write NAME SEED FOLDER\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
