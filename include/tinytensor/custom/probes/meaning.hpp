// Reads the text of a custom op's PyTorch expression for signs of what the op and its inputs are.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

#include "tinytensor/core/error.hpp"
#include "tinytensor/core/list.hpp"

namespace tinytensor::detail::probing {

using Phrases = std::initializer_list<std::string_view>;

/// Only the choice of probes rests on this, never a verdict, so words are evidence enough.
class Meaning {
 public:
  Meaning(std::string_view name, std::string_view expression, std::string_view preamble)
      : expression_(without_spaces(expression)), name_words_(words_of(name)) {
    const std::string code = with_definitions(std::string(expression), preamble);
    code_ = without_spaces(code);
    words_ = words_of(code);
  }

  /// The expression, and the parts of the preamble that it uses, without spaces.
  [[nodiscard]] const std::string& code() const { return code_; }

  /// Whether the code has one of `words`. Underscores part words: `log_softmax` has `softmax`.
  [[nodiscard]] bool has(Phrases words) const { return among(words_, words); }
  /// As `has`, but the op's name counts too.
  [[nodiscard]] bool hints(Phrases words) const { return has(words) || among(name_words_, words); }

  [[nodiscard]] bool contains(Phrases phrases) const {
    for (const std::string_view phrase : phrases) {
      if (code_.find(phrase) != std::string::npos) return true;
    }
    return false;
  }

  /// Whether one of `phrases` stands right before `{operand}`.
  [[nodiscard]] bool precedes(std::size_t operand, Phrases phrases) const {
    for (const std::string_view phrase : phrases) {
      if (expression_.find(text(phrase, '{', operand, '}')) != std::string::npos) return true;
    }
    return false;
  }

  /// Whether one of `phrases` follows `{operand}`, or a slice or a reshaping of it.
  [[nodiscard]] bool follows(std::size_t operand, Phrases phrases) const {
    const std::string mark = text('{', operand, '}');
    for (std::size_t at = expression_.find(mark); at != std::string::npos;
         at = expression_.find(mark, at + 1)) {
      std::string_view rest = std::string_view(expression_).substr(at + mark.size());
      while (!starts_with_any(rest, phrases) &&
             starts_with_any(rest, {"[", ".view(", ".reshape(", ".flatten(", ".unsqueeze(",
                                    ".squeeze(", ".expand(", ".float(", ".contiguous("})) {
        rest = after_brackets(rest);
      }
      if (starts_with_any(rest, phrases)) return true;
    }
    return false;
  }

  /// Whether it has a softmax in some form.
  [[nodiscard]] bool has_softmax() const {
    return has({"softmax", "logsumexp", "logcumsumexp", "attention"}) ||
           (contains({"cross_entropy", "CrossEntropy"}) && !has({"binary"})) ||
           (has({"exp"}) && has({"max", "amax"}));
  }

  [[nodiscard]] bool has_product() const {
    return contains({"@"}) || has({"matmul", "einsum", "linear", "mm", "bmm", "addmm", "mv", "dot",
                                   "conv1d", "conv2d", "conv3d", "conv", "attention"});
  }

  /// Whether it ranks values, for which PyTorch does not say how ties are broken.
  [[nodiscard]] bool has_ranking() const {
    return has({"topk", "sort", "argsort", "kthvalue", "median", "mode"});
  }

  [[nodiscard]] bool has_recurrence() const {
    return has({"cumprod", "cumsum"}) || (has({"for"}) && !has_softmax());
  }

  [[nodiscard]] bool has_norm() const {
    return has({"norm", "normalize", "rsqrt"}) || (has({"sqrt", "var", "std"}) && !has_softmax());
  }

  [[nodiscard]] bool has_rotation() const {
    return hints({"cos", "sin", "polar", "complex", "rope", "rotary", "rotate"}) ||
           (has({"cat", "stack", "flip", "roll"}) && contains({"-"}));
  }

  /// Whether something in it treats values as whole numbers or as truth values.
  [[nodiscard]] bool has_integers() const {
    return contains({"%", "//", "&", ">>", "==", "!="}) ||
           has({"long", "int", "int8", "uint8", "int32", "int64", "bool", "floor", "fmod",
                "remainder", "trunc", "arange"});
  }

 private:
  static bool is_alphanumeric(char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  }

  static bool starts_with_any(std::string_view source, Phrases phrases) {
    for (const std::string_view phrase : phrases) {
      if (source.starts_with(phrase)) return true;
    }
    return false;
  }

  static bool among(const std::string& list, Phrases words) {
    for (const std::string_view word : words) {
      if (list.find(text(' ', word, ' ')) != std::string::npos) return true;
    }
    return false;
  }

  static std::string without_spaces(std::string_view source) {
    std::string out;
    for (const char c : source) {
      if (c != ' ' && c != '\n') out += c;
    }
    return out;
  }

  /// With a space on each side of every word. `joiner` counts as a letter.
  static std::string words_of(std::string_view source, char joiner = 'a') {
    std::string out = " ";
    for (const char c : source) out += is_alphanumeric(c) || c == joiner ? c : ' ';
    return out + ' ';
  }

  /// What follows the first bracket and its partner.
  static std::string_view after_brackets(std::string_view source) {
    int depth = 0;
    for (std::size_t at = 0; at < source.size(); ++at) {
      if (source[at] == '(' || source[at] == '[') ++depth;
      if ((source[at] == ')' || source[at] == ']') && --depth == 0) return source.substr(at + 1);
    }
    return {};
  }

  /// A preamble's top-level statements, without comments.
  static List<std::string> statements_of(std::string_view preamble) {
    List<std::string> statements;
    std::size_t margin = std::string_view::npos;
    while (!preamble.empty()) {
      std::string_view line = preamble.substr(0, preamble.find('\n'));
      preamble.remove_prefix(std::min(line.size() + 1, preamble.size()));
      line = line.substr(0, line.find('#'));
      const std::size_t indent = line.find_first_not_of(" \t\r");
      if (indent == std::string_view::npos) continue;
      if (statements.empty()) margin = indent;
      if (statements.empty() || (indent <= margin && line[indent] != ')')) statements.push_back({});
      statements.back() += text(line.substr(indent), '\n');
    }
    return statements;
  }

  /// Many ops may share one preamble, so only the definitions that `code` reaches are added to it.
  static std::string with_definitions(std::string code, std::string_view preamble) {
    List<std::string> statements = statements_of(preamble);
    for (bool grew = true; grew;) {
      grew = false;
      for (std::string& statement : statements) {
        const std::string words = words_of(statement, '_');
        const std::size_t start = words.starts_with(" def ")     ? 5
                                  : words.starts_with(" class ") ? 7
                                                                 : 1;
        const std::string name = words.substr(start, words.find(' ', start) - start);
        if (name.empty() || !among(words_of(code, '_'), {name})) continue;
        code += text('\n', statement);
        statement.clear();
        grew = true;
      }
    }
    return code;
  }

  std::string expression_;
  std::string name_words_;
  std::string code_;
  std::string words_;
};

}  // namespace tinytensor::detail::probing
