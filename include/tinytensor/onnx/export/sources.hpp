// Says which tensor of the file stands for each node of the graph.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "tinytensor/autograd/node.hpp"
#include "tinytensor/onnx/export/value.hpp"

namespace tinytensor::detail::onnx::exporting {

class Sources {
 public:
  explicit Sources(Writer& target) : writer(target) {}

  /// A Tensor becomes a new leaf at each use, so leaves that show the same elements have one key.
  static std::string key_of(const Node& node) {
    if (!node.is_leaf()) return text(reinterpret_cast<std::uintptr_t>(&node));
    const RawTensor& value = node.value;
    return text(reinterpret_cast<std::uintptr_t>(value.storage.get()), ' ', value.offset,
                value.shape, value.strides);
  }

  [[nodiscard]] bool has(const Node& node) const { return values_.contains(key_of(node)); }
  void set(const Node& node, const Value& value) { values_[key_of(node)] = value; }

  /// A leaf that is no input becomes an initializer: under its own name, or else under `fallback`.
  Value of(const Node& node, const std::string& fallback = {}) {
    if (!has(node)) {
      const std::string title = node.title();
      set(node, constant(writer, node.value, title.empty() ? fallback : title));
    }
    return values_.at(key_of(node));
  }

  Writer& writer;

 private:
  std::map<std::string, Value> values_;
};

}  // namespace tinytensor::detail::onnx::exporting
