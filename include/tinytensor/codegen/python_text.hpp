// Python's identifiers: reading them from text, and making them from names.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/core/macros.hpp"
#include "tinytensor/core/python_keywords.hpp"

namespace tinytensor::detail::codegen {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

constexpr bool is_word_character(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/// The run of letters, digits and underscores that starts `source`.
TINYTENSOR_COLD inline std::string_view leading_word(std::string_view source) {
  std::size_t length = 0;
  while (length < source.size() && is_word_character(source[length])) ++length;
  return source.substr(0, length);
}

/// The ASCII identifier nearest to `name`: `fc1.weight` gives `fc1_weight`. It may be empty.
TINYTENSOR_COLD inline std::string identifier_like(std::string_view name) {
  constexpr std::size_t longest = 64;
  std::string out;
  bool gap = false;
  for (const char c : name) {
    const bool kept = is_word_character(c) && c != '_';
    if (kept && out.size() < longest) {
      if (out.empty() ? is_digit(c) : gap) out += '_';
      out += c;
    }
    gap = !kept;
  }
  return out;
}

}  // namespace tinytensor::detail::codegen
