// What an ONNX file says, as plain data, and the limits on it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tinytensor/io/json_string.hpp"
#include "tinytensor/tensor/raw_tensor.hpp"

namespace tinytensor::detail::onnx {

inline constexpr Index oldest_opset = 6;
inline constexpr Index newest_opset = 29;
/// Protocol buffers' own limit. Larger models keep their weights in other files.
inline constexpr std::uintmax_t max_file_bytes = (std::uintmax_t{1} << 31U) - 1;
/// Nodes, their inputs, outputs and attributes, and the graph's tensors, counted together.
inline constexpr std::size_t max_entries = 2'000'000;
/// How deep one If may lie in the branches of others.
inline constexpr int max_nesting = 16;

struct Attribute {
  std::string name;
  /// Empty for the kinds that are not read, and for a nested graph.
  std::variant<std::monostate, double, Index, std::string, RawTensor, std::vector<double>,
               std::vector<Index>, std::vector<std::string>>
      value;
  /// ONNX's number for a tensor's element type.
  Index type = 0;
};

struct Graph;

/// ONNX calls this a node. An empty name among the inputs or outputs is one that is left out.
struct Operation {
  std::string name;
  /// The operator, after its domain if that is not the standard one.
  std::string type;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
  /// An If's two branches, from when they are read until branches.hpp moves their nodes out.
  std::vector<Graph> branches;
  /// Whether it belongs to such a branch.
  bool in_branch = false;
  /// The tensor that says whether it runs, or empty if it always does.
  std::string guard{};

  [[nodiscard]] const Attribute* find(std::string_view wanted) const {
    const auto found = std::find_if(attributes.begin(), attributes.end(),
                                    [&](const Attribute& one) { return one.name == wanted; });
    return found == attributes.end() ? nullptr : &*found;
  }

  /// Nodes need no name, and then go by their first output.
  [[nodiscard]] std::string label() const {
    return json_string(name.empty() && !outputs.empty() ? outputs[0] : name);
  }

  friend std::string to_string(const Operation& operation) {
    return text(operation.type, " node ", operation.label());
  }
};

/// An input or output of the graph.
struct Port {
  std::string name;
  /// ONNX's number for the element type; 0 if it is not a tensor, or not stated.
  Index type = 0;
  /// A size that may vary is -1.
  std::optional<Shape> shape;
};

struct Initializer {
  std::string name;
  RawTensor value;
  /// ONNX's number for the element type.
  Index type = 0;
};

struct Graph {
  Index opset = 0;
  std::vector<Operation> operations;
  std::vector<Initializer> initializers;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The initializers that stand for Identity nodes; see untie.hpp.
  std::vector<std::string> untied;
  /// For each of those, the initializer that it copies.
  std::vector<std::string> untied_from;
  /// What is valid ONNX but could not be read. It is reported with the unsupported operators.
  std::vector<std::string> unsupported;
};

}  // namespace tinytensor::detail::onnx
