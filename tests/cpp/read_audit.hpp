// Compares what the ops of a graph declare in `reads` with what their backward rules read.
#pragma once

#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <tinytensor.hpp>
#include <tinytensor/autograd/rebuild.hpp>
#include <tinytensor/autograd/walk.hpp>
#include <vector>

namespace read_audit {

namespace detail = tinytensor::detail;

/// Runs the node's rule for a first derivative, and says whether it met a changed value.
inline bool rule_meets_a_change(const detail::Node& node) {
  const tinytensor::NoGradGuard first_derivative;
  const auto zeros =
      detail::RawTensor::allocate(node.value.dtype, node.value.shape, tinytensor::Device::cpu());
  if (zeros.numel() > 0) std::memset(zeros.mutable_data(), 0, zeros.byte_count());
  std::vector<detail::GradientSlot> slots(node.inputs.size());
  for (std::size_t i = 0; i < slots.size(); ++i) slots[i].needed = node.inputs[i].needs_gradient();
  try {
    node.backward(node, detail::make_leaf(detail::to_device(zeros, node.device())), slots);
  } catch (const tinytensor::Error& error) {
    if (std::string_view(error.what()).find("changed after") == std::string_view::npos) throw;
    return true;
  }
  return false;
}

/// A rule throws if it reads a value that has changed. So pretend that one has, and see.
inline bool rule_reads_input(const detail::Node& node, std::size_t input) {
  auto& stamp = const_cast<detail::Edge&>(node.inputs[input]).stamp;
  ++stamp.version;
  const bool reads = rule_meets_a_change(node);
  --stamp.version;
  return reads;
}

inline bool rule_reads_output(const detail::Node& node) {
  const detail::NodePtr held = detail::hold(node);
  const detail::RawTensor original = held->value;
  held->value = detail::clone(original);
  const bool reads = rule_meets_a_change(node);
  held->value = original;
  return reads;
}

}  // namespace read_audit

/// A line for each value that a built-in op below `root` keeps although its rule does not read it,
/// or that its rule reads and would have to rebuild. Empty if all is well. The graph must not have
/// been made under `checkpoint`.
inline std::string misdeclared_reads(const tinytensor::detail::NodePtr& root) {
  namespace detail = tinytensor::detail;
  std::string problems;
  const detail::Walk walk({&root, 1}, detail::Walk::Follow::gradients);
  for (const std::size_t id : walk.order()) {
    const detail::Node& node = *walk.node(id);
    if (node.is_leaf() || node.type == tinytensor::OpType::custom) continue;
    const auto compare = [&](bool declared, bool read, const std::string& what) {
      if (declared == read) return;
      problems += detail::text(node.op_name(), read ? " reads " : " keeps ", what,
                               read ? ", but does not say so\n" : ", but does not read it\n");
    };
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      compare(node.inputs[i].read, read_audit::rule_reads_input(node, i), detail::text("edge ", i));
    }
    compare(node.reads_output, read_audit::rule_reads_output(node), "its result");
  }
  return problems;
}
