// What the training monitor records, and how it prints as a table and as CSV.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/core/error.hpp"

namespace tinytensor {
namespace debug {

/// One parameter at one step. The norms are Euclidean.
struct ParameterRecord {
  /// If the parameter has none, "parameter N" by its place in the optimizer.
  std::string name;
  /// Before the update.
  double weight_norm = 0;
  /// Zero if the parameter had no gradient.
  double grad_norm = 0;
  /// Of the change that the step makes to the weights.
  double update_norm = 0;

  /// The gradient's norm over the weight's.
  [[nodiscard]] double grad_ratio() const { return grad_norm == 0 ? 0 : grad_norm / weight_norm; }
  /// The update's norm over the weight's.
  [[nodiscard]] double update_ratio() const {
    return update_norm == 0 ? 0 : update_norm / weight_norm;
  }
};

/// What a `Monitor` measured in one step.
struct StepRecord {
  /// Counted from 1.
  std::int64_t step = 0;
  /// Before the update.
  double loss = 0;
  /// In the optimizer's order.
  std::vector<ParameterRecord> parameters;
};

/// Something wrong with a training run.
struct Finding {
  /// What is wrong; docs/training.md says when each is reported.
  enum class Kind : std::uint8_t {
    /// A parameter has never had a gradient, or has had none but zeros for `patience` steps.
    no_gradient,
    /// A step changes no parameter.
    no_change,
    /// An output stays the same for `patience` steps, although the weights move.
    stuck_outputs,
    /// A parameter's shape changed, or an output's in more than its batch size.
    changed_shape,
    /// A gradient still holds the last step's.
    never_zeroed,
    /// The first NaN or infinity in the loss, a weight, a gradient or an update.
    non_finite,
    /// The loss had fallen, and has turned and stayed high.
    diverged,
  };

  /// For a program to act on; `message` is for people.
  Kind kind;
  /// Where the trouble began, which may be before it was noticed.
  std::int64_t step;
  /// The parameter, output or op; empty if it concerns the whole model.
  std::string name;
  /// The finding as it is printed.
  std::string message;
};

}  // namespace debug

namespace detail {

/// Three significant digits, whatever the locale.
inline std::string rounded(double value) {
  std::array<char, 32> digits{};
  char* first = digits.data();
  return {first,
          std::to_chars(first, first + digits.size(), value, std::chars_format::general, 3).ptr};
}

inline std::string step_table(const debug::StepRecord& step) {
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

/// Quoted, and never what a spreadsheet would run as a formula.
inline std::string csv_text(std::string_view name) {
  std::string out = name.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char letter : name) out.append(letter == '"' ? 2 : 1, letter);
  return out + '"';
}

inline std::string history_csv(const std::vector<debug::StepRecord>& history) {
  std::string csv =
      "step,loss,parameter,weight_norm,grad_norm,update_norm,grad_ratio,update_ratio\n";
  for (const debug::StepRecord& step : history) {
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

}  // namespace detail
}  // namespace tinytensor
