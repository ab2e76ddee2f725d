// Lineage: a summary, of fixed size, of all that a tensor's elements were computed from.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace tinytensor::detail::onnx::exporting {

/// A set of numbers from 1 up, held as a few ranges. When they run out, the two that are closest
/// become one, so the set may gain numbers but never loses one.
class RangeSet {
 public:
  static RangeSet of(std::uint64_t number) {
    RangeSet set;
    set.ranges_[0] = {number, number};
    return set;
  }

  [[nodiscard]] bool includes(const RangeSet& other) const {
    return std::all_of(other.ranges_.begin(), other.ranges_.end(), [&](const Range& inner) {
      const auto covers = [&](const Range& outer) {
        return outer.first <= inner.first && inner.last <= outer.last;
      };
      return inner.first == 0 || std::any_of(ranges_.begin(), ranges_.end(), covers);
    });
  }

  void add(const RangeSet& other) {
    for (const Range& range : other.ranges_) {
      if (range.first != 0) insert(range);
    }
  }

  bool operator==(const RangeSet&) const = default;

 private:
  struct Range {
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    bool operator==(const Range&) const = default;
  };

  void insert(Range added) {
    std::array<Range, most + 1> all{};
    std::size_t count = 0;
    std::size_t next = 0;
    const auto remains = [&] { return next < most && ranges_[next].first != 0; };
    while (remains() && ranges_[next].last < added.first) all[count++] = ranges_[next++];
    for (; remains() && ranges_[next].first <= added.last; ++next) {
      added = {std::min(added.first, ranges_[next].first),
               std::max(added.last, ranges_[next].last)};
    }
    all[count++] = added;
    while (remains()) all[count++] = ranges_[next++];
    if (count > most) {
      const auto gap_after = [&](std::size_t i) { return all[i + 1].first - all[i].last; };
      std::size_t closest = 0;
      for (std::size_t i = 1; i < most; ++i) {
        if (gap_after(i) < gap_after(closest)) closest = i;
      }
      all[closest].last = all[closest + 1].last;
      std::copy(all.begin() + closest + 2, all.end(), all.begin() + closest + 1);
    }
    std::copy_n(all.begin(), most, ranges_.begin());
  }

  static constexpr std::size_t most = 4;
  /// In rising order. The unused ones, at the end, are zero.
  std::array<Range, most> ranges_{};
};

/// Storages are numbered in the order in which they are made. The ancestors of a tensor are the
/// storages that it was computed from, and its roots are those of them that no op made.
struct Lineage {
  /// A tensor that no op made is its own root.
  RangeSet roots;
  std::uint64_t newest_ancestor = 0;
  /// The newest root that was drawn at random, or 0.
  std::uint64_t newest_draw = 0;

  void add(const Lineage& other) {
    roots.add(other.roots);
    newest_ancestor = std::max(newest_ancestor, other.newest_ancestor);
    newest_draw = std::max(newest_draw, other.newest_draw);
  }

  /// Whether it may include the tensor whose `as_source()` is `source`. It errs only towards true.
  [[nodiscard]] bool descends_from(const Lineage& source) const {
    return newest_ancestor >= source.newest_ancestor && roots.includes(source.roots);
  }

  bool operator==(const Lineage&) const = default;
};

}  // namespace tinytensor::detail::onnx::exporting
