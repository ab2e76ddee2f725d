// The cache of large buffers: what it reuses, and how much it holds beside the buffers in use.
#include "tinytensor/core/buffer_cache.hpp"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstddef>
#include <vector>

namespace {

using tinytensor::detail::BufferCache;

constexpr std::size_t unit = std::size_t{64} << 10U;

/// Uses a cache as tensors would, and notes the most that it ever held, lent or idle.
struct Program {
  /// Has `count` buffers of one size in use at once, and then frees them.
  void use(std::size_t count, std::size_t bytes) {
    std::vector<void*> buffers(count);
    for (void*& buffer : buffers) buffer = take(bytes);
    for (void* const buffer : buffers) give_back(buffer, bytes);
  }

  void* take(std::size_t bytes) {
    const std::size_t idle = cache.idle_bytes();
    void* const buffer = cache.take(bytes);
    lent += bytes;
    const std::size_t held = lent + cache.idle_bytes();
    changes += cache.idle_bytes() + bytes == idle ? 0 : 1;
    most_held = std::max(most_held, held);
    return buffer;
  }

  void give_back(void* buffer, std::size_t bytes) {
    cache.give_back(buffer, bytes);
    lent -= bytes;
  }

  BufferCache cache;
  std::size_t lent = 0;
  std::size_t most_held = 0;
  /// How many requests changed what the cache holds.
  int changes = 0;
};

}  // namespace

TEST_CASE("the buffer cache hands out the buffer that was freed last") {
  BufferCache cache;
  const std::size_t bytes = BufferCache::size_class(100'000);
  void* const older = cache.take(bytes);
  void* const newer = cache.take(bytes);
  cache.give_back(older, bytes);
  cache.give_back(newer, bytes);
  CHECK(cache.take(bytes) == newer);
  cache.give_back(newer, bytes);
}

TEST_CASE("freeing a buffer leaves those alone that share its huge pages") {
  BufferCache cache;
  const std::size_t bytes = BufferCache::size_class(700'000);
  const std::size_t length = bytes + BufferCache::padding;
  // More than one region holds.
  std::vector<char*> buffers(60);
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    buffers[i] = static_cast<char*>(cache.take(bytes));
    buffers[i][0] = buffers[i][length - 1] = static_cast<char>(i);
  }
  for (std::size_t i = 1; i < buffers.size(); i += 2) cache.give_back(buffers[i], bytes);
  cache.give_back(cache.take(512 * unit), 512 * unit);
  CHECK(cache.idle_bytes() == 512 * unit);
  for (std::size_t i = 0; i < buffers.size(); i += 2) {
    CHECK((buffers[i][0] == static_cast<char>(i) && buffers[i][length - 1] == buffers[i][0]));
    cache.give_back(buffers[i], bytes);
  }
}

TEST_CASE("a size class adds at most an eighth, and nothing to a power of two") {
  for (std::size_t bytes = BufferCache::smallest; bytes < 50'000'000; bytes += bytes / 37) {
    CHECK(BufferCache::size_class(bytes) >= bytes);
    CHECK(BufferCache::size_class(bytes) <= bytes + bytes / 8);
  }
  CHECK(BufferCache::size_class(64 * unit) == 64 * unit);
}

TEST_CASE("the buffers of a weights file make way for activations") {
  Program program;
  program.use(40, 3 * unit);
  for (int step = 0; step < 5; ++step) program.use(65, 2 * unit);
  CHECK(program.most_held == 130 * unit);
}

TEST_CASE("the buffer cache holds no more than is in use when sizes keep growing") {
  Program program;
  std::size_t bytes = 0;
  for (std::size_t wanted = 100'000; wanted < 5'000'000; wanted += 37'000) {
    bytes = BufferCache::size_class(wanted);
    program.use(1, bytes);
  }
  CHECK(program.most_held == bytes);
}

TEST_CASE("after two equal steps the buffer cache allocates nothing") {
  Program program;
  const auto step = [&] {
    program.use(50, 2 * unit);
    program.use(4, 5 * unit);
  };
  step();
  step();
  program.changes = 0;
  step();
  CHECK(program.changes == 0);
  CHECK(program.most_held == 120 * unit);
}

TEST_CASE("the buffer cache stays bounded when no two phases can share buffers") {
  Program program;
  for (int step = 0; step < 10; ++step) {
    for (const std::size_t size : {1, 2, 3, 4, 5, 6}) program.use(120 / size, size * unit);
  }
  CHECK(program.most_held <= 180 * unit);
}
