// Reads JSON from a file piece by piece, so that damage is met before memory is spent on it.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "tinytensor/core/error.hpp"
#include "tinytensor/io/json_string.hpp"

namespace tinytensor::detail {

/// The caller says what comes next; anything else is an Error.
class JsonReader {
 public:
  static constexpr int max_depth = 16;

  /// Reads the next `length` bytes of `file`.
  JsonReader(std::FILE* file, std::uint64_t length) : file_(file), length_(length) { advance(); }

  /// Calls `member(key)` for each member, which must read the value.
  template <class Member>
  void object(const Member& member) {
    sequence('{', '}', [&] {
      const std::string key = string();
      expect(':');
      member(key);
    });
  }

  /// Calls `item()` for each item, which must read it.
  template <class Item>
  void array(const Item& item) {
    sequence('[', ']', item);
  }

  std::string string() {
    expect('"');
    std::string out;
    while (next_ != '"') {
      if (next_ < ' ') refuse("a closing quote");
      const char letter = static_cast<char>(advance());
      if (letter == '\\') {
        unescape(out);
      } else {
        out += letter;
      }
    }
    if (!is_utf8(out)) refuse("UTF-8 text");
    advance();
    return out;
  }

  /// A whole number from 0 to 2^63 - 1.
  std::int64_t count() {
    skip_space();
    if (!at_digit()) refuse("a whole number that is not negative");
    std::int64_t value = 0;
    while (at_digit()) {
      if (__builtin_mul_overflow(value, 10, &value) ||
          __builtin_add_overflow(value, advance() - '0', &value)) {
        refuse("a number below 2^63");
      }
    }
    return value;
  }

  /// Reads `null` if it comes next.
  bool null() {
    if (!accept('n')) return false;
    for (const char letter : std::string_view("ull")) {
      if (advance() != letter) refuse("null");
    }
    return true;
  }

  /// Passes over a value of any kind.
  void skip() {
    skip_space();
    if (next_ == '{') return object([&](const std::string&) { skip(); });
    if (next_ == '[') return array([&] { skip(); });
    if (next_ == '"') return static_cast<void>(string());
    const auto in_word = [&] { return at_digit() || at_one_of("+-.Eaeflnrstu"); };
    if (!in_word()) refuse("a value");
    while (in_word()) advance();
  }

  /// Only white space may be left.
  void end() {
    skip_space();
    if (next_ != EOF) refuse("the end");
  }

 private:
  template <class Item>
  void sequence(char open, char close, const Item& item) {
    expect(open);
    check(++depth_ <= max_depth, "its JSON is nested more than ", int{max_depth}, " levels deep");
    if (!accept(close)) {
      do {
        item();
      } while (accept(','));
      expect(close);
    }
    --depth_;
  }

  void unescape(std::string& out) {
    const std::size_t simple = std::string_view("\"\\/bfnrt").find(static_cast<char>(next_));
    if (simple != std::string_view::npos) {
      out += "\"\\/\b\f\n\r\t"[simple];
      advance();
      return;
    }
    unsigned code = code_unit();
    if (code >= 0xd800 && code < 0xdc00) {
      const unsigned low = advance() == '\\' ? code_unit() : 0;
      if (low < 0xdc00 || low > 0xdfff) refuse("the second half of a surrogate pair");
      code = 0x10000 + ((code - 0xd800) << 10U) + (low - 0xdc00);
    }
    unsigned more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    out += static_cast<char>((more == 0 ? 0 : 0xff80U >> more) | code >> (6 * more));
    while (more-- > 0) out += static_cast<char>(0x80U | (code >> (6 * more) & 0x3fU));
  }

  unsigned code_unit() {
    if (advance() != 'u') refuse("a valid escape");
    unsigned code = 0;
    for (int i = 0; i < 4; ++i) {
      if (!at_digit() && !at_one_of("abcdefABCDEF")) refuse("four hexadecimal digits");
      code = 16 * code + static_cast<unsigned>(at_digit() ? next_ - '0' : (next_ | ' ') - 'a' + 10);
      advance();
    }
    return code;
  }

  /// Returns the byte that was next.
  int advance() {
    const int current = next_;
    next_ = position_++ < length_ ? std::getc(file_) : EOF;
    return current;
  }

  [[nodiscard]] bool at_digit() const { return next_ >= '0' && next_ <= '9'; }
  [[nodiscard]] bool at_one_of(std::string_view letters) const {
    return letters.find(static_cast<char>(next_)) != std::string_view::npos;
  }

  void skip_space() {
    while (at_one_of(" \t\r\n")) advance();
  }

  bool accept(char letter) {
    skip_space();
    return next_ == letter && advance() == letter;
  }

  void expect(char letter) {
    if (!accept(letter)) refuse(text('\'', letter, '\''));
  }

  [[noreturn]] void refuse(std::string_view wanted) const {
    fail("expected ", wanted, " at byte ", position_ - 1, " of its JSON");
  }

  std::FILE* file_;
  std::uint64_t length_;
  std::uint64_t position_ = 0;
  int next_ = EOF;
  int depth_ = 0;
};

}  // namespace tinytensor::detail
