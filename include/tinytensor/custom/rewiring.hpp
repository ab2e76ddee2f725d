// Moves some edges of a graph while a test is written, and puts them back afterwards.
//
// An op that read a cache before a later call updated it gets the cache as it was then. And each
// result of a call with several is joined straight to the call's inputs, as an op of its own.
#pragma once

#include <cstddef>
#include <utility>

#include "tinytensor/autograd/walk.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/custom/custom_node.hpp"
#include "tinytensor/custom/update_log.hpp"
#include "tinytensor/record/tally.hpp"

namespace tinytensor::detail {

class Rewiring {
 public:
  Rewiring() = default;
  Rewiring(const Rewiring&) = delete;
  Rewiring& operator=(const Rewiring&) = delete;
  ~Rewiring() {
    for (; !moved_.empty(); moved_.pop_back()) {
      moved_.back().node->inputs = std::move(moved_.back().edges);
    }
  }

  /// Adds to `roots` the results that the graph does not use, so that they are checked too.
  TINYTENSOR_COLD void apply(const Walk& walk, List<NodePtr>& roots) {
    UpdateLog::begin_test();
    for (std::size_t id = 0; id < walk.size(); ++id) rewind_inputs(*walk.node(id));
    record::Tally used;  // by call and result
    List<const Node*> joined;
    const auto key = [](const CustomNode& node, std::size_t result) {
      return text(node.call()->serial, ' ', result);
    };
    for (std::size_t id = 0; id < walk.size(); ++id) {
      const CustomNode* const node = CustomNode::of(*walk.node(id));
      if (node == nullptr || node->hub() == nullptr) continue;
      ++used[key(*node, node->result())];
      joined.push_back(node);
    }
    for (const Node* node : joined) {
      const CustomNode& hub = *CustomNode::of(*node)->hub();
      edges_to_change(*node) = hub.inputs;
      List<NodePtr> operands;
      for (const Edge& edge : hub.inputs) operands.push_back(edge.node->if_kept());
      for (std::size_t result = 0; result < hub.result_count(); ++result) {
        if (used[key(hub, result)]++ > 0 || hub.call()->result_changed(result)) continue;
        roots.push_back(CustomNode::make(hub.call(), result, operands));
      }
    }
  }

 private:
  struct Moved {
    Shared<Node> node;
    List<Edge> edges;
  };

  /// The edges that are set aside go on holding their values, so the copies need not.
  TINYTENSOR_COLD List<Edge>& edges_to_change(const Node& node) {
    Node& changed = const_cast<Node&>(node);
    moved_.push_back({Shared<Node>::again(changed), node.inputs});
    return changed.inputs;
  }

  TINYTENSOR_COLD void rewind_inputs(const Node& node) {
    bool set_aside = false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Edge& edge = node.inputs[i];
      if (edge.needed_gradient || !(edge.changed() || edge.node->changed())) continue;
      const Stamp read = stamp_when_read(edge);
      if (read.storage != edge.node->value.storage.get()) continue;
      const RawTensor old = UpdateLog::as_of(edge.node->value, read.version);
      if (!old.defined()) continue;  // the recording refuses it
      // Only a view depends on where in its storage the input lies.
      const NodePtr leaf = make_leaf(node.is_view ? old : clone_with_gaps(old));
      leaf->name = edge.node->title();
      if (!std::exchange(set_aside, true)) edges_to_change(node);
      Edge& moved = const_cast<Node&>(node).inputs[i];
      moved.node = Shared<Node>::again(*leaf);
      moved.stamp = leaf->contents();
    }
  }

  /// A view that was unchanged when it was read has no stamp, but the edge to its base has one.
  static Stamp stamp_when_read(const Edge& edge) {
    const Edge* at = &edge;
    while (at->stamp == Stamp{} && at->node->is_view) at = at->node->inputs.data();
    return at->stamp;
  }

  List<Moved> moved_;
};

}  // namespace tinytensor::detail
