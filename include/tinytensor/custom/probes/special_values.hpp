// Puts the values that break kernels into a probe's tensors.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tinytensor/custom/probes/inputs.hpp"

namespace tinytensor::detail::probing {

constexpr Index long_axis = 128;

/// Changes the first and the last slice along each long axis. Returns whether there is such an
/// axis.
template <class Change>
bool change_ends(Values& values, const Change& change) {
  Values at_end(values.shape());
  bool any = false;
  Index stride = 1;
  for (int d = values.shape().rank(); d-- > 0; stride *= values.shape()[d]) {
    const Index length = values.shape()[d];
    for (Index first = 0; length >= long_axis && first < values.size(); first += stride * length) {
      std::fill_n(at_end.begin() + first, stride, 1.0);
      std::fill_n(at_end.begin() + first + stride * (length - 1), stride, 1.0);
      any = true;
    }
  }
  for (Index i = 0; i < values.size(); ++i) {
    if (at_end[i] != 0) values[i] = change(values[i]);
  }
  return any;
}

/// No end is left near zero, where it would count for nothing.
inline bool enlarge_ends(Values& values, double weight) {
  double peak = 0;
  for (const double x : values) peak = std::isfinite(x) ? std::max(peak, std::abs(x)) : peak;
  return change_ends(values, [&](double x) { return weight * (x + std::copysign(peak, x)) / 3; });
}

inline void shift(Values& values, double offset) {
  for (double& x : values) x += offset;
}

/// The first row, and in the last row enough to cover the first block of a quantised format.
inline void zero_row_and_block(Values& values) {
  std::fill_n(values.row(0), values.width(), 0.0);
  std::fill_n(values.row(values.rows() - 1), std::min<Index>(values.width() / 2, 256), 0.0);
}

/// Every other row, so that sums over rows still have ordinary terms.
inline void make_rows_constant(Values& values) {
  for (Index r = 0; r < values.rows(); r += 2) {
    const double level = values.row(r)[values.width() - 1];
    std::fill_n(values.row(r), values.width(), level + std::copysign(1, level));
  }
}

enum class Part : std::uint8_t { start, end, all };

/// Masks a part of the last row, which is the one that a causal mask leaves whole. A row's label is
/// spared, or the loss would be infinite. Returns whether anything changed.
inline bool mask_out(Values& values, Part part, double masked, const Input* labels) {
  if (labels != nullptr && labels->recorded.size() != values.rows()) labels = nullptr;
  const Index width = values.width();
  // A run of three quarters covers the first tile of a tiled kernel.
  const Index first = part == Part::end ? width - std::max<Index>(width / 4, 1) : 0;
  const Index last = part == Part::start ? std::max<Index>(3 * width / 4, 1) : width;
  // A label may stand at the very start, so a loss gets several such rows.
  const Index rows = labels != nullptr ? std::min<Index>(values.rows(), 4) : 1;
  bool changed = false;
  for (Index r = values.rows() - rows; r < values.rows(); ++r) {
    double* row = values.row(r);
    // Something must be left of the row, even if a window has masked most of it already.
    Index spared = part == Part::start ? width - 1 : 0;
    const Index inwards = part == Part::start ? -1 : 1;
    for (Index left = width; left > 1 && row[spared] <= masked_from; --left) spared += inwards;
    for (Index i = first; i < last; ++i) {
      const bool is_label = labels != nullptr && labels->recorded[r] == static_cast<double>(i);
      if (is_label || (i == spared && part != Part::all) || row[i] <= masked_from) continue;
      row[i] = masked;
      changed = true;
    }
  }
  return changed;
}

/// Moves equal values of a row apart, as far as the input's format has room for that.
inline void break_ties(Values& values, const Input& input) {
  const double step = std::ldexp(1.0, 1 - std::min(input.domain.bits, 20));
  List<Index> order;
  for (Index r = 0; r < values.rows(); ++r) {
    double* const row = values.row(r);
    order.clear();
    for (Index i = 0; i < values.width(); ++i) {
      if (!input.is_pinned(input.recorded.row(r)[i])) order.push_back(i);
    }
    std::sort(order.begin(), order.end(),
              [&](Index a, Index b) { return row[a] < row[b] || (row[a] == row[b] && a < b); });
    // Downwards from the largest, since those are the ones that a ranking keeps.
    for (std::size_t i = order.size(); i-- > 1;) {
      const double x = row[order[i]];
      const double below = x - std::max(std::abs(x) * step, 0x1p-30);
      if (row[order[i - 1]] > below) row[order[i - 1]] = input.domain.nearest(below);
    }
  }
}

/// The recorded matrix times a power of two, or null if that would leave the input's domain.
inline NodePtr multiple_of(const Input& input, double factor) {
  Values values = input.recorded;
  for (double& x : values) {
    if (input.is_pinned(x)) continue;
    x *= factor;
    if (!input.domain.holds(x)) return nullptr;
  }
  return values.leaf_like(input.node->value);
}

/// Other probabilities, with the zeros in the same places. `units` lie between -1 and 1.
inline Values reweighted(Values probabilities, const Values& units) {
  for (Index r = 0; r < probabilities.rows(); ++r) {
    double* row = probabilities.row(r);
    double total = 0;
    for (Index i = 0; i < units.width(); ++i) total += row[i] *= 1 + units.row(r)[i];
    for (Index i = 0; i < units.width(); ++i) row[i] /= total;
  }
  return probabilities;
}

/// Halves a fraction. Of whole numbers, the last in each row moves one step towards zero, which
/// leaves a mask of ones a padding mask, and an index an index. A lone 1 may be a divisor, and
/// becomes 2.
inline Values nudged(const Input& input) {
  Values values = input.recorded;
  for (Index r = 0; r < values.rows(); ++r) {
    double& x = values.row(r)[values.width() - 1];
    const bool skipped = values.width() == 1 && r + 1 < values.rows();
    const double other = !input.is_whole()                        ? x / 2
                         : values.size() == 1 && std::abs(x) == 1 ? 2 * x
                                                                  : x - std::copysign(1, x);
    const bool exact = significant_bits(other) <= std::max(input.domain.bits, input.survey.bits);
    if (!skipped && exact && other >= input.domain.low && other <= input.domain.high) x = other;
  }
  return values;
}

}  // namespace tinytensor::detail::probing
