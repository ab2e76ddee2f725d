// Finds the table in a CSV file: what lies above and below it, its columns and its decimal mark.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/data/byte_reader.hpp"
#include "tinytensor/data/csv_numbers.hpp"
#include "tinytensor/data/csv_rows.hpp"
#include "tinytensor/data/text_encoding.hpp"
#include "tinytensor/io/json_string.hpp"

namespace tinytensor::data {

/// The options of `load_csv`. What is left unset is found from the file, and where the file leaves
/// it open, the error says which option to set.
struct CsvOptions {
  /// Between cells. A comma, a semicolon, a tab and `|` are found.
  std::optional<char> separator{};
  /// Whether the first row that is not skipped names the columns. Unset, the names must be text,
  /// and a title may stand above them.
  std::optional<bool> header{};
  /// The lines to ignore at the top.
  std::int64_t skip_rows = 0;
  /// The rows to ignore at the bottom. Unset, a last row called "Total" is an error.
  std::optional<std::int64_t> skip_footer{};
  /// The decimal mark: `'.'` or `','`.
  std::optional<char> decimal{};
  /// The number to read for an empty cell, NA, N/A, NaN, null, None or `?`. It may be NaN. Unset,
  /// such a cell is an error.
  std::optional<double> missing{};
  /// As iconv names it, such as "windows-1252". Unset, it is UTF-8, or UTF-16 if a byte-order mark
  /// says so.
  std::optional<std::string> encoding{};
};

}  // namespace tinytensor::data

namespace tinytensor::detail {

/// A cell as an error shows it.
inline std::string quoted_cell(std::string_view cell) {
  constexpr std::size_t most = 60;
  return json_string(std::string(cell.substr(0, most))) + (cell.size() > most ? "..." : "");
}

/// Rows and columns are counted within the table, from 0.
class CsvFile {
 public:
  CsvFile(const std::filesystem::path& path, const data::CsvOptions& options)
      : path_(path.string()), options_(options), rows_(read_rows()) {
    if (!rows_.damage().empty()) refuse(rows_.damage());
    if (rows_.size() == 0) refuse("it has no rows");
    const std::size_t top = options_.header ? 0 : find_header(rows_);
    if (!options_.header) refuse_numbers_as_names(top);
    first_ = options_.header.value_or(true) ? top + 1 : top;
    const auto footer = static_cast<std::size_t>(options_.skip_footer.value_or(0));
    if (first_ + footer >= rows_.size()) refuse("it has no rows of data");
    size_ = rows_.size() - first_ - footer;
    find_columns(top);
    if (!options_.skip_footer) refuse_totals();
  }

  [[nodiscard]] const data::CsvOptions& options() const { return options_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] std::string_view cell(std::size_t row, std::size_t column) const {
    return rows_.cell(first_ + row, columns_[column]);
  }

  /// Letter case counts only where it tells two columns apart.
  [[nodiscard]] std::size_t column_named(const std::string& name) const {
    const bool exact = std::find(names_.begin(), names_.end(), name) != names_.end();
    const auto matches = [&](const std::string& each) {
      return exact ? each == name : same_letters(each, name);
    };
    const auto count = std::count_if(names_.begin(), names_.end(), matches);
    if (count == 1) return std::find_if(names_.begin(), names_.end(), matches) - names_.begin();
    if (count > 1) refuse(count, " columns are called ", quoted_cell(name));
    std::string known;
    for (std::size_t i = 0; i < std::min<std::size_t>(names_.size(), 30); ++i) {
      known += (i == 0 ? "" : ", ") + quoted_cell(names_[i]);
    }
    refuse("no column is called ", quoted_cell(name), "; there are ", known,
           names_.size() > 30 ? " and more" : "");
  }

  struct DecimalMarks {
    bool point = false;
    bool comma = false;
  };

  /// Which marks the columns of numbers use beyond doubt, as "0.5" does and "1.234" does not.
  [[nodiscard]] DecimalMarks find_decimal_marks() const {
    DecimalMarks marks;
    for (std::size_t column = 0; column < columns_.size(); ++column) {
      bool numeric = true;
      DecimalMarks with_column = marks;
      for (std::size_t row = 0; numeric && row < size_; ++row) {
        const std::string_view value = cell(row, column);
        const Readings readings(value);
        numeric = readings.is_number() || is_missing_value(value);
        with_column.point |= !readings.with_comma && value.find('.') != std::string_view::npos;
        with_column.comma |= !readings.with_point && value.find(',') != std::string_view::npos;
      }
      if (numeric) marks = with_column;
    }
    return marks;
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail("load_csv: \"", path_, "\": ", parts...);
  }

  /// Throws an error that gives the cell's place and its text, and then `parts`.
  template <class... Parts>
  [[noreturn]] void refuse_cell(std::size_t row, std::size_t column, const Parts&... parts) const {
    refuse("line ", rows_.line(first_ + row), ", column ", quoted_cell(names_[column]), ": ",
           quoted_cell(cell(row, column)), ' ', parts...);
  }

 private:
  void check_options() const {
    check(options_.skip_rows >= 0 && options_.skip_footer.value_or(0) >= 0,
          "load_csv: skip_rows and skip_footer must not be negative");
    const char mark = options_.decimal.value_or('.');
    check(mark == '.' || mark == ',', "load_csv: decimal must be '.' or ','");
    check(std::string_view(" \"\r\n").find(options_.separator.value_or(',')) == std::string::npos,
          "load_csv: the separator cannot be a space, a quote or a line end");
  }

  /// The file as UTF-8.
  [[nodiscard]] std::string read_text() const {
    Bytes bytes = ByteReader("load_csv", path_).read(max_data_bytes + 1);
    if (bytes.size() > max_data_bytes) refuse("it is over the limit of 2 GiB");
    const std::string_view start(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    if (start.starts_with("PK\3\4") || start.starts_with("\xd0\xcf\x11\xe0")) {
      refuse("it is a workbook or a zip archive; save its table as CSV");
    }
    if (start.starts_with("<!") || start.starts_with("version https://git-lfs")) {
      refuse("it is not CSV", wrong_file_hint(bytes));
    }
    const bool marked = start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff");
    const std::string encoding = options_.encoding.value_or(marked ? "UTF-16" : "UTF-8");
    auto [content, complete] = decode_text(std::move(bytes), encoding);
    if (content.size() > max_data_bytes) refuse("as UTF-8 it is over the limit of 2 GiB");
    // No text holds a zero, but UTF-16 seems to if it is read as something else.
    const auto end = std::find(content.begin(), content.end(), '\0');
    if (!complete || end != content.end()) {
      refuse("line ", std::count(content.begin(), end, '\n') + 1, " is not ", encoding,
             " text; name the file's encoding, as in {.encoding = \"windows-1252\"} or "
             "{.encoding = \"UTF-16LE\"}, or save it as CSV UTF-8");
    }
    return std::move(content);
  }

  /// Also settles the separator.
  CsvRows read_rows() {
    check_options();
    const std::string whole = read_text();
    std::string_view content = whole;
    if (content.starts_with("\xef\xbb\xbf")) content.remove_prefix(3);

    std::int64_t skipped = options_.skip_rows;
    // Excel's way to state the separator.
    if (content.starts_with("sep=") && content.find_first_of("\r\n") == 5) {
      options_.separator = options_.separator.value_or(content[4]);
      skipped = std::max<std::int64_t>(skipped, 1);
    }
    std::uint32_t line = 1;
    for (; line <= skipped && !content.empty(); ++line) {
      content.remove_prefix(std::min(content.find_first_of("\r\n"), content.size() - 1));
      content.remove_prefix(content.starts_with("\r\n") ? 2 : 1);
    }
    if (!options_.separator) options_.separator = find_separator(content);
    return {content, line, *options_.separator};
  }

  void refuse_numbers_as_names(std::size_t header) const {
    const bool may_be_one_number = options_.separator == ',' && rows_.width(header) == 2;
    for (std::size_t column = 0; column < rows_.width(header); ++column) {
      if (!Readings(rows_.cell(header, column)).is_number()) continue;
      refuse("line ", rows_.line(header), " stands where the header should, but holds the number ",
             quoted_cell(rows_.cell(header, column)), "; pass {.header = false} if there is none, ",
             "or else {.header = true}, with skip_rows for any lines above it",
             may_be_one_number ? ", or {.separator = ';'} if its comma is a decimal mark" : "");
    }
  }

  /// `top` is the header, or else the first row of data.
  void find_columns(std::size_t top) {
    const bool named = top != first_;
    const std::size_t width = named ? rows_.filled_width(top) : rows_.width(top);
    std::vector<bool> used(width);
    for (std::size_t row = top; row < first_ + size_; ++row) {
      // Spreadsheets pad rows with empty cells, but they pad all alike.
      const std::size_t cells = rows_.width(row);
      const bool padded_alike = cells == rows_.width(top) || cells == rows_.width(first_);
      if (cells < width || rows_.filled_width(row) > width || (cells > width && !padded_alike)) {
        refuse("line ", rows_.line(row), " has ", cells, cells == 1 ? " cell" : " cells",
               ", but line ", rows_.line(top), named ? " names " : " has ", width,
               "; the separator is ", quoted_cell({&*options_.separator, 1}),
               cells > width ? ", and a value that holds it needs quotes" : "");
      }
      for (std::size_t column = 0; column < width; ++column) {
        if (!rows_.cell(row, column).empty()) used[column] = true;
      }
    }
    for (std::size_t column = 0; column < width; ++column) {
      if (!used[column]) continue;
      columns_.push_back(column);
      names_.push_back(named ? std::string(rows_.cell(top, column)) : text(column));
    }
  }

  void refuse_totals() const {
    const std::size_t last = size_ - 1;
    std::size_t column = 0;
    while (cell(last, column).empty()) ++column;
    const std::string_view label = cell(last, column);
    if (!is_one_of(label, {"total", "total:", "totals", "grand total", "sum"})) return;
    for (std::size_t row = 0; row < last; ++row) {
      if (cell(row, column) == label) return;
    }
    refuse_cell(last, column, "looks like the start of a row of totals; ",
                "pass {.skip_footer = 1} to leave it out, or {.skip_footer = 0} to keep it");
  }

  std::string path_;
  data::CsvOptions options_;
  CsvRows rows_;
  /// The table's first row among `rows_`, and how many it has.
  std::size_t first_ = 0;
  std::size_t size_ = 0;
  /// The places in a row of the columns that have a name or a value.
  std::vector<std::size_t> columns_;
  std::vector<std::string> names_;
};

}  // namespace tinytensor::detail
