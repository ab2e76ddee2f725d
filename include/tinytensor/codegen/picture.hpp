// Draws a recording in Graphviz's dot language.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "tinytensor/codegen/naming.hpp"
#include "tinytensor/io/json_string.hpp"

namespace tinytensor::detail::codegen {

/// The first 80 characters of any bytes, escaped for a quoted label.
TINYTENSOR_COLD inline std::string dot_label(std::string_view bytes) {
  constexpr int longest = 80;
  std::string out;
  for (int shown = 0; shown < longest && !bytes.empty(); ++shown) {
    const std::size_t length = utf8_length(bytes);
    const auto first = static_cast<unsigned char>(bytes[0]);
    if (length == 0 || first < ' ' || first == 0x7f) {
      out += first == '\n' ? ' ' : '?';
    } else if (first == '&') {
      out += "&amp;";
    } else {
      if (first == '"' || first == '\\') out += '\\';
      out += bytes.substr(0, length);
    }
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return bytes.empty() ? out : text(out, "...");
}

/// Parameters are blue, constants grey, users' own ops orange.
TINYTENSOR_COLD inline std::string picture_text(const Recording& recording) {
  std::string out =
      "digraph tinytensor {\n"
      "  node [shape=box, style=\"rounded,filled\", fontname=\"Helvetica\", fontsize=11];\n";
  for (const RecordedNode& entry : recording.nodes()) {
    const Node& node = *entry.node;
    const char* fill = node.is_leaf() ? (node.requires_grad() ? "#cfe3ff" : "#eeeeee")
                                      : (node.type == OpType::custom ? "#ffe0b3" : "#ffffff");
    const std::string name = dot_label(entry.name.empty() ? entry.identifier : entry.name);
    const std::string kind = node.is_leaf() ? text(node.value.dtype) : dot_label(node.op_name());
    out += text("  \"", entry.identifier, "\" [label=\"", name, "\\n", kind, ' ', node.value.shape,
                "\", fillcolor=\"", fill, "\"];\n");
    for (const std::size_t i : entry.operands) {
      out +=
          text("  \"", recording.input(entry, i).identifier, "\" -> \"", entry.identifier, "\";\n");
    }
  }
  return text(out, "}\n");
}

}  // namespace tinytensor::detail::codegen
