// Walks a recorded graph, and writes each of its ops by the table of exports.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tinytensor/autograd/walk.hpp"
#include "tinytensor/onnx/export/constants.hpp"
#include "tinytensor/onnx/export/layers.hpp"
#include "tinytensor/onnx/export/losses.hpp"
#include "tinytensor/onnx/export/positions.hpp"
#include "tinytensor/onnx/export/recurrence.hpp"
#include "tinytensor/onnx/export/reductions.hpp"
#include "tinytensor/onnx/export/resampling.hpp"
#include "tinytensor/onnx/export/windows.hpp"

namespace tinytensor::detail::onnx::exporting {

inline Exports exports() {
  Exports all;
  for (const auto family : {mathematics, logic, activations, shaping, indexing, positioning,
                            reductions, layers, recurrences, windows, resampling, losses}) {
    for (const Export& row : family()) all.push_back(row);
  }
  return all;
}

/// It reads the values of leaves alone, which a graph always keeps.
class Exporter {
 public:
  Exporter(const std::vector<NodePtr>& outputs, const std::vector<NodePtr>& inputs)
      : outputs_(outputs), inputs_(inputs) {}

  void save(const std::filesystem::path& path) {
    for (const NodePtr& input : inputs_) {
      check(input_keys_.insert(Sources::key_of(*input)).second, "an input is given twice");
      const std::string name = port_name(*input, "input");
      writer_.add_input(name, input->value);
      sources_.set(*input, {&writer_, name, input->value.dtype});
    }
    std::vector<std::string> names;
    names.reserve(outputs_.size());
    for (const NodePtr& output : outputs_) {
      check(!output->is_leaf() || sources_.has(*output), "output ", names.size(),
            " has no graph; compute it from Variables, without detach() or NoGradGuard");
      names.push_back(port_name(*output, "output"));
    }
    const std::vector<const Node*> ops = needed_ops();
    write_all(ops);
    require_constants(ops);
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      writer_.add_node({{}, "Identity", {sources_.of(*outputs_[i]).name}, {names[i]}, {}, {}});
      writer_.add_output(names[i], outputs_[i]->value);
    }
    writer_.save(path);
  }

 private:
  std::string port_name(const Node& node, const std::string& otherwise) {
    return writer_.new_name(node.name.empty() ? otherwise : node.name);
  }

  /// The ops between the inputs and the outputs, in the order in which they ran.
  [[nodiscard]] std::vector<const Node*> needed_ops() const {
    std::set<std::string> used;
    for (const NodePtr& output : outputs_) used.insert(Sources::key_of(*output));
    std::vector<const Node*> ops;
    const Walk walk(outputs_, Walk::Follow::everything);
    for (const std::size_t id : walk.order()) {
      const Node& node = *walk.node(id);
      if (node.is_leaf() || sources_.has(node) || !used.contains(Sources::key_of(node))) continue;
      ops.push_back(&node);
      require_unchanged(node.changed(), node);
      for (const Edge& edge : node.inputs) {
        used.insert(Sources::key_of(*edge.node));
        if (!sources_.has(*edge.node)) require_unchanged(edge.changed(), *edge.node);
      }
    }
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      check(used.contains(Sources::key_of(*inputs_[i])), "no output was computed from input ", i,
            "; ops on plain Tensors record no graph, so give the model a Variable");
    }
    std::reverse(ops.begin(), ops.end());
    return ops;
  }

  static void require_unchanged(bool changed, const Node& node) {
    if (changed) fail(node.label(), " changed after it was used; run the model again");
  }

  void require_constants(const std::vector<const Node*>& ops) const {
    const ConstantCheck constants(inputs_, ops);
    for (const Node* const op : ops) {
      for (const Edge& edge : op->inputs) {
        const Node& operand = *edge.node;
        if (!operand.is_leaf() || input_keys_.contains(Sources::key_of(operand))) continue;
        constants.require_constant(operand, *op);
      }
    }
    constants.require_no_reads();
  }

  /// Lists every op that cannot be written in one error.
  void write_all(const std::vector<const Node*>& ops) {
    std::map<std::string_view, std::string> refusals;
    for (const Node* const node : ops) {
      try {
        sources_.set(*node, write(*node));
      } catch (const Error& error) {
        refusals.emplace(node->op_name(), error.what());
        sources_.set(*node, {&writer_, "refused", node->value.dtype});
      }
    }
    std::string list;
    for (const auto& [op, reason] : refusals) list += text("\n  ", op, ": ", reason);
    check(list.empty(), "these ops cannot be written as ONNX:", list);
  }

  Value write(const Node& node) {
    check(node.type != OpType::nonzero,
          "its size depends on the values, as in x[mask]; use where or masked_fill");
    // Runtimes refuse empty tensors in many operators, and there is nothing to compute.
    const RawTensor& value = node.value;
    if (value.shape.numel() == 0) {
      return constant(writer_, RawTensor::allocate(value.dtype, value.shape, Device::cpu()));
    }
    check(node.type != OpType::custom, "a CustomOp has no export");
    const Spelling spelling(node.torch());
    // Attention that drops weights is spelled as a product with its mask.
    const bool drops =
        node.type == OpType::dropout ||
        (node.type == OpType::scaled_dot_product_attention && spelling.function == "matmul");
    check(!drops, "it ran in training mode; call eval() on the model first");
    for (const Export& row : table_) {
      if (row.function == spelling.function) return Op(node, spelling, row, sources_).write();
    }
    fail("there is no export for ", node.torch());
  }

  const std::vector<NodePtr>& outputs_;
  const std::vector<NodePtr>& inputs_;
  std::set<std::string> input_keys_;
  const Exports table_ = exports();
  Writer writer_;
  Sources sources_{writer_};
};

}  // namespace tinytensor::detail::onnx::exporting
