// Prints what the training monitor recorded: as a table, and as CSV.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/core/dtype.hpp"
#include "tinytensor/core/error.hpp"
#include "tinytensor/debug/history.hpp"

namespace tinytensor::debug {
template <Floating T>
class Monitor;
}

namespace tinytensor::detail {

/// Three significant digits, whatever the locale.
inline std::string rounded(double value) {
  std::array<char, 32> digits{};
  char* first = digits.data();
  return {first,
          std::to_chars(first, first + digits.size(), value, std::chars_format::general, 3).ptr};
}

/// The latest step, which must exist.
template <class T>
std::string step_table(const debug::Monitor<T>& monitor) {
  const debug::StepRecord& step = monitor.history().back();
  std::size_t width = std::string_view("parameter").size();
  for (const auto& record : step.parameters) width = std::max(width, record.name.size());
  std::string table = text("step ", step.step, ", loss ", rounded(step.loss), '\n');
  const auto row = [&](const std::string& name, const std::array<std::string, 5>& cells) {
    table += name + std::string(width - name.size(), ' ');
    for (const std::string& cell : cells) table += std::string(15 - cell.size(), ' ') + cell;
    table += '\n';
  };
  row("parameter", {"weight", "grad", "update", "grad/weight", "update/weight"});
  for (const auto& record : step.parameters) {
    row(record.name,
        {rounded(record.weight_norm), rounded(record.grad_norm), rounded(record.update_norm),
         rounded(record.grad_ratio()), rounded(record.update_ratio())});
  }
  return table;
}

inline std::string finding_line(const debug::Finding& finding) {
  return text("step ", finding.step, ": ", finding.message, '\n');
}

/// Quoted, and never what a spreadsheet would run as a formula.
inline std::string csv_text(std::string_view name) {
  std::string out = name.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char letter : name) out.append(letter == '"' ? 2 : 1, letter);
  return out + '"';
}

template <class T>
std::string history_csv(const debug::Monitor<T>& monitor) {
  std::string csv =
      "step,loss,parameter,weight_norm,grad_norm,update_norm,grad_ratio,update_ratio\n";
  for (const debug::StepRecord& step : monitor.history()) {
    for (const debug::ParameterRecord& record : step.parameters) {
      csv += text(step.step, ',', step.loss, ',', csv_text(record.name));
      for (const double cell : {record.weight_norm, record.grad_norm, record.update_norm,
                                record.grad_ratio(), record.update_ratio()}) {
        csv += text(',', cell);
      }
      csv += '\n';
    }
  }
  return csv;
}

}  // namespace tinytensor::detail
