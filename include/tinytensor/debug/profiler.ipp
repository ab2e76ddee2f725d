// Defines what profiler.hpp declares.
#pragma once

#include <array>
#include <cstdio>
#include <utility>

#include "tinytensor/core/error.hpp"
#include "tinytensor/debug/profiler.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE std::size_t ProfileTable::row_of(std::string_view op, std::string_view phase) {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].op == op && rows[i].phase == phase) return i;
  }
  rows.push_back({std::string(op), std::string(phase)});
  return rows.size() - 1;
}

// An insertion sort: there are few rows, and std::stable_sort is slow to compile.
TINYTENSOR_DEFINE_COLD std::vector<ProfileRow> ProfileTable::slowest_first() const {
  std::vector<ProfileRow> sorted = rows;
  for (std::size_t next = 1; next < sorted.size(); ++next) {
    for (std::size_t i = next; i > 0 && sorted[i].seconds > sorted[i - 1].seconds; --i) {
      std::swap(sorted[i], sorted[i - 1]);
    }
  }
  return sorted;
}

TINYTENSOR_DEFINE_COLD std::string ProfileTable::printed() const {
  double total = 0;
  for (const ProfileRow& row : rows) total += row.seconds;
  std::string out = " share   total ms      calls  us a call  op\n";
  for (const ProfileRow& row : slowest_first()) {
    std::array<char, 96> numbers{};
    std::snprintf(numbers.data(), numbers.size(), "%5.1f%% %10.3f %10lld %10.2f  ",
                  total > 0 ? 100 * row.seconds / total : 0, 1e3 * row.seconds,
                  static_cast<long long>(row.calls),
                  1e6 * row.seconds / static_cast<double>(row.calls));
    out += numbers.data();
    out += text(row.op, ' ', row.phase, '\n');
  }
  return out;
}

}  // namespace tinytensor::detail
