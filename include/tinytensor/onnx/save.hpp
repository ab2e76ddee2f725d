// onnx::save, which writes a recorded graph as an ONNX file.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "tinytensor/autograd/any_variable.hpp"
#include "tinytensor/core/operand.hpp"
#include "tinytensor/onnx/export/exporter.hpp"

namespace tinytensor::onnx {

/// One Tensor or Variable, a vector of them, or a braced list in which types may mix.
struct Values {
  /// A list of one.
  template <Operand X>
  Values(const X& one) : items{AnyVariable(one)} {}
  /// From `{ids, pixels}`.
  Values(std::initializer_list<AnyVariable> several) : items(several) {}
  /// From a vector.
  template <class Item>
  Values(const std::vector<Item>& several) : items(several.begin(), several.end()) {}

  /// In the order given.
  std::vector<AnyVariable> items;
};

/// Writes the ops that computed `outputs` from `inputs`, for inputs of the same shapes. Every other
/// leaf is stored in the file, a parameter under its name. If it throws, `path` is left as it was.
inline void save(const std::filesystem::path& path, const Values& outputs, const Values& inputs) {
  const auto nodes_of = [](const Values& values, std::string_view role) {
    std::vector<detail::NodePtr> nodes;
    for (const AnyVariable& value : values.items) {
      detail::check(value.defined(), role, ' ', nodes.size(), " is undefined");
      nodes.push_back(detail::node_of(value));
    }
    return nodes;
  };
  try {
    detail::check(!outputs.items.empty(), "there are no outputs");
    detail::onnx::exporting::Exporter(nodes_of(outputs, "output"), nodes_of(inputs, "input"))
        .save(path);
  } catch (const Error& error) {
    detail::fail("cannot save \"", path.native(), "\": ", error.what());
  }
}

}  // namespace tinytensor::onnx
