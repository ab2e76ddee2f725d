// Gives every recorded node a Python name, and spells each op with the names of its inputs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/codegen/python_text.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/record/recording.hpp"

namespace tinytensor::detail::codegen {

using record::RecordedNode;
using record::Recording;
using record::Tally;

/// Hands out identifiers, each only once.
class Namer {
 public:
  /// Keeps the variables that an expression reads, such as `float`, from being hidden by a node.
  TINYTENSOR_COLD void reserve_words_of(std::string_view expression) {
    char before = ' ';
    while (!expression.empty()) {
      const std::string_view word = leading_word(expression);
      const char first = expression[0];
      expression.remove_prefix(word.empty() ? 1 : word.size());
      const bool keyword_argument = expression.starts_with('=') && !expression.starts_with("==");
      const bool variable = before != '.' && before != '"' && before != '\'' && !keyword_argument;
      if (!word.empty() && variable) ++taken_[word];
      before = first;
    }
  }

  /// `wanted` itself if it is free and not `numbered`, else with the next free number after it.
  TINYTENSOR_COLD std::string claim(const std::string& wanted, bool numbered) {
    if (!numbered && !is_reserved(wanted) && taken_[wanted]++ == 0) return wanted;
    while (true) {
      std::string name = text(wanted, '_', ++last_number_[wanted]);
      if (taken_[name]++ == 0) return name;
    }
  }

 private:
  static bool is_reserved(std::string_view word) {
    return is_keyword(word) || is_among(word, " torch F math record close eval optimizer ");
  }

  Tally taken_, last_number_;
};

/// What to call a node that the user has not named, or has named in another alphabet.
TINYTENSOR_COLD inline std::string default_name(const Node& node) {
  if (node.is_leaf()) return node.requires_grad() ? "parameter" : "constant";
  const std::string name = identifier_like(node.op_name());
  return name.empty() ? "custom" : name;
}

/// Sets each node's `name`. A parameter that is part of several models goes by its path in the one
/// that holds most of this graph's parameters. If two hold as many, the one it joined first wins.
TINYTENSOR_COLD inline void find_names(List<RecordedNode>& nodes) {
  std::uint64_t first_op = last_serial();
  for (const RecordedNode& entry : nodes) {
    if (!entry.node->is_leaf()) first_op = std::min(first_op, entry.node->serial);
  }
  const auto paths_of = [&](const Node& node) {
    List<Registration::Path> paths;
    if (node.registration) node.registration->list_paths(paths, first_op);
    return paths;
  };
  const auto key = [](const void* model) { return text(reinterpret_cast<std::uintptr_t>(model)); };
  Tally held;  // by model
  Tally last_counted;
  for (std::size_t place = 0; place < nodes.size(); ++place) {
    for (const Registration::Path& path : paths_of(*nodes[place].node)) {
      const std::string model = key(path.model);
      if (std::exchange(last_counted[model], place + 1) != place + 1) ++held[model];
    }
  }
  for (RecordedNode& entry : nodes) {
    entry.name = entry.node->name;
    if (!entry.name.empty()) continue;
    std::size_t most = 0;
    for (const Registration::Path& path : paths_of(*entry.node)) {
      if (held[key(path.model)] <= most) continue;
      most = held[key(path.model)];
      entry.name = path.name;
    }
  }
}

/// The node's op in PyTorch, with the identifiers of its operands in place of `{0}`, `{1}`.
TINYTENSOR_COLD inline std::string spelled(const Recording& recording, const RecordedNode& entry) {
  const std::string pattern = entry.node->torch();
  std::string out;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    std::size_t end = at + 1;
    std::size_t operand = 0;
    while (pattern[at] == '{' && is_digit(pattern[end]) && operand < entry.operands.size()) {
      operand = 10 * operand + static_cast<std::size_t>(pattern[end++] - '0');
    }
    if (end > at + 1 && pattern[end] == '}' && operand < entry.operands.size()) {
      out += recording.operand(entry, operand).identifier;
      at = end;
    } else {
      out += pattern[at];
    }
  }
  return out;
}

/// Sets each node's `name`, `identifier` and `python`.
TINYTENSOR_COLD inline void name_nodes(Recording& recording) {
  Namer namer;
  List<RecordedNode>& nodes = recording.nodes();
  find_names(nodes);
  for (const RecordedNode& entry : nodes) namer.reserve_words_of(entry.node->torch());
  // The user's names go first, so that none has to give way to a made-up one.
  for (RecordedNode& entry : nodes) {
    const std::string wanted = identifier_like(entry.name);
    if (!wanted.empty()) entry.identifier = namer.claim(wanted, false);
  }
  for (const RecordedNode& entry : nodes) {
    for (const Effect& effect : entry.node->effects()) {
      std::string& identifier = recording[*entry.node->inputs[effect.input].node].identifier;
      if (identifier.empty()) identifier = namer.claim(effect.name, true);
    }
  }
  for (RecordedNode& entry : nodes) {
    if (entry.identifier.empty()) {
      const bool root = &entry == &recording.root();
      const char* result = entry.node->value.shape.numel() == 1 ? "loss" : "output";
      entry.identifier = namer.claim(root ? result : default_name(*entry.node), !root);
    }
    entry.python = spelled(recording, entry);
  }
}

}  // namespace tinytensor::detail::codegen
