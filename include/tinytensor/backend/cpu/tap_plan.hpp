// Works out which taps of a window meet which pixels, so that a kernel never visits the padding.
//
// At stride 1, neighbouring taps read the same pixels, one output apart, so one load can serve them
// all. A strided, dilated or transposed window falls into several such *runs*. At stride 2, for
// example, taps 0, 2 and 4 are one run over the even pixels, and taps 1 and 3 one over the odd.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "tinytensor/backend/cpu/target.hpp"
#include "tinytensor/backend/window.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {

/// Forward, the *sources* are a window's inputs and the *targets* its outputs. Back, they swap.
enum class Direction : std::uint8_t { forward, back };

/// Enough independent sums to keep two multipliers busy, at a latency of four cycles.
inline constexpr int strip_pixels = 8;

/// The rows of the window that meet the source image, for one row of targets.
struct TapRows {
  Index count;
  Index first_tap;
  Index first_source;
  /// The first row of sources that only later targets need.
  Index upcoming;
};

/// At its tap number `k`, a run's target number `n` reads its source number `n + k`.
struct TapRun {
  Index length;
  Index first_tap;
  /// The column of source 0, which may lie in the padding.
  Index first_source;
  /// The sources from `begin` to `end - 1` lie in the image.
  Index begin;
  Index end;
};

/// Up to `strip_pixels` targets of one row, which share their runs.
struct Strip {
  Index count;
  Index first_column;
  /// The first target's number in the runs.
  Index number;
  Index first_run;
  Index end_run;
};

struct TapPlan {
  /// How far apart the successive taps, sources and targets of a `TapRows` or a `TapRun` lie.
  Pair tap_step;
  Pair source_step;
  Index target_step = 1;
  /// About how many source pixels there are to one target.
  Index sources_per_target = 1;
  List<TapRows> rows;
  List<TapRun> runs;
  List<Strip> strips;

  [[nodiscard]] Index strips_in_image() const {
    return static_cast<Index>(rows.size() * strips.size());
  }
};

/// A window along the height or the width.
template <Direction Way>
struct WindowSide {
  static constexpr bool back = Way == Direction::back;
  Index sources;
  Index targets;
  Index taps;
  Index stride;
  Index padding;
  Index dilation;
  /// Taps this far apart lie a whole number of strides apart, and that number is `strides_apart`.
  Index period = 1;
  Index strides_apart = 1;

  WindowSide(const Window& window, Index Pair::*side)
      : sources((back ? window.output : window.input).*side),
        targets((back ? window.input : window.output).*side),
        taps(window.size.*side),
        stride(window.stride.*side),
        padding(window.padding.*side),
        dilation(window.dilation.*side) {
    Index common = stride;
    for (Index rest = dilation; rest != 0;) common = std::exchange(rest, common % rest);
    period = stride / common;
    strides_apart = dilation / common;
  }

  /// Going back, a tap may fall between two sources.
  [[nodiscard]] bool meets(Index target, Index tap) const {
    return !back || (target + padding - tap * dilation) % stride == 0;
  }
  [[nodiscard]] Index source(Index target, Index tap) const {
    return back ? (target + padding - tap * dilation) / stride
                : target * stride - padding + tap * dilation;
  }
};

template <Direction Way>
void plan_rows(TapPlan& plan, const WindowSide<Way>& side) {
  plan.tap_step.height = side.back ? side.period : 1;
  plan.source_step.height = side.back ? -side.strides_apart : side.dilation;
  for (Index target = 0; target < side.targets; ++target) {
    TapRows rows{};
    for (Index tap = side.taps; tap-- > 0;) {
      const Index source = side.source(target, tap);
      if (side.meets(target, tap) && source >= 0 && source < side.sources) {
        rows = {rows.count + 1, tap, source, std::max(rows.upcoming, source + 1)};
      }
    }
    plan.rows.push_back(rows);
  }
}

/// Lists the runs of the targets `first`, `first + target_step` and so on.
template <Direction Way>
void plan_runs(TapPlan& plan, const WindowSide<Way>& side, Index first, Index longest) {
  const auto sources_before = [&](Index distance) {
    return ceil_div(std::max<Index>(distance, 0), plan.source_step.width);
  };
  for (Index lowest = 0; lowest < std::min(side.period, side.taps); ++lowest) {
    if (!side.meets(first, lowest)) continue;
    const Index taps = ceil_div(side.taps - lowest, side.period);
    const Index runs = ceil_div(taps, longest);
    for (Index run = 0; run < runs; ++run) {
      const Index begin = taps * run / runs;
      const Index end = taps * (run + 1) / runs;
      const Index tap = lowest + (side.back ? end - 1 : begin) * side.period;
      const Index source = side.source(first, tap);
      plan.runs.push_back({end - begin, tap, source, sources_before(-source),
                           sources_before(side.sources - source)});
    }
  }
}

template <Direction Way>
void plan_columns(TapPlan& plan, const WindowSide<Way>& side, Index longest) {
  // The taps of a dilated window share loads only between outputs that lie as far apart as they do.
  // A narrow image has too few of those to fill a strip, so there each tap is a run of its own.
  const Index outputs = side.back ? side.sources : side.targets;
  const Index apart = outputs >= side.strides_apart * strip_pixels / 2 ? side.strides_apart : 1;
  plan.tap_step.width = side.back ? -side.period : side.period;
  plan.source_step.width = side.back ? apart : apart * side.stride;
  plan.target_step = side.back ? apart * side.stride : apart;
  for (Index first = 0; first < std::min(plan.target_step, side.targets); ++first) {
    const auto first_run = static_cast<Index>(plan.runs.size());
    plan_runs(plan, side, first, apart == side.strides_apart ? longest : 1);
    const Index targets = ceil_div(side.targets - first, plan.target_step);
    for (Index number = 0; number < targets; number += strip_pixels) {
      plan.strips.push_back({std::min<Index>(strip_pixels, targets - number),
                             first + number * plan.target_step, number, first_run,
                             static_cast<Index>(plan.runs.size())});
    }
  }
}

/// No run gets more than `longest` taps.
template <Direction Way>
TapPlan plan_taps(const Window& window, Index longest) {
  TapPlan plan;
  if (Way == Direction::forward) {
    plan.sources_per_target = std::min(window.stride.height, window.size.height) *
                              std::min(window.stride.width, window.size.width);
  }
  plan_rows(plan, WindowSide<Way>(window, &Pair::height));
  plan_columns(plan, WindowSide<Way>(window, &Pair::width), longest);
  return plan;
}

}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
