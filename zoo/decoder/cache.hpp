// The key and value cache: writing new tokens into it, and reading a sequence back from pages.
#pragma once

#include "kernel.hpp"

namespace zoo::decoder {

/// Inputs: the cache as [heads, slots, width], new entries as [heads, tokens, width], and their
/// positions. The result is the cache with the entries written.
struct CacheWrite {
  Index slots = 40;
  Index first_position = 17;
  /// Whether positions past the last slot start again at the first.
  bool ring = false;

  static constexpr Index heads = 2;
  static constexpr Index tokens = 5;
  static constexpr Index width = 8;

  [[nodiscard]] std::vector<Spelling> spellings() const {
    const std::string where = ring ? "{2} % {0}.shape[1]" : "{2}";
    return {{"fused", "{0}.index_copy(1, " + where + ", {1})"},
            {"written", "updated({0}, {1}, " + where + ")", R"(
def updated(cache, entries, slots):
    cache = cache.clone()
    cache[:, slots] = entries
    return cache
)"}};
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    return op(batch.weight({heads, slots, width}), batch.activation({heads, tokens, width}),
              tt::arange(first_position, first_position + tokens));
  }

  [[nodiscard]] Index slot(const Craft& craft, Index position) const {
    if (craft.has(Bug::next_index)) return (checked(position, slots) + 1) % slots;
    if (craft.has(Bug::bound_dropped)) position = std::min(position, slots - 1);
    return checked(ring ? position % slots : position, slots);
  }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    const float* old = in.floats(0);
    Tensor cache = tabulate(in.shape(0), [&](Index i) { return old[i]; });
    for (Index head = 0; head < heads; ++head) {
      for (Index token = 0; token < (craft.has(Bug::tail_skipped) ? 4 : tokens); ++token) {
        const Index from =
            craft.has(Bug::interleaved) ? token * heads + head : head * tokens + token;
        const Index to = head * slots + slot(craft, in.integers(2)[token]);
        std::copy_n(in.floats(1) + from * width, width, cache.mutable_data() + to * width);
      }
    }
    return cache;
  }
};

/// Inputs: a pool as [pages, page, width], and a sequence's table of pages.
struct PagedRead {
  static constexpr Index pages = 300;
  static constexpr Index page = 16;
  static constexpr Index width = 8;
  static constexpr Index tokens = 1000;  // so the last page is half full

  [[nodiscard]] std::vector<Spelling> spellings() const {
    return {{"indexed", text("{0}[{1}].flatten(0, 1)[:", tokens, "]")},
            {"fused", text("{0}.index_select(0, {1}).reshape(-1, ", width, ")[:", tokens, "]")}};
  }

  [[nodiscard]] Variable call(const Op& op, const Batch& batch) const {
    const Integers table = tt::slice(tt::randperm(pages), 0, 0, tokens / page + 1);
    return op(batch.activation({pages, page, width}), table);
  }

  [[nodiscard]] Tensor forward(const Craft& craft, const Inputs& in) const {
    const float* pool = in.floats(0);
    const Index* table = in.integers(1);
    const auto element = [&](Index i) {
      const Index entry = i / (page * width);
      Index found = craft.has(Bug::table_ignored) ? entry : checked(table[entry], pages);
      if (craft.has(Bug::byte_index)) found %= 256;
      if (craft.has(Bug::next_index)) found = (found + 1) % pages;
      return pool[found * page * width + i % (page * width)];
    };
    const Index read = craft.has(Bug::tail_skipped) ? tokens / page * page : tokens;
    return tabulate({tokens, width}, element, read * width);
  }
};

inline std::vector<Kernel> cache_kernels() {
  return {kernel("cache_append", CacheWrite{}),
          kernel("long_cache_append", CacheWrite{.slots = 8192, .first_position = 8000}),
          kernel("ring_append", CacheWrite{.slots = 32, .first_position = 29, .ring = true}),
          kernel("paged_read", PagedRead{})};
}

}  // namespace zoo::decoder
