// Puts custom ops into a test: their declarations, preambles, probes and calls outside the graph.
#pragma once

#include <cstddef>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "tinytensor/codegen/test_part.hpp"
#include "tinytensor/core/list.hpp"
#include "tinytensor/custom/declaration_json.hpp"
#include "tinytensor/custom/outside_calls.hpp"
#include "tinytensor/custom/probes/prober.hpp"
#include "tinytensor/custom/python_source.hpp"
#include "tinytensor/custom/rewiring.hpp"
#include "tinytensor/record/probes.hpp"

namespace tinytensor::detail::codegen {

class CustomOpPart final : public Counted {
 public:
  CustomOpPart(OutsideCalls::Batch outside, bool probes)
      : outside_(std::move(outside)), probes_(probes) {}

  TINYTENSOR_COLD static TestPart make(const NodePtr& root, std::string_view stem, bool probes) {
    return TestPart::of(new CustomOpPart(OutsideCalls::take(root, stem), probes));
  }

  /// Each call outside the graph becomes a node beside the graph, and so does each unused result.
  TINYTENSOR_COLD void add_roots(List<NodePtr>& roots) {
    const Walk walk(roots, Walk::Follow::everything);
    Tally in_graph;  // by the serial number of a call
    for (std::size_t id = 0; id < walk.size(); ++id) {
      if (const CustomNode* node = CustomNode::of(*walk.node(id))) {
        ++in_graph[text(node->call()->serial)];
      }
    }
    rewiring_.apply(walk, roots);
    for (const Shared<OutsideCall>& call : outside_.calls) {
      List<NodePtr> nodes;
      std::string failure;
      try {
        if (in_graph[text(call->serial)] == 0) nodes = call->nodes();
      } catch (const WrongWrite&) {
        throw;
      } catch (const std::exception& error) {
        failure = error.what();
      }
      for (const NodePtr& node : nodes) roots.push_back(node);
      outside_nodes_.push_back(nodes);
      failures_.push_back(failure);
    }
  }

  TINYTENSOR_COLD void store(Recording& recording, RecordFile& record) {
    List<RecordedNode>& nodes = recording.nodes();
    Tally calls;  // by op
    for (RecordedNode& entry : nodes) {
      const CustomNode* node = CustomNode::of(*entry.node);
      if (node == nullptr) continue;
      ++calls[node->declared().name];
      spell(*node, entry, record.fields_of(entry));
      add_declaration(record.fields_of(entry), node->implied(), recording, entry);
    }
    store_probes(recording, record, calls);
    record.graph_fields().add("unchecked_ops", unchecked_ops(calls));
  }

  /// An op's line of the script says all there is to say.
  void write_lines(const Recording& /*recording*/, StepWriter& /*script*/) const {}

 private:
  // Limits, for each op's name, that keep a record within a few times the size of the graph.
  static constexpr std::size_t most_with_all_probes = 6;
  static constexpr std::size_t most_with_basic_probes = 32;

  /// As JSON, the ops that ran outside the graph and of which the script has no call at all.
  [[nodiscard]] TINYTENSOR_COLD std::string unchecked_ops(Tally& calls) const {
    JsonList unchecked;
    const auto add = [&](const std::string& op, std::string_view reason) {
      if (calls[op]++ > 0) return;
      JsonList item;
      item.add_string("op", op);
      item.add_string("reason", text("it ran outside the graph, ", reason));
      unchecked.add(item.object());
    };
    for (std::size_t i = 0; i < outside_nodes_.size(); ++i) {
      if (!outside_nodes_[i].empty()) continue;
      add(outside_.calls[i]->declared.name,
          text("on tensors too large to keep, and could not run again: ", failures_[i]));
    }
    for (const std::string& op : outside_.missed)
      add(op, "after too many other calls to be remembered");
    return unchecked.array();
  }

  /// Completes the node's line of the script. The first op that has a preamble defines it.
  TINYTENSOR_COLD void spell(const CustomNode& node, RecordedNode& entry, JsonList& fields) {
    entry.remark = text(", custom op ", json_string(node.op_name()));
    if (node.result_count() > 1) fields.add("result", text(node.result()));
    if (node.call()->state_is_lost) fields.add("rerun", "true");
    if (!PlainExpression::accepts(entry.python)) {
      entry.python = text("eval(", json_string(entry.python), ')');
    }
    const std::string& preamble = node.declared().preamble;
    if (preamble.empty()) return;
    std::size_t& number = preamble_numbers_[preamble];
    if (number == 0) {
      preamble_names_.push_back(preamble_namer_.claim(default_name(node), false));
      number = preamble_names_.size();
      entry.setup =
          text("record.define(\"", preamble_names_.back(), "\", ", block_literal(preamble), ')');
    }
    fields.add_string("preamble", preamble_names_[number - 1]);
  }

  TINYTENSOR_COLD void store_probes(Recording& recording, RecordFile& record, Tally& calls) {
    Tally gone;  // by op, the calls whose CustomOp no longer exists
    List<std::size_t> op_is_gone(recording.nodes().size());
    for (std::size_t i = 0; i < outside_nodes_.size(); ++i) {
      for (const NodePtr& node : outside_nodes_[i]) {
        recording[*node].remark += ", called outside the graph";
        if (outside_.calls[i]->can_run()) continue;
        op_is_gone[recording.place_of(*node)] = 1;
        ++gone[outside_.calls[i]->declared.name];
      }
    }
    const GradModeGuard gradients(true);
    for (const RecordedNode& entry : recording.nodes()) {
      const CustomNode* node = CustomNode::of(*entry.node);
      if (node == nullptr) continue;
      const std::string& op = node->declared().name;
      probing::ProbeLog log(record, entry);
      if (op_is_gone[recording.place_of(*node)] == 0) {
        if (node->call()->state_is_lost) probing::Prober::run_again(*node, log);
        const bool writes = node->value.numel() > 0 || !node->declared().updates.empty();
        if (probes_ && writes) probing::Prober::run(*node, choose(*node), log);
      } else if (gone[op] == calls[op]) {
        // No other call of the op can be probed in this one's place. That is said only once.
        gone[op] = 0;
        log.refuse("all", "its CustomOp no longer exists; keep it until generate_test");
      }
      log.finish();
    }
  }

  /// The first call of an op gets all the probes, and so does one that is twice as large as those
  /// before it. Calls of other shapes get the basic ones, and another expression at least one.
  TINYTENSOR_COLD probing::ProbeSet choose(const CustomNode& node) {
    using probing::ProbeSet;
    const auto variant = [&](bool by_shape) {
      return text(record::variant_of(node, by_shape), ' ', node.declared().preamble);
    };
    if (calls_by_shape_[variant(true)]++ > 0) return ProbeSet::none;
    std::size_t& largest = largest_call_[variant(false)];
    const auto size = static_cast<std::size_t>(record::elements_of_call(node));
    const bool first = largest == 0;
    const bool grown = size >= 2 * largest;
    if (grown) largest = size;
    const std::string op = text(node.result(), ' ', node.declared().name);
    if (grown && with_all_probes_[op]++ < most_with_all_probes) return ProbeSet::all;
    if (with_basic_probes_[op]++ < most_with_basic_probes || (grown && !first)) {
      return ProbeSet::basic;
    }
    return first ? ProbeSet::one : ProbeSet::none;
  }

  CheckScope checking_;
  Rewiring rewiring_;
  OutsideCalls::Batch outside_;
  bool probes_;
  /// For each of those calls; none if it is in the graph, or could not run again, and then why not.
  List<List<NodePtr>> outside_nodes_;
  List<std::string> failures_;

  Namer preamble_namer_;
  List<std::string> preamble_names_;
  /// By a preamble's text, its position among the names, counted from 1.
  Tally preamble_numbers_;

  Tally calls_by_shape_, largest_call_, with_all_probes_, with_basic_probes_;
};

}  // namespace tinytensor::detail::codegen
