// The table of operators, and the check that a graph needs nothing else.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tinytensor/onnx/attention.hpp"
#include "tinytensor/onnx/elementwise.hpp"
#include "tinytensor/onnx/layers.hpp"
#include "tinytensor/onnx/quantisation.hpp"
#include "tinytensor/onnx/recurrent.hpp"
#include "tinytensor/onnx/reductions.hpp"
#include "tinytensor/onnx/resize.hpp"
#include "tinytensor/onnx/scatter.hpp"
#include "tinytensor/onnx/windows.hpp"

namespace tinytensor::detail::onnx {

template <class T>
const Operators<T>& operators() {
  static const Operators<T> table = [] {
    Operators<T> all;
    for (const auto family : {activations<T>, mathematics<T>, logic<T>, shaping<T>, indexing<T>,
                              reductions<T>, windows<T>, layers<T>, resizing<T>, scattering<T>,
                              recurrent<T>, attention<T>, quantisation<T>}) {
      for (const Operator<T>& row : family()) all.push_back(row);
    }
    return all;
  }();
  return table;
}

/// Null if there is none of that name.
template <class T>
const Operator<T>* find_operator(std::string_view name) {
  for (const Operator<T>& row : operators<T>()) {
    if (row.name == name) return &row;
  }
  return nullptr;
}

/// What the node needs that is not supported, or nothing.
template <class T>
std::string obstacle(const Operation& node) {
  const Operator<T>* const row = find_operator<T>(node.type);
  if (row == nullptr) return text("operator ", json_string(node.type));
  const std::string known = text(' ', row->attributes, ' ');
  for (const Attribute& attribute : node.attributes) {
    if (known.find(text(' ', attribute.name, ' ')) == std::string::npos) {
      return text(node.type, " with the attribute ", json_string(attribute.name));
    }
    const Index* const type =
        attribute.name == "to" ? std::get_if<Index>(&attribute.value) : nullptr;
    if (type != nullptr && stored_type(*type) == nullptr) {
      return text(node.type, " to type ", type_name(*type));
    }
  }
  if (node.inputs.size() < row->least_inputs || node.inputs.size() > row->most_inputs) {
    return text(node.type, " with ", node.inputs.size(), " inputs");
  }
  std::size_t outputs = node.outputs.size();
  while (outputs > 0 && node.outputs[outputs - 1].empty()) --outputs;
  if (outputs == 0 || outputs > row->most_outputs) {
    return text(node.type, " with ", outputs, " outputs");
  }
  return {};
}

/// Lists everything that is not supported in one error, so that it need not be found bit by bit.
template <class T>
void check_support(const Graph& graph) {
  std::string list;
  if (graph.opset < oldest_opset || graph.opset > newest_opset) {
    list += text("\n  opset ", graph.opset, "; the range is ", oldest_opset, " to ", newest_opset);
  }
  std::map<std::string, std::string> nodes;
  for (const Operation& node : graph.operations) {
    const std::string reason = obstacle<T>(node);
    if (reason.empty()) continue;
    std::string& labels = nodes[reason];
    labels += text(labels.empty() ? "" : ", ", node.label());
  }
  for (const auto& [reason, labels] : nodes) list += text("\n  ", reason, ", at ", labels);
  for (const Port& port : graph.inputs) {
    const StoredType* const type = stored_type(port.type);
    const std::string input = text("\n  input ", json_string(port.name));
    if (type == nullptr) {
      list += port.type == 0 ? text(input, ", which is not a tensor")
                             : text(input, " of type ", type_name(port.type));
    } else if (type->read_as == DType::float64 && dtype_of<T> != DType::float64) {
      list += text(input, " of type double, unless it is loaded with onnx::load<double>");
    }
  }
  for (const std::string& other : graph.unsupported) list += text("\n  ", other);
  check(list.empty(), "it needs what is not supported:", list);
}

}  // namespace tinytensor::detail::onnx
