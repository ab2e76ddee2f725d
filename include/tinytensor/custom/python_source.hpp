// Quotes a user's expression and preamble, so that the script is sure to parse.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/codegen/python_text.hpp"
#include "tinytensor/io/json_string.hpp"

namespace tinytensor::detail::codegen {

/// `source` as an indented string literal of several lines.
TINYTENSOR_COLD inline std::string block_literal(std::string_view source) {
  std::string out = "\"\"\"\n";
  while (!source.empty()) {
    std::string_view line = source.substr(0, source.find('\n'));
    source.remove_prefix(std::min(line.size() + 1, source.size()));
    if (line.ends_with('\r')) line.remove_suffix(1);
    const std::string quoted = json_string(line);
    if (!line.empty()) out.append(8, ' ').append(quoted, 1, quoted.size() - 2);
    out += '\n';
  }
  return out + R"(    """)";
}

/// Recognises ordinary Python expressions: calls, arithmetic, indexing and simple literals.
/// One syntax error would stop a whole script, so what this does not accept is written as a string.
class PlainExpression {
 public:
  TINYTENSOR_COLD static bool accepts(std::string_view source) {
    constexpr std::size_t longest = 400;  // which also keeps nesting within Python's limit
    PlainExpression parser(source);
    return source.size() <= longest && parser.expression() && parser.rest_.empty();
  }

 private:
  explicit PlainExpression(std::string_view source) : rest_(source) { advance(0); }

  void advance(std::size_t length) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' ', length), rest_.size()));
  }

  TINYTENSOR_COLD bool take(std::string_view token) {
    if (!rest_.starts_with(token)) return false;
    advance(token.size());
    return true;
  }

  bool name() {
    const std::string_view word = leading_word(rest_);
    return !word.empty() && !is_digit(word[0]) && !is_keyword(word) && take(word);
  }

  bool number() {
    std::size_t end = 0;
    const auto skip = [&](std::string_view allowed) {
      const bool found = end < rest_.size() && allowed.find(rest_[end]) != std::string_view::npos;
      end += found ? 1 : 0;
      return found;
    };
    const auto digits = [&] {
      const std::size_t start = end;
      while (end < rest_.size() && is_digit(rest_[end])) ++end;
      return end - start;
    };
    if (digits() > 1 && rest_[0] == '0') return false;
    if (skip(".")) digits();
    if (skip("eE")) {
      skip("+-");
      if (digits() == 0) return false;
    }
    advance(end);
    return true;
  }

  bool string() {
    for (std::size_t end = 1; end < rest_.size(); ++end) {
      if (rest_[end] == rest_[0]) return take(rest_.substr(0, end + 1));
      if (!is_word_character(rest_[end]) && !is_among({&rest_[end], 1}, " , . - >   ")) break;
    }
    return false;
  }

  TINYTENSOR_COLD bool operand() {
    while (take("-") || take("+") || take("~")) continue;
    if (rest_.empty()) return false;
    if (is_digit(rest_[0])) return number();
    if (rest_[0] == '"' || rest_[0] == '\'') return string();
    if (is_constant_word(leading_word(rest_))) return take(leading_word(rest_));
    bool valid = take("(") ? items(")") : take("[") ? items("]") : name();
    while (valid) {
      if (take(".")) {
        valid = name();
      } else if (take("(")) {
        valid = arguments();
      } else if (take("[")) {
        valid = subscripts();
      } else {
        return true;
      }
    }
    return false;
  }

  TINYTENSOR_COLD bool expression() {
    const auto binary_operator = [&] {
      return take("**") || take("//") || take("<=") || take(">=") || take("==") || take("!=") ||
             (rest_.find_first_of("+-*/%@<>&|^") == 0 && take(rest_.substr(0, 1)));
    };
    while (operand()) {
      if (!binary_operator()) return true;
    }
    return false;
  }

  bool items(std::string_view closer) {
    while (!take(closer)) {
      if (!expression() || !(take(",") || rest_.starts_with(closer))) return false;
    }
    return true;
  }

  bool arguments() {
    std::string keywords = " ";
    while (!take(")")) {
      const std::string_view start = rest_;
      const std::string_view word = leading_word(rest_);
      if (name() && !rest_.starts_with("==") && take("=")) {
        if (is_among(word, keywords)) return false;
        keywords += text(word, ' ');
      } else {
        if (keywords.size() > 1) return false;
        rest_ = start;
      }
      if (!expression() || !(take(",") || rest_.starts_with(')'))) return false;
    }
    return true;
  }

  bool subscripts() {
    const auto optional = [&] { return rest_.find_first_of(":,]") == 0 || expression(); };
    do {
      if (take("...")) continue;
      if (!rest_.starts_with(':') && !expression()) return false;
      for (int colons = 0; colons < 2 && take(":"); ++colons) {
        if (!optional()) return false;
      }
    } while (take(","));
    return take("]");
  }

  std::string_view rest_;
};

}  // namespace tinytensor::detail::codegen
