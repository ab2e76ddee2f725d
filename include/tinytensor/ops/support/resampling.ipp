// Defines what resampling.hpp declares.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "tinytensor/ops/support/cubic.hpp"
#include "tinytensor/ops/support/resampling.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE void SparseRows::add(Index source, double weight) {
  if (weight == 0) return;
  sources.push_back(source);
  weights.push_back(weight);
}

TINYTENSOR_DEFINE SparseRows SparseRows::transposed(Index columns) const {
  SparseRows out{std::vector<Index>(columns + 1), sources, weights};
  for (const Index source : sources) ++out.starts[source + 1];
  for (Index column = 0; column < columns; ++column) out.starts[column + 1] += out.starts[column];
  std::vector<Index> next = out.starts;
  for (std::size_t row = 0; row + 1 < starts.size(); ++row) {
    for (Index k = starts[row]; k < starts[row + 1]; ++k) {
      const Index place = next[sources[k]]++;
      out.sources[place] = static_cast<Index>(row);
      out.weights[place] = weights[k];
    }
  }
  return out;
}

TINYTENSOR_DEFINE double Resampling::step() const {
  if (align_corners) return to > 1 ? static_cast<double>(from - 1) / (to - 1) : 0;
  return factor > 0 ? 1 / factor : static_cast<double>(from) / to;
}

TINYTENSOR_DEFINE Index Resampling::nearest(Index output, bool in_double) const {
  const bool from_corner = filter == Filter::nearest;
  if (!in_double && from_corner && (to == from || to == 2 * from)) return output / (to / from);
  const double spacing = in_double ? step() : static_cast<float>(step());
  const auto position = static_cast<float>((output + (from_corner ? 0 : 0.5)) * spacing);
  return std::min(static_cast<Index>(position), from - 1);
}

TINYTENSOR_DEFINE bool Resampling::is_ambiguous() const {
  if (filter != Filter::nearest && filter != Filter::nearest_exact) return false;
  for (Index output = 0; output < to; ++output) {
    if (nearest(output, false) != nearest(output, true)) return true;
  }
  return false;
}

TINYTENSOR_DEFINE void Resampling::add_neighbours(SparseRows& rows, Index output) const {
  const bool linear = filter == Filter::linear;
  if (linear && to == from) return rows.add(output, 1);
  double position = align_corners ? step() * output : step() * (output + 0.5) - 0.5;
  if (linear) position = std::max(position, 0.0);
  // Rounding as a float keeps a position that should be whole from reading the pixel before it.
  const Index left = static_cast<Index>(std::floor(static_cast<float>(position)));
  const double past = std::clamp(position - left, 0.0, 1.0);
  const Index reach = linear ? 1 : 2;
  for (Index tap = 1 - reach; tap <= reach; ++tap) {
    const double distance = std::abs(tap - past);
    rows.add(std::clamp<Index>(left + tap, 0, from - 1),
             linear ? 1 - distance : cubic_weight(distance, -0.75));
  }
}

// As in Pillow: the filter widens by as much as the image shrinks, and ends at the border.
TINYTENSOR_DEFINE void Resampling::add_antialiased(SparseRows& rows, Index output) const {
  if (to == from) return rows.add(output, 1);
  const bool linear = filter == Filter::linear;
  const double width = std::max(step(), 1.0);
  const double reach = linear ? width : 2 * width;
  const double centre = step() * (output + 0.5);
  const auto nearest = [](double place) { return static_cast<Index>(std::floor(place + 0.5)); };
  const Index end = std::min(nearest(centre + reach), from);
  const std::size_t start = rows.weights.size();
  double total = 0;
  for (Index at = std::max<Index>(nearest(centre - reach), 0); at < end; ++at) {
    const double distance = std::abs(at - centre + 0.5) / width;
    const double weight = linear ? std::max(1 - distance, 0.0) : cubic_weight(distance, -0.5);
    rows.add(at, weight);
    total += weight;
  }
  for (std::size_t k = start; k < rows.weights.size(); ++k) rows.weights[k] /= total;
}

TINYTENSOR_DEFINE SparseRows Resampling::matrix() const {
  SparseRows rows{{0}};
  for (Index output = 0; output < to; ++output) {
    if (antialias) {
      add_antialiased(rows, output);
    } else if (filter == Filter::linear || filter == Filter::cubic) {
      add_neighbours(rows, output);
    } else {
      rows.add(nearest(output, false), 1);
    }
    rows.starts.push_back(static_cast<Index>(rows.sources.size()));
  }
  return rows;
}

}  // namespace tinytensor::detail
