// Python's words: identifiers and keywords.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/core/error.hpp"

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

/// Whether `word` is in a list whose words have a space on each side.
TINYTENSOR_COLD inline bool is_among(std::string_view word, std::string_view list) {
  return list.find(text(' ', word, ' ')) != std::string_view::npos;
}

inline bool is_constant_word(std::string_view word) { return is_among(word, " True False None "); }

inline bool is_keyword(std::string_view word) {
  return is_constant_word(word) ||
         is_among(word,
                  " and as assert async await break class continue def del elif else except finally"
                  " for from global if import in is lambda nonlocal not or pass raise return try"
                  " while with yield __debug__ ");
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
