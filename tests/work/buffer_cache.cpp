// Checks that the buffer cache's work for a buffer does not grow with the number that it holds.
// Built with -fsanitize-coverage=trace-pc, which makes every basic block call the counter below.
#include "tinytensor/core/buffer_cache.hpp"

#include <cstddef>
#include <cstdio>
#include <vector>

namespace {

volatile unsigned long blocks_run = 0;

/// Caches buffers of many sizes, takes them again in the order least kind to a search, and then
/// makes the cache free them all.
double work_for_each(std::size_t count) {
  using tinytensor::detail::BufferCache;
  const auto size = [&](std::size_t i) {
    return BufferCache::size_class(BufferCache::smallest + i * BufferCache::smallest / count);
  };
  std::vector<void*> buffers(count);
  const unsigned long before = blocks_run;
  {
    BufferCache cache;
    for (int round = 0; round < 2; ++round) {
      for (std::size_t i = 0; i < count; ++i) buffers[i] = cache.take(size(i));
      for (std::size_t i = 0; i < count; ++i) cache.give_back(buffers[i], size(i));
    }
  }
  return static_cast<double>(blocks_run - before) / static_cast<double>(count);
}

}  // namespace

#ifdef __clang__
[[clang::no_sanitize("coverage")]] void count_block() asm("__sanitizer_cov_trace_pc");
#else
[[gnu::no_sanitize_coverage]] void count_block() asm("__sanitizer_cov_trace_pc");
#endif
void count_block() { blocks_run = blocks_run + 1; }

int main() {
  const double few = work_for_each(500);
  const double many = work_for_each(50'000);
  std::printf("basic blocks for each buffer: %.1f among 500, %.1f among 50,000\n", few, many);
  return few > 0 && many < 1.5 * few ? 0 : 1;
}
