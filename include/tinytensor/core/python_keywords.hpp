// The words that Python does not allow as names.
#pragma once

#include <string_view>

#include "tinytensor/core/error.hpp"

namespace tinytensor::detail {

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

}  // namespace tinytensor::detail
