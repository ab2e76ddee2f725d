// Loads a CSV file as a table, whose columns become tensors.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tinytensor/data/csv_file.hpp"
#include "tinytensor/tensor/factories.hpp"

namespace tinytensor::detail {

/// Turns the cells of a file into elements.
class CellReader {
 public:
  explicit CellReader(const CsvFile& file) : file_(file) {}

  template <Numeric T>
  T read(std::size_t row, std::size_t column) {
    const std::optional<Decimal> number = number_at(row, column);
    if (!number) return read_word<T>(row, column);
    if constexpr (Floating<T>) {
      const auto value = static_cast<T>(number->to_double());
      if (std::isinf(value)) file_.refuse_cell(row, column, "is too large for ", dtype_of<T>);
      return value;
    } else {
      const auto value = number->to_integer();
      if (value && std::in_range<T>(*value)) return static_cast<T>(*value);
      file_.refuse_cell(row, column, "is not a whole number that fits ", dtype_of<T>);
    }
  }

 private:
  std::optional<Decimal> number_at(std::size_t row, std::size_t column) {
    const std::string_view cell = file_.cell(row, column);
    if (const auto mark = file_.options().decimal) return parse_decimal(cell, *mark);
    const Readings readings(cell);
    if (!readings.is_ambiguous()) {
      return readings.with_point ? readings.with_point : readings.with_comma;
    }
    if (!marks_) marks_ = file_.find_decimal_marks();
    if (marks_->point != marks_->comma) {
      return marks_->point ? readings.with_point : readings.with_comma;
    }
    // Between commas, 1.234 is plain CSV unless another number says otherwise.
    if (!marks_->comma && file_.options().separator == ',' && cell.find(',') == std::string::npos) {
      return readings.with_point;
    }
    file_.refuse_cell(row, column, "could be ", readings.with_point->to_double(), " or ",
                      readings.with_comma->to_double(),
                      "; pass {.decimal = '.'} or {.decimal = ','}");
  }

  template <Numeric T>
  [[nodiscard]] T read_word(std::size_t row, std::size_t column) const {
    const std::string_view cell = file_.cell(row, column);
    if (is_one_of(cell, {"true", "false"})) return same_letters(cell, "true") ? 1 : 0;
    if (Floating<T> && is_one_of(cell, {"inf", "infinity", "-inf", "-infinity"})) {
      return (cell[0] == '-' ? -1 : 1) * std::numeric_limits<T>::infinity();
    }
    if (!is_missing_value(cell)) file_.refuse_cell(row, column, "is not a number");
    if (const auto missing = file_.options().missing) return as_element<T>("load_csv", *missing);
    file_.refuse_cell(row, column, "is a missing value; {.missing = 0} would read it as 0");
  }

  const CsvFile& file_;
  /// Looked for only once a number is ambiguous.
  std::optional<CsvFile::DecimalMarks> marks_;
};

}  // namespace tinytensor::detail

namespace tinytensor::data {

/// A column of text as class numbers.
struct Categories {
  /// [rows]: the place of each row's text in `classes`.
  Tensor<std::int64_t> labels;
  /// The different texts, sorted.
  std::vector<std::string> classes;
};

/// The cells of a CSV file. A column is read as numbers only when it is asked for, so others may
/// hold dates or text. Names may be given in any letter case.
class Table {
 public:
  /// The number of rows of data.
  [[nodiscard]] std::int64_t size() const { return static_cast<std::int64_t>(file_->size()); }

  /// The columns' names. Without a header they are "0", "1" and so on.
  [[nodiscard]] std::vector<std::string> names() const { return file_->names(); }

  /// The named columns in that order, as [rows, columns].
  template <Numeric T = float>
  [[nodiscard]] Tensor<T> columns(const std::vector<std::string>& names) const {
    std::vector<std::size_t> chosen(names.size());
    for (std::size_t i = 0; i < names.size(); ++i) chosen[i] = file_->column_named(names[i]);
    return read<T>(chosen, {size(), std::ssize(chosen)});
  }

  /// All columns, as [rows, columns].
  template <Numeric T = float>
  [[nodiscard]] Tensor<T> to_tensor() const {
    std::vector<std::size_t> all(file_->names().size());
    std::iota(all.begin(), all.end(), 0);
    return read<T>(all, {size(), std::ssize(all)});
  }

  /// One column, as [rows].
  template <Numeric T = float>
  [[nodiscard]] Tensor<T> column(const std::string& name) const {
    return read<T>({file_->column_named(name)}, {size()});
  }

  /// One column's cells as they are written, without their quotes.
  [[nodiscard]] std::vector<std::string> text(const std::string& name) const {
    const std::size_t place = file_->column_named(name);
    std::vector<std::string> cells(file_->size());
    for (std::size_t row = 0; row < cells.size(); ++row) cells[row] = file_->cell(row, place);
    return cells;
  }

  /// Numbers the different texts of a column in sorted order. An empty cell is an error.
  [[nodiscard]] Categories categories(const std::string& name) const {
    const std::vector<std::string> cells = text(name);
    std::vector<std::string> classes = cells;
    std::sort(classes.begin(), classes.end());
    classes.erase(std::unique(classes.begin(), classes.end()), classes.end());
    const Tensor<std::int64_t> labels = empty<std::int64_t>({size()});
    std::int64_t* const out = labels.mutable_data();
    for (std::size_t row = 0; row < cells.size(); ++row) {
      if (cells[row].empty()) file_->refuse_cell(row, file_->column_named(name), "names no class");
      out[row] = std::lower_bound(classes.begin(), classes.end(), cells[row]) - classes.begin();
    }
    return {labels, classes};
  }

 private:
  friend detail::Access;
  Table(detail::Access /*key*/, std::shared_ptr<const detail::CsvFile> file)
      : file_(std::move(file)) {}

  template <class T>
  [[nodiscard]] Tensor<T> read(const std::vector<std::size_t>& chosen, const Shape& shape) const {
    Tensor<T> values = empty<T>(shape);
    T* out = values.mutable_data();
    detail::CellReader cells(*file_);
    for (std::size_t row = 0; row < file_->size(); ++row) {
      for (const std::size_t place : chosen) *out++ = cells.read<T>(row, place);
    }
    return values;
  }

  std::shared_ptr<const detail::CsvFile> file_;
};

/// Reads a CSV file of up to 2 GiB, gzipped or not, as programs and spreadsheets save it.
inline Table load_csv(const std::filesystem::path& path, const CsvOptions& options = {}) {
  return detail::Access::wrap<Table>(std::make_shared<const detail::CsvFile>(path, options));
}

}  // namespace tinytensor::data
