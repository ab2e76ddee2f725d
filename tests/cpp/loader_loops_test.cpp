// Loops over a loader that are left early, nested, or outlive it.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <tinytensor/data/loader.hpp>
#include <utility>
#include <vector>

#include "expect.hpp"

namespace tt = tinytensor;

namespace {

using Loader = tt::data::DataLoader<std::int64_t>;
using Rows = std::vector<std::int64_t>;

Loader shuffled() { return Loader({.batch_size = 4, .shuffle = true, .seed = 1}, tt::arange(20)); }

/// The rows of one range-for, which is left after `most` batches.
Rows loop(Loader& loader, int most = -1) {
  Rows seen;
  for (const auto& [batch] : loader) {
    for (const std::int64_t row : batch.to_vector()) seen.push_back(row);
    if (--most == 0) break;
  }
  return seen;
}

bool is_whole(Rows rows) {
  std::sort(rows.begin(), rows.end());
  return rows == tt::arange(20).to_vector();
}

}  // namespace

TEST_CASE("After a break, the next loop is a whole epoch in a new order") {
  Loader loader = shuffled();
  const Rows first = loop(loader, 2);
  CHECK(loop(loader, 2) != first);
  CHECK(is_whole(loop(loader)));
  CHECK(loader.epoch() == 1);

  Loader plain({.batch_size = 4}, tt::arange(20));
  loop(plain, 1);
  CHECK(loop(plain) == tt::arange(20).to_vector());
}

TEST_CASE("A state that was taken after a break resumes within the epoch, once") {
  Loader loader = shuffled();
  loop(loader, 1);
  Rows seen = loop(loader, 2);
  Loader resumed = shuffled();
  loop(resumed, 3);
  resumed.load_state(loader.state());
  for (const std::int64_t row : loop(resumed)) seen.push_back(row);
  CHECK(is_whole(seen));

  resumed.load_state(loader.state());
  loop(resumed, 1);
  CHECK(is_whole(loop(resumed)));
}

TEST_CASE("A loop inside another over the same loader takes nothing from it") {
  Loader loader = shuffled();
  Rows outer;
  for (const auto& [batch] : loader) {
    for (const std::int64_t row : batch.to_vector()) outer.push_back(row);
    CHECK(is_whole(loop(loader)));
  }
  CHECK(is_whole(outer));
  CHECK(loader.epoch() == 1);
}

TEST_CASE("An iterator follows a loader that is moved, and outlives it") {
  Loader loader = shuffled();
  auto at = loader.begin();
  auto moved = std::make_unique<Loader>(std::move(loader));
  // NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  CHECK_REFUSES(loader.next(), "moved from");
  CHECK_REFUSES(loader.begin(), "moved from");
  // NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  Loader copy = *moved;
  ++at;
  CHECK(moved->state().back() == 8);
  CHECK(std::get<0>(copy.next()).to_vector() == std::get<0>(*at).to_vector());
  moved.reset();
  int left = 0;
  while (++at != std::default_sentinel) ++left;
  CHECK(left == 3);
}
