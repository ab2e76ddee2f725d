// Reads a number as spreadsheets write it: with a decimal point or comma, and grouped thousands.
#pragma once

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "tinytensor/data/letters.hpp"

namespace tinytensor::detail {

inline bool is_missing_value(std::string_view cell) {
  return is_one_of(cell, {"", "na", "n/a", "#n/a", "nan", "null", "none", "?"});
}

/// The number `digits` times 10 to the power of `exponent`, with nothing rounded yet.
struct Decimal {
  /// They may have a minus sign.
  std::string digits;
  std::int64_t exponent = 0;

  bool operator==(const Decimal&) const = default;

  /// `strtod` is given no decimal mark, since it would expect the locale's.
  [[nodiscard]] double to_double() const {
    return std::strtod((digits + 'e' + std::to_string(exponent)).c_str(), nullptr);
  }

  /// Nothing if it has a fraction, or is too large.
  [[nodiscard]] std::optional<std::int64_t> to_integer() const {
    const std::size_t last = digits.find_last_not_of("-0");
    if (last == std::string::npos) return 0;
    const std::int64_t zeros = exponent + static_cast<std::int64_t>(digits.size() - 1 - last);
    if (zeros < 0 || zeros > 18) return std::nullopt;
    const std::string whole = digits.substr(0, last + 1).append(zeros, '0');
    std::int64_t value = 0;
    if (std::from_chars(whole.data(), whole.data() + whole.size(), value).ec != std::errc{}) {
      return std::nullopt;
    }
    return value;
  }
};

/// Nothing unless all of `rest` is a number whose decimal mark is `mark`.
inline std::optional<Decimal> parse_decimal(std::string_view rest, char mark) {
  const auto skip = [&](std::initializer_list<std::string_view> choices) {
    for (const std::string_view choice : choices) {
      if (!rest.starts_with(choice)) continue;
      rest.remove_prefix(choice.size());
      return true;
    }
    return false;
  };
  const auto is_negative = [&] { return !skip({"+"}) && skip({"-", "\u2212"}); };
  const auto take_digits = [&] {
    std::size_t count = 0;
    while (count < rest.size() && rest[count] >= '0' && rest[count] <= '9') ++count;
    const std::string_view digits = rest.substr(0, count);
    rest.remove_prefix(count);
    return digits;
  };

  Decimal number{is_negative() ? "-" : ""};
  const std::string_view first = take_digits();
  number.digits += first;
  const bool may_group = !first.empty() && first.size() <= 3 && first[0] != '0';
  while (may_group && skip({mark == '.' ? "," : ".", " ", "\u00a0", "\u202f", "'", "\u2019"})) {
    const std::string_view group = take_digits();
    if (group.size() != 3) return std::nullopt;
    number.digits += group;
  }
  const std::string_view fraction = skip({{&mark, 1}}) ? take_digits() : "";
  if (first.empty() && fraction.empty()) return std::nullopt;
  number.digits += fraction;
  if (skip({"e", "E"})) {
    const int sign = is_negative() ? -1 : 1;
    const std::string_view power = take_digits();
    if (power.empty() || power.size() > 9) return std::nullopt;
    for (const char digit : power) number.exponent = number.exponent * 10 + sign * (digit - '0');
  }
  number.exponent -= static_cast<std::int64_t>(fraction.size());
  if (!rest.empty()) return std::nullopt;
  return number;
}

/// A cell's number under each decimal mark. "1.5" has one, and "1,234" has two that differ.
struct Readings {
  explicit Readings(std::string_view cell)
      : with_point(parse_decimal(cell, '.')), with_comma(parse_decimal(cell, ',')) {}

  [[nodiscard]] bool is_number() const { return with_point || with_comma; }
  [[nodiscard]] bool is_ambiguous() const {
    return with_point && with_comma && with_point != with_comma;
  }

  std::optional<Decimal> with_point;
  std::optional<Decimal> with_comma;
};

}  // namespace tinytensor::detail
