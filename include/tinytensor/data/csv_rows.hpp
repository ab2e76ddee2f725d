// Splits the text of a CSV file into rows of cells, and finds its separator and its header.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/core/error.hpp"

namespace tinytensor::detail {

/// How many rows are looked at to find the separator and the header.
inline constexpr std::size_t csv_sample_rows = 100;

/// The rows that hold anything. Cells have lost their quotes, and the spaces outside those.
class CsvRows {
 public:
  /// `content`, of at most 2 GiB, starts at line `first_line` of its file.
  CsvRows(std::string_view content, std::uint32_t first_line, char separator,
          std::size_t most_rows = std::numeric_limits<std::size_t>::max()) {
    Scanner in{content, first_line, separator};
    while (!in.rest.empty() && size() < most_rows && damage_.empty()) read_row(in);
  }

  [[nodiscard]] std::size_t size() const { return lines_.size(); }
  [[nodiscard]] std::size_t width(std::size_t row) const { return firsts_[row + 1] - firsts_[row]; }
  /// The line of the file on which the row starts.
  [[nodiscard]] std::uint32_t line(std::size_t row) const { return lines_[row]; }
  /// Why the rows stop before the file does; empty if they do not.
  [[nodiscard]] const std::string& damage() const { return damage_; }

  /// Empty beyond the row's end.
  [[nodiscard]] std::string_view cell(std::size_t row, std::size_t column) const {
    if (column >= width(row)) return {};
    const std::size_t index = firsts_[row] + column;
    return std::string_view(text_).substr(starts_[index], starts_[index + 1] - starts_[index]);
  }

  /// The width without the empty cells at the end.
  [[nodiscard]] std::size_t filled_width(std::size_t row) const {
    std::size_t count = width(row);
    while (cell(row, count - 1).empty()) --count;
    return count;
  }

 private:
  struct Scanner {
    std::string_view rest;
    std::uint32_t line;
    char separator;

    bool skip(char letter) {
      if (!rest.starts_with(letter)) return false;
      rest.remove_prefix(1);
      return true;
    }
    bool skip_line_end() {
      const bool carriage_return = skip('\r');
      if (!skip('\n') && !carriage_return) return false;
      ++line;
      return true;
    }
    [[nodiscard]] bool is_blank(char letter) const {
      return letter == ' ' || (letter == '\t' && separator != '\t');
    }
    void skip_blanks() {
      while (!rest.empty() && is_blank(rest[0])) rest.remove_prefix(1);
    }
    [[nodiscard]] bool ends_cell(std::size_t i) const {
      return i == rest.size() || rest[i] == separator || rest[i] == '\n' || rest[i] == '\r';
    }
  };

  void read_row(Scanner& in) {
    const std::uint32_t line = in.line;
    const std::size_t text_before = text_.size();
    do {
      in.skip_blanks();
      in.skip('"') ? read_quoted(in) : read_plain(in);
      starts_.push_back(static_cast<std::uint32_t>(text_.size()));
    } while (damage_.empty() && in.skip(in.separator));
    in.skip_line_end();
    if (text_.size() == text_before || !damage_.empty()) return starts_.resize(firsts_.back() + 1);
    firsts_.push_back(static_cast<std::uint32_t>(starts_.size() - 1));
    lines_.push_back(line);
  }

  void read_plain(Scanner& in) {
    std::size_t end = 0;
    while (!in.ends_cell(end)) ++end;
    while (end > 0 && in.is_blank(in.rest[end - 1])) --end;
    text_ += in.rest.substr(0, end);
    in.rest.remove_prefix(end);
    in.skip_blanks();
  }

  void read_quoted(Scanner& in) {
    const std::uint32_t line = in.line;
    // Two quotes stand for one.
    while (!in.skip('"') || in.rest.starts_with('"')) {
      if (in.rest.empty()) {
        damage_ = text("line ", line, " opens a quote that is never closed");
        return;
      }
      if (in.skip_line_end()) {
        text_ += '\n';
      } else {
        text_ += in.rest[0];
        in.rest.remove_prefix(1);
      }
    }
    in.skip_blanks();
    if (in.ends_cell(0)) return;
    damage_ = text("line ", line, " has a quoted value with text after its closing quote; ",
                   "a quote inside a value is written twice");
  }

  /// All cells, end to end.
  std::string text_;
  /// Where each cell starts in `text_`, and where the last ends.
  std::vector<std::uint32_t> starts_{0};
  /// The number of each row's first cell, and the count of all cells.
  std::vector<std::uint32_t> firsts_{0};
  std::vector<std::uint32_t> lines_;
  std::string damage_;
};

/// The one that cuts the most rows into equally many cells. In a tie the comma loses, since commas
/// also occur inside numbers and text.
inline char find_separator(std::string_view content) {
  char best = ',';
  std::size_t most_alike = 0;
  for (const char separator : {'\t', ';', '|', ','}) {
    const CsvRows rows(content, 1, separator, csv_sample_rows);
    std::map<std::size_t, std::size_t> rows_of_width;
    for (std::size_t row = 0; row < rows.size(); ++row) {
      if (rows.width(row) == 1 || ++rows_of_width[rows.width(row)] <= most_alike) continue;
      best = separator;
      ++most_alike;
    }
  }
  return best;
}

/// The first row that names each column which most rows fill. A title does not. The first column
/// needs no name, since pandas and R give their index none.
inline std::size_t find_header(const CsvRows& rows) {
  const std::size_t sample = std::min(rows.size(), csv_sample_rows);
  std::vector<std::size_t> filled;
  for (std::size_t row = 0; row < sample; ++row) {
    const std::size_t width = rows.filled_width(row);
    filled.resize(std::max(filled.size(), width));
    for (std::size_t column = 0; column < width; ++column) {
      filled[column] += rows.cell(row, column).empty() ? 0 : 1;
    }
  }
  for (std::size_t row = 0; row < sample; ++row) {
    bool names_all = true;
    for (std::size_t column = 1; names_all && column < filled.size(); ++column) {
      names_all = 2 * filled[column] < sample || !rows.cell(row, column).empty();
    }
    if (names_all) return row;
  }
  return 0;
}

}  // namespace tinytensor::detail
