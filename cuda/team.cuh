// Teams: groups of threads in a block that share one row or column, and combine what they find.
//
// A block's 256 threads are numbered with 8 bits. A run of those bits gives a thread's place in its
// team, and the others say which team. To combine a team's values, each thread swaps with the one
// that differs from it in one such bit, for each bit in turn. The low 5 bits stay inside a warp,
// where a shuffle reads the other thread's register; the high 3 go through shared memory. The tree
// has a fixed shape, so unlike with atomics every run gives the same bits.
#pragma once

#include "launch.cuh"

#include <bit>
#include <cstdint>
#include <cstring>

namespace tinytensor::detail::gpu {

/// `value` as the thread has it whose number differs from ours by `bit`.
template <class Value>
TINYTENSOR_DEVICE Value from_partner(Value value, int bit) {
  static_assert(sizeof(Value) % sizeof(unsigned) == 0);
  unsigned words[sizeof(Value) / sizeof(unsigned)];
  memcpy(words, &value, sizeof(Value));
  for (unsigned& word : words) word = __shfl_xor_sync(0xffffffffU, word, bit);
  memcpy(&value, words, sizeof(Value));
  return value;
}

/// One thread's view of its team, during one task.
struct Team {
  Index task;
  /// In the last round some teams have no task. They must still meet every barrier, so they go
  /// through the motions: `task` is a valid one, but their share is empty and none of them leads.
  bool active;
  int member;
  int size;
  /// The distance between the thread numbers of two members.
  int spacing;

  /// True in one thread for each task.
  [[nodiscard]] TINYTENSOR_DEVICE bool leads() const { return active && member == 0; }

  /// Gives every member the combination of all their values. The whole block must call it.
  template <class Value, class Combine>
  TINYTENSOR_DEVICE Value combine(Value value, const Combine& function) const {
    const int span = spacing * size;
    int bit = spacing;
    for (; bit < span && bit < warp_threads; bit *= 2) {
      value = function(value, from_partner(value, bit));
    }
    if (bit == span) return value;

    TINYTENSOR_SHARED(Value, values, block_threads);
    values[threadIdx.x] = value;
    __syncthreads();
    const int first = static_cast<int>(threadIdx.x) & ~(span - bit);
    value = values[first];
    for (int other = bit; other < span; other += bit)
      value = function(value, values[first + other]);
    // Nobody may write for the next call until everybody has read.
    __syncthreads();
    return value;
  }

  /// Gives every member the combination of `term(first)` to `term(last - 1)`. The whole block must
  /// call it. A member takes four terms at a time, so that their reads are on their way together.
  template <class Value, class Term, class Combine>
  TINYTENSOR_DEVICE Value fold(Index first, Index last, Value value, const Term& term,
                               const Combine& function) const {
    const Index end = active ? last : 0;
    Index at = first + member;
    for (; at + 3 * size < end; at += 4 * size) {
      const Value terms[] = {term(at), term(at + size), term(at + 2 * size), term(at + 3 * size)};
      value = function(value, function(function(terms[0], terms[1]), function(terms[2], terms[3])));
    }
    for (; at < end; at += size) value = function(value, term(at));
    return combine(value, function);
  }

  /// `fold` with `+`, over `count` terms.
  template <class Value, class Term>
  [[nodiscard]] TINYTENSOR_DEVICE Value sum(Index count, Value zero, const Term& term) const {
    return fold(0, count, zero, term, [](Value a, Value b) { return a + b; });
  }

  /// Sets `out[i]` to `element(i)` for this member's share of `count`, again four at a time.
  template <class T, class Element>
  TINYTENSOR_DEVICE void write(T* out, Index count, const Element& element) const {
    const Index end = active ? count : 0;
    Index at = member;
    for (; at + 3 * size < end; at += 4 * size) {
      const T values[] = {element(at), element(at + size), element(at + 2 * size),
                          element(at + 3 * size)};
      for (int i = 0; i < 4; ++i) out[at + i * size] = values[i];
    }
    for (; at < end; at += size) out[at] = element(at);
  }
};

/// Shares tasks among the teams of a grid. A kernel loops over it: `for (const Team team : teams)`.
class Teams {
 public:
  /// Each task has `length` elements that lie `stride` apart.
  Teams(Index tasks, Index length, Index stride = 1) : tasks_(tasks) {
    // Along a row the members are neighbours. Down columns the teams are, at least 16 of them if
    // there are 16 columns, so that together they use the whole of each 64-byte read.
    const Index side_by_side = rounded_up(std::min<Index>(stride, 16));
    const Index in_a_warp = std::min<Index>(ceil_div(length, least_share), warp_threads);
    const Index wanted = std::max(in_a_warp, ceil_div(length, least_share_across_warps));
    size_ = rounded_up(std::min(wanted, block_threads / side_by_side));
    spacing_ = stride > 1 ? block_threads / size_ : 1;
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] Index threads() const { return tasks_ * size_; }

  struct Iterator {
    /// The block's first task in this round, and this team's distance from it.
    Steps round;
    int slot;
    Team team;

    TINYTENSOR_DEVICE Team operator*() const {
      const bool active = round.at + slot < round.limit;
      return {active ? round.at + slot : round.at, active, team.member, team.size, team.spacing};
    }
    TINYTENSOR_DEVICE void operator++() { ++round; }
    TINYTENSOR_DEVICE bool operator!=(Index last) const { return round != last; }
  };

  [[nodiscard]] TINYTENSOR_DEVICE Iterator begin() const {
    const int thread = static_cast<int>(threadIdx.x);
    const int per_block = block_threads / size_;
    return {{Index{blockIdx.x} * per_block, Index{gridDim.x} * per_block, tasks_},
            spacing_ == 1 ? thread / size_ : thread % spacing_,
            {0, false, thread / spacing_ % size_, size_, spacing_}};
  }
  [[nodiscard]] TINYTENSOR_DEVICE Index end() const { return tasks_; }

 private:
  /// A thread with fewer elements than this would spend more on combining than on reading.
  static constexpr Index least_share = 4;
  /// Combining costs more once it needs shared memory and barriers.
  static constexpr Index least_share_across_warps = 32;

  static int rounded_up(Index count) {
    return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(count)));
  }

  Index tasks_;
  int size_;
  int spacing_;
};

}  // namespace tinytensor::detail::gpu
