// Prints a module as a tree of its layers, with their numbers of parameters.
#pragma once

#include <cxxabi.h>

#include <cstdint>
#include <cstdlib>
#include <ostream>
#include <string>
#include <typeinfo>

#include "tinytensor/nn/module.hpp"

namespace tinytensor {
namespace detail {

/// A class's name without its namespaces and template arguments.
inline std::string short_name(const std::type_info& type) {
  char* readable = abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr);
  const std::string full = readable != nullptr ? readable : type.name();
  std::free(readable);
  std::string name;
  int depth = 0;
  for (const char letter : full) {
    if (letter == '<') ++depth;
    if (depth == 0) name += letter;
    if (depth == 0 && letter == ':') name.clear();
    if (letter == '>') --depth;
  }
  return name;
}

inline std::string with_commas(Index count) {
  std::string digits = text(count);
  for (auto end = static_cast<Index>(digits.size()) - 3; end > 0; end -= 3) {
    digits.insert(static_cast<std::size_t>(end), ",");
  }
  return digits;
}

inline void print_module(std::ostream& out, const ModuleState& module, const std::type_info& type,
                         const std::string& indent) {
  out << short_name(type) << '(' << module.description;
  bool nested = false;
  Index own = 0;
  for (const Shared<Entry>& entry : module.entries) {
    if (entry->is_parameter && entry->node) own += entry->node->value.numel();
    if (!entry->child) continue;
    out << '\n' << indent << "  (" << entry->name << "): ";
    print_module(out, *entry->child, *entry->type, indent + "  ");
    nested = true;
  }
  out << (nested ? '\n' + indent + ')' : ")");
  if (own > 0) out << "  [" << with_commas(own) << ']';
}

}  // namespace detail

namespace nn {

/// Prints the tree of layers, each with the size of its own parameters, and then the totals.
template <detail::AnyModule M>
std::ostream& operator<<(std::ostream& out, const M& module) {
  std::int64_t total = 0;
  std::int64_t trainable = 0;
  for (const auto& parameter : module.parameters()) {
    total += parameter.numel();
    if (parameter.requires_grad()) trainable += parameter.numel();
  }
  detail::print_module(out, detail::state_of(module), typeid(M), "");
  return out << '\n'
             << detail::with_commas(total) << " parameters, " << detail::with_commas(trainable)
             << " trainable";
}

}  // namespace nn
}  // namespace tinytensor
