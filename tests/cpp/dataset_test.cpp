// Data sets that are read lazily, the loader's workers, and the random transforms.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <set>
#include <thread>
#include <tinytensor/data/loader.hpp>
#include <tinytensor/data/transforms.hpp>

#include "expect.hpp"

namespace tt = tinytensor;
namespace transforms = tt::data::transforms;

namespace {

/// Sample i is a random number, and i.
struct Noisy : tt::data::Dataset<double, std::int64_t> {
  std::int64_t count = 10;
  std::int64_t damaged = -1;
  std::int64_t longer = -1;
  std::shared_ptr<std::atomic<int>> reads = std::make_shared<std::atomic<int>>();

  std::int64_t size() const override { return count; }
  Sample get(std::int64_t index) const override {
    ++*reads;
    if (index == damaged) throw tt::Error("damaged sample");
    return {tt::rand<double>({index == longer ? 2 : 1}), tt::full<std::int64_t>({}, index)};
  }
};

using NoisyLoader = tt::data::DataLoader<double, std::int64_t>;
using Seen = std::vector<std::pair<std::int64_t, double>>;

void note(Seen& seen, const NoisyLoader::Batch& batch) {
  const auto& [noise, index] = batch;
  for (int i = 0; i < index.size(0); ++i) seen.emplace_back(index.at({i}), noise.at({i, 0}));
}

Seen epoch_of(NoisyLoader& loader) {
  Seen seen;
  for (const auto& batch : loader) note(seen, batch);
  return seen;
}

bool soon(const auto& condition) {
  for (int i = 0; i < 30'000 && !condition(); ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return condition();
}

}  // namespace

TEST_CASE("A data set's order and random numbers do not depend on the number of workers") {
  const auto history = [](int workers) {
    tt::manual_seed(3);
    tt::data::DataLoader loader({.batch_size = 3, .shuffle = true, .num_workers = workers},
                                Noisy());
    Seen seen = epoch_of(loader);
    const auto state = loader.state();
    for (const auto& batch : loader) {
      note(seen, batch);
      break;
    }
    for (const auto& outer : loader) {
      note(seen, outer);
      for (const auto& inner : loader) note(seen, inner);
    }
    loader.load_state(state);
    note(seen, loader.next());
    note(seen, NoisyLoader(loader).next());
    note(seen, loader.next());
    seen.emplace_back(-1, tt::rand<double>({}).item());
    return seen;
  };
  const Seen serial = history(0);
  CHECK(serial.size() == 10 + 3 + 10 + 4 * 10 + 3 * 3 + 1);
  for (const int workers : {1, 2, 5}) CHECK(history(workers) == serial);
}

TEST_CASE("Each sample draws its own numbers in each epoch, whatever the batches") {
  NoisyLoader loader({.batch_size = 4, .seed = 1}, Noisy());
  const Seen first = epoch_of(loader);
  std::set<double> numbers;
  for (const Seen& seen : {first, epoch_of(loader)}) {
    for (std::size_t i = 0; i < seen.size(); ++i) {
      CHECK(seen[i].first == static_cast<std::int64_t>(i));
      numbers.insert(seen[i].second);
    }
  }
  CHECK(numbers.size() == 20);

  NoisyLoader shuffled({.batch_size = 7, .shuffle = true, .seed = 1}, Noisy());
  Seen same = epoch_of(shuffled);
  CHECK(same != first);
  std::sort(same.begin(), same.end());
  CHECK(same == first);
  NoisyLoader other({.batch_size = 4, .seed = 2}, Noisy());
  CHECK(epoch_of(other) != first);
}

TEST_CASE("A data set is read lazily, and workers stay two batches each ahead") {
  Noisy samples;
  samples.count = 1000;
  NoisyLoader serial({.batch_size = 4}, samples);
  CHECK(*samples.reads == 0);
  serial.next();
  CHECK(samples.reads->exchange(0) == 4);
  {
    NoisyLoader loader({.batch_size = 4, .num_workers = 3}, samples);
    loader.next();
    CHECK(soon([&] { return *samples.reads >= 4 * 7; }));
  }
  CHECK(*samples.reads == 4 * 7);
}

TEST_CASE("Workers read at the same time") {
  struct Meeting : Noisy {
    Sample get(std::int64_t index) const override {
      ++*reads;
      return {tt::full<double>({1}, soon([&] { return *reads >= 3; })),
              tt::full<std::int64_t>({}, index)};
    }
  };
  CHECK(std::get<0>(NoisyLoader({.num_workers = 3}, Meeting()).next()).item() == 1);
}

TEST_CASE("A sample's error comes with its own batch, and the loader goes on") {
  Noisy samples;
  samples.damaged = 3;
  samples.longer = 5;
  for (const int workers : {0, 2}) {
    NoisyLoader loader({.batch_size = 2, .num_workers = workers}, samples);
    expect_values(std::get<1>(loader.next()), {2}, {0, 1});
    CHECK_REFUSES(loader.next(), "damaged sample");
    CHECK_REFUSES(loader.next(), "sample 5 has shape [2], but sample 4 in the same batch has [1]");
    expect_values(std::get<1>(loader.next()), {2}, {6, 7});
  }
  CHECK_REFUSES(NoisyLoader({.num_workers = -1}, samples), "num_workers -1 is negative");
  samples.count = 0;
  CHECK_REFUSES(NoisyLoader({}, samples), "0 rows give no batch");
}

TEST_CASE("Shards of a data set make up the whole, and an empty one has the samples' shape") {
  NoisyLoader whole({.batch_size = 3, .shuffle = true, .seed = 0}, Noisy());
  std::vector<NoisyLoader> parts;
  for (const int rank : {0, 1, 2}) {
    const tt::data::Shard shard{rank, 3};
    parts.push_back(NoisyLoader({.shuffle = true, .num_workers = 1, .shard = shard}, Noisy()));
  }
  Seen joined;
  for (int step = 0; step < 4; ++step) {
    for (int rank = 0; rank < 3; ++rank) {
      const auto batch = parts[rank].next();
      CHECK(std::get<0>(batch).shape() == tt::Shape{step == 3 && rank > 0 ? 0 : 1, 1});
      note(joined, batch);
    }
  }
  CHECK(joined == epoch_of(whole));
}

TEST_CASE("A subset has the chosen samples, under their own names") {
  const tt::data::Subset some(Noisy(), tt::Tensor<std::int64_t>({2}, {7, 2}));
  expect_values(std::get<1>(tt::data::DataLoader({.batch_size = 5}, some).next()), {2}, {7, 2});
  CHECK(some.name(0) == "sample 7");
  CHECK_REFUSES(some.get(2), "no sample 2 among 2");
  CHECK_REFUSES(tt::data::Subset(Noisy(), tt::arange(11)), "no sample 10 among 10");
}

TEST_CASE("The child of a fork starts workers of its own") {
  const Noisy samples;
  NoisyLoader loader({.num_workers = 1}, samples);
  loader.next();
  REQUIRE(soon([&] { return *samples.reads == 3; }));
  // A sanitizer's allocator is not safe to fork while another thread is inside it.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(static_cast<int>(epoch_of(loader).size()));
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK((WIFEXITED(status) && WEXITSTATUS(status) == 9));
}

TEST_CASE("Random crops and flips give every result that they should, and no other") {
  tt::manual_seed(0);
  const auto results = [](const transforms::Transform& transform) {
    std::set<std::vector<float>> seen;
    const tt::Tensor<float> image({1, 2, 3}, {1, 2, 3, 4, 5, 6});
    for (int i = 0; i < 200; ++i) seen.insert(transform(image).to_vector());
    return seen;
  };
  using Set = std::set<std::vector<float>>;
  CHECK(results(transforms::RandomCrop({1, 2})) == Set{{1, 2}, {2, 3}, {4, 5}, {5, 6}});
  CHECK(results(transforms::RandomCrop({1, 4}, {.padding = 1})) ==
        Set{{0, 0, 0, 0}, {0, 1, 2, 3}, {1, 2, 3, 0}, {0, 4, 5, 6}, {4, 5, 6, 0}});
  CHECK(results(transforms::RandomHorizontalFlip()) == Set{{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}});
  CHECK(results(transforms::RandomHorizontalFlip(0)) == Set{{1, 2, 3, 4, 5, 6}});
  // A third of the area, twice as wide as high.
  CHECK(results(transforms::RandomResizedCrop({1, 2}, {.scale = {0.33, 0.34}, .ratio = {2, 2}})) ==
        Set{{1, 2}, {2, 3}, {4, 5}, {5, 6}});
  // No part so high fits, so it is the middle.
  CHECK(results(transforms::RandomResizedCrop({2, 1}, {.scale = {1, 1}, .ratio = {0.5, 0.5}})) ==
        Set{{2, 5}});
}

TEST_CASE("Transforms refuse what they cannot do") {
  const tt::Tensor<float> image = tt::ones({3, 4, 4});
  CHECK_REFUSES(transforms::Resize(0), "Resize: size 0 must be positive");
  CHECK_REFUSES(transforms::Resize(2)(tt::ones({4, 4})), "but the shape is [4, 4]");
  CHECK_REFUSES(transforms::RandomCrop(5)(image), "size 5 does not fit into an image of [3, 4, 4]");
  CHECK_REFUSES(transforms::RandomResizedCrop(2, {.scale = {1, 0.5}}), "from 1 to 0.5");
  CHECK_REFUSES(transforms::RandomHorizontalFlip(2), "must be from 0 to 1");
  CHECK_REFUSES(transforms::Normalize({0, 0}, {1})(image), "2 numbers do not suit");
  CHECK_REFUSES(transforms::Normalize({0}, {0}), "is zero");
}
