// Compares words without regard to the case of their ASCII letters, whatever the locale.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

namespace tinytensor::detail {

inline bool same_letters(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [&](char x, char y) { return lower(x) == lower(y); });
}

inline bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::any_of(words.begin(), words.end(),
                     [&](std::string_view each) { return same_letters(word, each); });
}

}  // namespace tinytensor::detail
