// Defines what rebuild.hpp declares.
#pragma once

#include <cstddef>
#include <utility>

#include "tinytensor/autograd/rebuild.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/core/span.hpp"

namespace tinytensor::detail {

TINYTENSOR_DEFINE NodePtr hold(const Node& node) {
  if (NodePtr kept = node.if_kept()) return kept;
  return Rebuilder::rebuild_alone(node);
}

/// `op.recompute(inputs)`, unless that would give another value than the op first did.
TINYTENSOR_DEFINE_COLD NodePtr recompute_unchanged(const Node& op, Span<const NodePtr> inputs) {
  for (const Edge& edge : op.inputs) {
    if (!edge.changed()) continue;
    fail("cannot compute the result of ", op.op_name(), " again: ", edge.node->label(),
         " changed after it was used; call backward() before optimizer.step() or any other write");
  }
  return op.recompute(inputs);
}

TINYTENSOR_DEFINE_COLD const Node& Rebuilder::prepare_rule(const Node& op) {
  const bool has_saved =
      !kept_.empty() && kept_.back().serial == op.serial && kept_.back().with_saved;
  const Node* rule = has_saved ? kept_.back().with_saved.get() : &op;
  const bool runs_again = (op.saved_is_freed && !has_saved) || (op.reads_output && !op.has_value());
  List<NodePtr> inputs;
  for (const Edge& edge : op.inputs) {
    if (!edge.read && !runs_again) continue;
    NodePtr input = edge.node->if_kept();
    inputs.push_back(input ? std::move(input) : rebuild(*edge.node, op));
  }
  if (runs_again) {
    const NodePtr again = recompute_unchanged(op, inputs);
    rule = again.get();
    keep({op.serial, op.restore(again->value), again});
  }
  return *rule;
}

TINYTENSOR_DEFINE_COLD NodePtr Rebuilder::rebuild_alone(const Node& node) {
  return Rebuilder().rebuild(node, node);
}

// A depth-first search with a stack of its own, since a chain of dropped values may be very long.
TINYTENSOR_DEFINE_COLD NodePtr Rebuilder::rebuild(const Node& target, const Node& reader) {
  // The dropped nodes on the way down from `target`, and the inputs that they have so far. Those of
  // `waiting[i]` begin at `ready[first_input[i]]`.
  List<const Node*> waiting{&target};
  List<std::size_t> first_input{0};
  List<NodePtr> ready;
  // Values with several consumers, which would otherwise be rebuilt for each.
  List<NodePtr> forks;
  while (!waiting.empty()) {
    const Node& node = *waiting.back();
    const std::size_t first = first_input.back();
    if (const std::size_t found = ready.size() - first; found < node.inputs.size()) {
      const Node& input = *node.inputs[found].node;
      if (NodePtr kept = input.if_kept()) {
        ready.push_back(std::move(kept));
      } else {
        waiting.push_back(&input);
        first_input.push_back(ready.size());
      }
      continue;
    }
    const NodePtr again = recompute_unchanged(node, {ready.data() + first, ready.size() - first});
    ready.resize(first);
    ready.push_back(node.restore(again->value));
    waiting.pop_back();
    first_input.pop_back();

    // One pointer is `value`, and one the edge by which the search came.
    const NodePtr& value = ready.back();
    const bool is_fork = value.use_count() > 2;
    const Node& consumer = waiting.empty() ? reader : *waiting.back();
    const bool is_read = waiting.empty() || consumer.inputs[first - first_input.back()].read;
    // With nested checkpoints, only the reader's own block and the other blocks' inputs are kept.
    const bool in_block = reader.checkpoint != 0 && node.checkpoint == reader.checkpoint;
    if (in_block && (is_read || is_fork || node.reads_output || node.saved_is_freed)) {
      keep({node.serial, value, node.saved_is_freed ? again : nullptr});
    } else if (node.checkpoint != consumer.checkpoint) {
      keep({node.serial, value, nullptr});
    } else if (is_fork) {
      forks.push_back(value);
    }
  }
  return std::move(ready.back());
}

TINYTENSOR_DEFINE_COLD void Rebuilder::keep(Kept kept) {
  kept_.push_back(std::move(kept));
  // Values come back in nearly the order in which they were made, so this seldom goes far.
  for (std::size_t i = kept_.size() - 1; i > 0 && kept_[i].serial < kept_[i - 1].serial; --i) {
    std::swap(kept_[i], kept_[i - 1]);
  }
}

TINYTENSOR_DEFINE_COLD void Rebuilder::release_after(std::uint64_t serial) {
  while (!kept_.empty() && kept_.back().serial > serial) kept_.pop_back();
}

}  // namespace tinytensor::detail
