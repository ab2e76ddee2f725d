// Takes an op's PyTorch expression apart. That expression is the op's specification, and the only
// form in which a node of the graph shows its attributes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tinytensor::detail::onnx::exporting {

using Words = std::vector<std::string>;

/// The parts between the separators that lie outside all brackets, without spaces at their start.
inline Words split_at(char separator, std::string_view whole) {
  Words parts(1);
  int depth = 0;
  for (const char letter : whole) {
    if (letter == '(' || letter == '[') ++depth;
    if (letter == ')' || letter == ']') --depth;
    if (letter == separator && depth == 0) {
      parts.emplace_back();
    } else if (letter != ' ' || !parts.back().empty()) {
      parts.back() += letter;
    }
  }
  return parts;
}

/// The place of the bracket that closes the one at `open`, or the size if there is none.
inline std::size_t closing_bracket(std::string_view whole, std::size_t open) {
  int depth = 0;
  for (std::size_t at = open; at < whole.size(); ++at) {
    if (whole[at] == '(' || whole[at] == '[') ++depth;
    if ((whole[at] == ')' || whole[at] == ']') && --depth == 0) return at;
  }
  return whole.size();
}

/// An expression as one call:
///
///   torch.topk({0}, 3).indices   topk.indices   {0}  3
///   {0}.narrow(1, 0, 4)          narrow         {0}  1  0  4
///   {0} * 2.0                    mul            {0}  2.0
///   {0}[:, 1:]                   getitem        {0}  [:, 1:]
///
/// Any other expression gives a function that no table lists.
struct Spelling {
  std::string function;
  /// A keyword argument is `name=value`.
  Words arguments;

  explicit Spelling(const std::string& expression) {
    const Words words = split_at(' ', expression);
    if (words.size() == 3) {
      function = operator_name(words[1]);
      arguments = {words[0], words[2]};
    } else if (words.size() == 1 && (expression.starts_with('-') || expression.starts_with('~'))) {
      function = expression[0] == '-' ? "neg" : "logical_not";
      arguments = {expression.substr(1)};
    } else if (words.size() == 1) {
      read_call(expression);
    }
  }

 private:
  static std::string_view operator_name(std::string_view symbol) {
    constexpr std::pair<std::string_view, std::string_view> names[] = {
        {"+", "add"}, {"-", "sub"},         {"*", "mul"},       {"/", "div"}, {"@", "matmul"},
        {"==", "eq"}, {"!=", "ne"},         {"<", "lt"},        {"<=", "le"}, {">", "gt"},
        {">=", "ge"}, {"&", "logical_and"}, {"|", "logical_or"}};
    for (const auto& [known, name] : names) {
      if (known == symbol) return name;
    }
    return {};
  }

  void read_call(const std::string& expression) {
    const std::size_t open = expression.find_first_of("([");
    const std::size_t close = closing_bracket(expression, open);
    if (close == expression.size()) return;
    const std::string callee = expression.substr(0, open);
    const std::string inside = expression.substr(open + 1, close - open - 1);
    if (callee == "{0}.index_select" && inside.find("torch.tensor(") != std::string::npos) {
      // A chain of selections by lists, as for nearest pixels: the calls become one argument.
      const Words links = split_at('.', expression);
      function = "index_select_by_lists";
      arguments = {links[0], '[' + links[1]};
      for (std::size_t i = 2; i < links.size(); ++i) arguments[1] += ", " + links[i];
      arguments[1] += ']';
      return;
    }
    if (expression[open] == '[') {
      function = "getitem";
      arguments = {callee, '[' + inside + ']'};
    } else if (const std::size_t dot = callee.find('.'); dot == std::string::npos) {
      function = callee;
      arguments = split_at(',', inside);
    } else {
      const std::string owner = callee.substr(0, dot);
      function = callee.substr(dot + 1);
      // The method `unfold` is another op.
      if (callee == "F.unfold") function = "im2col";
      if (!inside.empty()) arguments = split_at(',', inside);
      if (owner != "torch" && owner != "F") arguments.insert(arguments.begin(), owner);
    }
    function += expression.substr(close + 1);
  }
};

}  // namespace tinytensor::detail::onnx::exporting
