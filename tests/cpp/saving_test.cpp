// Tied weights in files, saves that must be refused, and what killed saves leave behind.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <list>
#include <set>
#include <string>
#include <tinytensor.hpp>

#include "expect.hpp"
#include "scratch_folder.hpp"
#include "tinytensor/io/atomic_file.hpp"

namespace tt = tinytensor;
namespace fs = std::filesystem;

namespace {

using Names = std::set<std::string>;

struct Tied : tt::nn::Module<float> {
  tt::Variable<float> table = register_parameter("table", tt::zeros({2}));
  tt::Variable<float> head = register_parameter("head", table);
};

Names files_in(const ScratchFolder& folder) {
  Names names;
  for (const auto& entry : fs::directory_iterator(folder.path)) {
    names.insert(entry.path().filename());
  }
  return names;
}

/// A process begins that many saves at once, and is killed.
void kill_saves(const fs::path& path, int count) {
  const pid_t child = fork();
  if (child == 0) {
    std::list<tt::detail::AtomicFile> files;
    for (int i = 0; i < count; ++i) files.emplace_back(path).write("half");
    std::raise(SIGKILL);
  }
  REQUIRE(waitpid(child, nullptr, 0) == child);
}

}  // namespace

TEST_CASE("A tied weight loads from any one of its names, but not from two that differ") {
  const Tied model;
  model.load_state_dict({{"table", tt::full({2}, 1)}});
  expect_values(model.head, {2}, {1, 1});
  CHECK(
      model.load_state_dict({{"head", tt::full({2}, 2)}}, {.strict = false}).missing_keys.empty());
  expect_values(model.table, {2}, {2, 2});

  const tt::StateDict two{{"table", tt::full({2}, 3)}, {"head", tt::Tensor<float>({2}, {3, 4})}};
  CHECK_REFUSES(model.load_state_dict(two), "\"head\" is tied to \"table\"");
  CHECK_REFUSES(model.load_state_dict(two, {.strict = false}), "is tied");
  CHECK_REFUSES(model.load_state_dict({}), "\"head\" is missing");
  expect_values(model.table, {2}, {2, 2});

  model.load_state_dict({{"table", tt::full({2}, NAN)}, {"head", tt::full({2}, NAN)}});
  CHECK(std::isnan(model.head.at({1})));
}

TEST_CASE("A clone of a state does not follow the model") {
  const Tied model;
  const tt::StateDict best = model.state_dict().clone();
  model.load_state_dict({{"table", tt::ones({2})}});
  model.load_state_dict(best);
  expect_values(model.head, {2}, {0, 0});
}

TEST_CASE("A read-only file is not replaced, even through a link") {
  const ScratchFolder folder;
  const fs::path path = folder.write("best", "precious");
  fs::permissions(path, fs::perms::owner_read);
  fs::create_symlink(path, folder.path / "link");
  CHECK_REFUSES(tt::save_safetensors(path, {}), "best\": it is read-only");
  CHECK_REFUSES(tt::save_checkpoint(folder.path / "link"), "read-only");
  CHECK(folder.read("best") == "precious");
  CHECK(files_in(folder) == Names{"best", "link"});
}

TEST_CASE("A header that the reader would refuse is not written") {
  const ScratchFolder folder;
  const fs::path path = folder.write("file", "earlier");
  tt::StateDict state;
  // JSON spells each of these in six bytes.
  state.metadata["notes"].assign(17'000'000, '\1');
  CHECK_REFUSES(tt::save_safetensors(path, state), "more than 100000000");
  CHECK(folder.read("file") == "earlier");
  CHECK(files_in(folder) == Names{"file"});
}

TEST_CASE("A save removes what killed saves left, and nothing else") {
  const ScratchFolder folder;
  const fs::path path = folder.path / "run";
  Names kept{"run.partial", "run.2024-10.partial", "run.tinytensor-0.partial.txt"};
  for (const std::string& name : kept) folder.write(name, "mine");
  fs::create_symlink("run.partial", folder.path / "run.tinytensor-2.partial");
  kept.insert("run.tinytensor-2.partial");

  tt::detail::AtomicFile live(path);
  live.write("slow");
  live.finish();
  for (int i = 0; i < 25; ++i) kill_saves(path, 1);
  CHECK(files_in(folder).size() == kept.size() + 2);
  kill_saves(path, 70);
  CHECK(files_in(folder).size() == kept.size() + 71);

  tt::save_safetensors(path, {});
  kept.insert("run");
  CHECK(files_in(folder).size() == kept.size() + 1);
  live.commit();
  CHECK(files_in(folder) == kept);
  CHECK(folder.read("run") == "slow");
  CHECK(folder.read("run.partial") == "mine");
}
