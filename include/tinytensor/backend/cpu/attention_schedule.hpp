// Cuts attention's queries into bands, and deals them to the threads.
#pragma once

#include <algorithm>

#include "tinytensor/backend/attention.hpp"
#include "tinytensor/backend/cpu/parallel.hpp"
#include "tinytensor/backend/cpu/target.hpp"

namespace tinytensor::detail::kernel {
inline namespace TINYTENSOR_TARGET {
namespace attention {

/// A task is a group of heads or, if there are too few groups for the threads, a share of its rows.
struct Schedule {
  Index groups;
  /// The queries of all of a group's heads.
  Index rows;
  /// The tasks of each group.
  Index shares = 1;
  /// The most rows in a band, a multiple of a strip's width.
  Index band;
  /// About how many cycles a task takes.
  Index cost;

  /// A row and a key meet in `products` products. A band may have about `most_rows` rows.
  template <class T>
  Schedule(const AttentionOperands<T>& operands, Index width, Index most_rows, Index products,
           bool may_share = true)
      : groups(operands.batch.numel() / operands.group), rows(operands.queries * operands.group) {
    const Index strips = ceil_div(rows, width);
    const Index features = (operands.features + operands.value_features) / 2 + 8;
    const Index of_group = 500 + strips * operands.keys * features * products;
    const Index threads = parts_for(groups * of_group);
    const auto is_uneven = [&] { return 8 * tasks() < 7 * round_up(tasks(), threads); };
    while (may_share && shares < strips && is_uneven()) ++shares;
    const Index bands = ceil_div(rows, std::max(most_rows, width));
    band = width * ceil_div(strips, shares == 1 ? bands : round_up(bands, 2 * shares));
    cost = ceil_div(of_group, shares);
  }

  [[nodiscard]] Index tasks() const { return groups * shares; }

  /// Calls `visit(top, bottom)` for each band of a task. Later rows see more keys under a causal
  /// mask, so the bands are dealt back and forth: with two shares, as 0 1 1 0 0 1 1 0.
  template <class Visit>
  void for_each_band(Index task, const Visit& visit) const {
    for (Index top = 0, turn = 0; top < rows; top += band, turn = (turn + 1) % (2 * shares)) {
      if (std::min(turn, 2 * shares - 1 - turn) != task % shares) continue;
      visit(top, std::min(top + band, rows));
    }
  }
};

}  // namespace attention
}  // namespace TINYTENSOR_TARGET
}  // namespace tinytensor::detail::kernel
