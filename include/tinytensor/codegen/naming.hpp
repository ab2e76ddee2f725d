// Gives every recorded node, and every custom op's preamble, a Python name of its own.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/codegen/python_text.hpp"
#include "tinytensor/custom/custom_op.hpp"

namespace tinytensor::detail::codegen {

/// A count for each of some strings.
using Tally = std::map<std::string, std::size_t>;

/// The node as a user's own op, or null.
inline const CustomNodeBase* as_custom(const RecordedNode& entry) {
  return dynamic_cast<const CustomNodeBase*>(entry.node);
}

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
      if (!word.empty() && variable) taken_[std::string(word)];
      before = first;
    }
  }

  /// `wanted` itself if it is free and not `numbered`, else with the next free number after it.
  TINYTENSOR_COLD std::string claim(const std::string& wanted, bool numbered) {
    std::string name = wanted;
    if (!numbered && !is_reserved(wanted) && !taken_.contains(wanted)) {
      taken_[name];
      return name;
    }
    do {
      name = text(wanted, '_', ++last_number_[wanted]);
    } while (taken_.contains(name));
    taken_[name];
    return name;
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

/// Sets each node's `name`. A parameter may be part of several models: it goes by its path in the
/// one that holds most of this graph's parameters, and of equals, in the one that it joined first.
TINYTENSOR_COLD inline void find_names(List<RecordedNode>& nodes) {
  std::uint64_t first_op = nodes_created();
  for (const RecordedNode& entry : nodes) {
    if (!entry.node->is_leaf() && !entry.outside_graph)
      first_op = std::min(first_op, entry.node->age_rank);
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

TINYTENSOR_COLD inline void name_nodes(Recording& recording) {
  Namer namer;
  List<RecordedNode>& nodes = recording.nodes();
  find_names(nodes);
  for (const RecordedNode& entry : nodes) namer.reserve_words_of(entry.expression);
  // The user's names go first, so that none has to give way to a made-up one.
  for (RecordedNode& entry : nodes) {
    const std::string wanted = identifier_like(entry.name);
    if (!wanted.empty()) entry.identifier = namer.claim(wanted, false);
  }
  for (const RecordedNode& entry : nodes) {
    if (entry.node->type != OpType::batch_norm) continue;
    const char* role = "running_mean";
    for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
      if (!entry.run.uses[i].after) continue;
      std::string& identifier = nodes[entry.inputs[i]].identifier;
      if (identifier.empty()) identifier = namer.claim(role, true);
      role = "running_var";
    }
  }
  for (RecordedNode& entry : nodes) {
    if (!entry.identifier.empty()) continue;
    const bool root = &entry == &recording.root();
    const char* result = entry.node->value.numel() == 1 ? "loss" : "output";
    entry.identifier = namer.claim(root ? result : default_name(*entry.node), !root);
  }

  Namer preamble_namer;
  Tally first_user;  // by the preamble's text
  for (std::size_t place = 0; place < nodes.size(); ++place) {
    const CustomNodeBase* custom = as_custom(nodes[place]);
    if (custom == nullptr || custom->preamble().empty()) continue;
    const bool known = first_user.contains(custom->preamble());
    if (!known) first_user[custom->preamble()] = place;
    nodes[place].preamble = known ? nodes[first_user[custom->preamble()]].preamble
                                  : preamble_namer.claim(default_name(*custom), false);
  }
}

}  // namespace tinytensor::detail::codegen
